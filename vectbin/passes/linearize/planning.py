"""One choice of regions for a function, and all that is worked out about them for every target alike."""

from collections.abc import Callable, Mapping

from vectbin.analysis.interp.strict import StrictRun
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.passes.linearize.facts import Facts, Invariants
from vectbin.passes.linearize.loop_tails import without_futile_tails
from vectbin.passes.linearize.loops import has_quick_bounds
from vectbin.passes.linearize.plan import RegionPlan, each_region
from vectbin.passes.linearize.region import Region, expanded
from vectbin.passes.linearize.select_regions import Chooser
from vectbin.passes.linearize.shared_sweeps import with_shared_sweeps


class Planning:
    """Its methods are passes. The last two raise RegionsRefused, and any may raise OverBudget."""

    facts: Facts

    def __init__(self, chooser: Chooser, refused: Mapping[int, Refusal], fruitless: list[int]) -> None:
        self._fruitless = fruitless
        self.chooser, self.function = chooser, chooser.host
        self.refused = dict(refused)
        """The blocks whose branches get no region."""
        self.regions: dict[int, Region] = {}
        self.causes: dict[int, list[int]] = {}
        """The blocks whose branches each region was made for. Both are by a region's start."""
        self.plans: list[RegionPlan] = []
        self.check: Callable[[StrictRun], object] = lambda real: None
        """It sees the first run of the analysis, and may raise before the others are made."""

    def with_fewer_sweeps(self, live: Mapping[int, int]) -> "Planning | None":
        """Another choice, yet to be planned: arms share their sweeps, or else loops lose their futile tails."""
        other, inliner = Planning(self.chooser, self.refused, self._fruitless), self.chooser.inliner
        other.regions = {at: with_shared_sweeps(x, self.facts, inliner, live) for at, x in self.regions.items()}
        other.causes = self.causes
        if any(region.swept_with for region in other.regions.values()):
            return other
        other.regions = {at: without_futile_tails(x, self.facts.leaks) for at, x in self.regions.items()}
        return other if any(x.tails != other.regions[at].tails for at, x in self.regions.items()) else None

    def select(self) -> None:
        for region, causes in () if self.regions else self.chooser.choose(self.refused):
            self.regions[region.start], self.causes[region.start] = region, causes
        self.function = expanded(self.chooser.host, self.regions.values())

    def analyse(self) -> None:
        chooser = self.chooser
        self.facts = Facts(
            self.function,
            self.regions.values(),
            chooser.contexts,
            chooser.inliner,
            chooser.found,
            self._vet,
            self._fruitless,
        )

    def schedule(self) -> None:
        invariants = Invariants(dict(self.facts.real.invariants), dict(self.facts.decoy.invariants))
        self.plans = each_region(
            self.regions, lambda region: RegionPlan(self.facts, region, self.chooser.policy, invariants)
        )
        self.facts.strengthen(invariants)

    def _vet(self, real: StrictRun) -> None:
        def check(region: Region) -> None:
            if not has_quick_bounds(real, region, self.chooser.contexts.limits):
                raise Refusal(Reason.NO_QUICK_BOUND, function=self.function.name)

        self.check(real)
        if not self.chooser.contexts.limits.searches_bounds and not self.chooser.policy.loops:
            each_region(self.regions, check)
