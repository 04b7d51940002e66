"""The sites of an analysis: instructions that taint, ranges and the solver cannot clear, in that order."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from vectbin.analysis.taint.findings import Analysis, Finding
from vectbin.ir.function import Function
from vectbin.ir.instruction import Operation
from vectbin.options import Channels
from vectbin.postlink import solver
from vectbin.postlink.trivial import unsafe_operands
from vectbin.postlink.watch import SIGHTS, is_store, is_unlisted

ChannelKind = Literal["doit", "silent-store", "comp-simp"]
PruningStep = Literal["taint", "ranges", "solver", "left", "over budget"]
"""What removed an instruction from the sites; or that nothing did, with or without the solver's word."""

QUESTIONS = 150
"""Different ones for the solver, in one function."""
_DEPTH, REPLACEMENT_DEPTH = 6, 40
"""The instructions before a site that the solver sees."""

Lookback = Callable[[int], Sequence[Operation] | None]
"""For an address in a replacement, the straight-line part of that which leads to it."""


@dataclass
class Exposure:
    """One instruction that handles a secret."""

    function: Function
    operation: Operation
    sights: dict[str, Finding] = field(default_factory=dict)
    steps: dict[ChannelKind, PruningStep] = field(default_factory=dict)

    @property
    def sides(self) -> tuple[bool, bool]:
        return "left" in self.sights, "right" in self.sights

    @property
    def open(self) -> list[ChannelKind]:
        return [kind for kind, step in self.steps.items() if step in ("left", "over budget")]

    def finding(self, kind: ChannelKind) -> Finding:
        return next(self.sights[sight] for sight in _SIGHTS[kind] if sight in self.sights)


_SIGHTS: dict[ChannelKind, tuple[str, ...]] = {
    "doit": ("unlisted", "mask"),
    "silent-store": ("stored", "passed"),
    "comp-simp": ("trivial left", "trivial right", "left", "right"),
}


def kinds_of(channels: Channels) -> list[ChannelKind]:
    wanted = (channels.doit, channels.silent_stores, channels.comp_simp)
    return [kind for kind, is_on in zip(_SIGHTS, wanted, strict=True) if is_on]


def candidates(operation: Operation, channels: Channels) -> Iterator[ChannelKind]:
    """The channels through which an instruction could leak, if it met a secret."""
    if channels.doit and (is_unlisted(operation, channels.doit) or operation.semantics.mask):
        yield "doit"
    if channels.silent_stores and is_store(operation):
        yield "silent-store"
    if channels.comp_simp and unsafe_operands(operation.instruction):
        yield "comp-simp"


def take_exposures(analysis: Analysis, channels: Channels, origin: Callable[[int], int]) -> dict[int, Exposure]:
    """By address. What the watcher saw is taken out of the analysis's findings.

    `origin` gives the function that an address is in a copy of.
    """
    found: dict[int, Exposure] = {}
    for finding in analysis.findings:
        sight = str(finding.channel)
        is_own = analysis.summarizer.program.image.is_own(finding.address)
        if not is_own or (sight == "passed" and not _is_called(analysis, finding.function, origin)):
            continue
        if finding.witness and (sight in SIGHTS or (sight == "mask" and channels.doit)):
            function = finding.witness[0].function
            operation = analysis.summarizer.program.operation(finding.address)
            found.setdefault(finding.address, Exposure(function, operation)).sights.setdefault(sight, finding)
    analysis.findings = [finding for finding in analysis.findings if finding.channel not in SIGHTS]
    return found


def _is_called(analysis: Analysis, function: int, origin: Callable[[int], int]) -> bool:
    """By more than the jumps that lead from an entry point to its copy."""
    callers = {caller.function.address for caller, _ in analysis.secrets.callers.get(function, ())} - {function}
    return any(origin(caller) != origin(function) or _is_called(analysis, caller, origin) for caller in callers)


def prune(analysis: Analysis, exposures: Sequence[Exposure], window: Lookback) -> None:
    """Fill in the steps of each."""
    image = analysis.summarizer.program.image
    asked: dict[int, set[solver.SolverQuestion]] = defaultdict(set)
    for exposure in exposures:
        site, sights, function = exposure.operation, exposure.sights, exposure.function
        for kind in (kind for kind, its in _SIGHTS.items() if not sights.keys().isdisjoint(its)):
            sides = ("trivial left" in sights, "trivial right" in sights)
            if kind == "doit":
                exposure.steps[kind] = "left"
                continue
            if not (any(sides) if kind == "comp-simp" else "equal" in sights or "passed" in sights):
                exposure.steps[kind] = "ranges"
                continue
            before, depth = window(site.address), REPLACEMENT_DEPTH
            if before is None:
                before, depth = _before(function, site), _DEPTH
            if kind == "comp-simp":
                question = solver.about_operands(image, before, site, depth, sides)
            else:
                question = solver.about_store(image, before, site, depth)
            mine = asked[function.address]
            if question and depth == _DEPTH and len(mine) < QUESTIONS:
                mine.add(question)
            if question is None:
                exposure.steps[kind] = "left"
            elif depth == _DEPTH and question not in mine:
                exposure.steps[kind] = "over budget"
            else:
                exposure.steps[kind] = _AFTER_SOLVER[solver.answer(question)]


_AFTER_SOLVER: dict[solver.SolverVerdict, PruningStep] = {"safe": "solver", "unsafe": "left", "unknown": "over budget"}
_LOOKBACK = 48


def _before(function: Function, site: Operation) -> Sequence[Operation]:
    operations = function.block_of[site.address].operations
    position = bisect_left(operations, site.address, key=lambda operation: operation.address)
    return operations[max(position - _LOOKBACK, 0) : position]


def count_steps(
    analysis: Analysis, exposures: dict[int, Exposure], channels: Channels
) -> Counter[tuple[ChannelKind, PruningStep]]:
    counts = Counter(pair for exposure in exposures.values() for pair in exposure.steps.items())
    is_own = analysis.summarizer.program.image.is_own
    functions = {summary.function for summary in analysis.secrets.labels if is_own(summary.function.address)}
    for operation in {op.address: op for function in functions for op in function.operations()}.values():
        steps = exposures[operation.address].steps if operation.address in exposures else {}
        counts.update((kind, "taint") for kind in candidates(operation, channels) if kind not in steps)
    return counts
