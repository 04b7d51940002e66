"""Rewrite and lay out one function. Nothing here depends on what becomes of the others, so a worker can do it."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from vectbin.analysis.bounds.address_split import Sum
from vectbin.analysis.domain.labels import OverBudget
from vectbin.codegen.outcomes import Leak, Outcome, SiteKey, Swept
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.emit.copy import Copy
from vectbin.emit.entry_checks import FALLBACK
from vectbin.emit.writer import lay_out, unchanged_copy
from vectbin.ir.function import Ending
from vectbin.passes import manager
from vectbin.passes.attempts import FunctionRewriter, RewriteAttempt, RewriteContext
from vectbin.passes.unit import Target
from vectbin.support.deadline import OutOfTime, has_passed


@dataclass
class CompiledFunction:
    """For one target. Nothing in it leads back into the analysis."""

    outcomes: list[tuple[SiteKey, Outcome]]
    copies: list[Copy] = field(default_factory=list)
    """Empty if nothing changes."""
    calls: set[int] = field(default_factory=set)
    """The calls that the copies still make."""

    @classmethod
    def refused(cls, address: int, leaks: Collection[Leak], refusal: Refusal) -> "CompiledFunction":
        return cls([((address, *leak), refusal) for leak in leaks if leak[1] != "call"])


class FunctionCompiler:
    def __init__(self, shared: RewriteContext, address: int, leaks: Collection[Leak]) -> None:
        """`shared` has the function's own limits."""
        self._shared, self._address, self._leaks = shared, address, leaks
        self._first: dict[Target, RewriteAttempt] = {}
        """A function may be compiled a second time, to inline its calls."""
        self._rewriter: FunctionRewriter | None = None

    def compile(self, target: Target, calls: Collection[int] = ()) -> CompiledFunction:
        """`calls` are inlined where that settles sites."""
        try:
            if has_passed():
                raise OutOfTime
            rewriter = self._rewriter = self._rewriter or FunctionRewriter(self._shared, self._address, self._leaks)
            if target not in self._first:
                self._first[target] = rewriter.first_attempt(target)
            return self._lay_out(rewriter.best_attempt(target, self._first[target], tuple(sorted(calls))), target)
        except OverBudget:
            return CompiledFunction.refused(self._address, self._leaks, Refusal(Reason.OVER_BUDGET))
        except OutOfTime:
            self._rewriter = None
            return CompiledFunction.refused(self._address, self._leaks, Refusal(Reason.OUT_OF_TIME))
        except Refusal as refusal:
            return CompiledFunction.refused(self._address, self._leaks, refusal)

    def release(self) -> None:
        """Free what the targets have shared."""
        self._rewriter = None

    def _lay_out(self, attempt: RewriteAttempt, target: Target) -> CompiledFunction:
        rewritten, program = attempt.rewritten, self._shared.contexts.program
        outcomes = [(site, _portable(outcome)) for site, outcome in attempt.outcomes]
        if not (rewritten.instead or rewritten.regions or rewritten.on_edges):
            return CompiledFunction(outcomes)
        with self._shared.statistics.measure(manager.LAY_OUT) as counts:
            copies = [lay_out(rewritten, program.image.frames, attempt.slots, self._shared.policy.ranges)]
            clones = [clone.rewritten for clone in rewritten.clones_below()]
            copies += (lay_out(clone, program.image.frames) for clone in clones)
            for copy, source in zip(copies, (rewritten, *clones), strict=True):
                copy.variables += source.imports
                copy.bindings |= source.imports
                copy.batched += (head for _, head in source.on_edges)
            copies += [unchanged_copy(program, self._address, FALLBACK)] if attempt.slots else []
            counts["copies"] += len(copies)
        manager.dump(manager.LAY_OUT, f"{rewritten.function.name} for {target.name}", copies[0].lines)
        blocks = (block for at, block in rewritten.function.blocks.items() if at not in rewritten.regions)
        leaving = (block for block in blocks if block.ending is not Ending.LOCAL)
        calls = {block.operations[-1].address if block.operations else block.address for block in leaving}
        return CompiledFunction(outcomes, copies, calls)


def _portable(outcome: Outcome) -> Outcome:
    if isinstance(outcome, Swept):
        return replace(outcome, reach=replace(outcome.reach, start=Sum({}), index=None, run_time=None, growth=None))
    return outcome
