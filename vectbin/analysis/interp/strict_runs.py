"""Make each strict run once. A function's attempts, and the trials of its advice, mostly ask for the same ones."""

from collections.abc import Callable, Collection, Mapping
from functools import wraps
from typing import Concatenate, NamedTuple, ParamSpec, TypeVar, cast

from vectbin.analysis.domain.constants import Constants
from vectbin.analysis.domain.labels import OverBudget
from vectbin.analysis.domain.state import State
from vectbin.analysis.interp import declared
from vectbin.analysis.interp.strict import StrictRun
from vectbin.analysis.interproc.calls import Summaries
from vectbin.ir.function import Block, Function

_MOST_RUNS, _MOST_STATES = 300, 100_000
"""That are kept. The least recently used go first."""

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class _Kept(NamedTuple):
    key: object
    invariants: Mapping[int, State]
    run: StrictRun | None
    """None if it is past the budget."""

    @property
    def states(self) -> int:
        return 3 * len(self.run.entering) + sum(map(len, self.run.replayed.values())) if self.run else 0


class StrictRuns:
    """Functions are told apart by their contents, since each attempt clones its regions anew."""

    def __init__(self, constants: Constants, summaries: Summaries) -> None:
        self._constants, self._summaries = constants, summaries
        self._kept: list[_Kept] = []

    def settled(
        self,
        function: Function,
        saves: Collection[int],
        ignored: Collection[int] = (),
        prunes: bool = False,
        invariants: Mapping[int, State] | None = None,
    ) -> StrictRun:
        """The arguments are those of `StrictRun`. Raises OverBudget."""
        saves, ignored, invariants = frozenset(saves), frozenset(ignored), dict(invariants or {})
        told = declared.strict_premises(self._summaries.policy, function.address)
        key = (function.address, prunes, saves, ignored, told, function.tails.copy(), _contents(function))
        found = next((n for n, kept in enumerate(self._kept) if kept[:2] == (key, invariants)), None)
        if found is None:
            run = StrictRun(function, self._constants, self._summaries, saves, ignored, prunes, invariants)
            kept = _Kept(key, invariants, run if _settles(run) else None)
        else:
            kept = self._kept.pop(found)
        self._kept.append(kept)
        states = sum(each.states for each in self._kept)
        while len(self._kept) > _MOST_RUNS or states > _MOST_STATES:
            states -= self._kept.pop(0).states
        if kept.run is None:
            raise OverBudget
        return kept.run.over(function)


def once_per_run(
    find: Callable[Concatenate[StrictRun, Arguments], Result],
) -> Callable[Concatenate[StrictRun, Arguments], Result]:
    """For what follows from a settled run and the other arguments alone. Its callers must not change the result."""

    @wraps(find)
    def found(run: StrictRun, /, *args: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        key = (find, args, *keywords.items())
        if key not in run.derived:
            run.derived[key] = find(run, *args, **keywords)
        return cast(Result, run.derived[key])

    return found


def _settles(run: StrictRun) -> bool:
    try:
        run.run()
    except OverBudget:
        return False
    return True


def _contents(function: Function) -> list[object]:
    def of(block: Block) -> object:
        operations = [(x.address, x.end, x.instruction.ip, x.raw, x.flow, x.target) for x in block.operations]
        return vars(block) | {"operations": operations}

    return list(map(of, function.blocks.values()))
