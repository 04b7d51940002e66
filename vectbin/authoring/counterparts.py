"""Find in a new build the functions, variables and sites that a policy names in an old one."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from vectbin.analysis.taint.findings import Analysis, Finding
from vectbin.authoring.builds import Build
from vectbin.ir.instruction import Flow
from vectbin.match.fingerprints import parse_function, parse_site
from vectbin.match.pairing import Pair, ancestors, pair_sites

_LEAST_LIKENESS = 0.3
_CLOSE = 0.05
"""A runner-up within this of the best is named too."""


class Counterpart(NamedTuple):
    addresses: tuple[int, ...]
    doubt: str | None = None
    """None if the name is the same, or the code."""
    is_safe: bool = True
    """False if it might as well be another."""


def find_function(old: Build, new: Build, function: int) -> Counterpart:
    if (same := new.find(old.name(function))) and old.is_named(function):
        return Counterpart((same,))
    wanted, program = parse_function(old.prints.function(function)), new.program
    starts = (start for start in program.xrefs.starts if program.may_be_function(start))
    # A name that both builds have belongs to another function.
    candidates = (start for start in starts if not new.is_named(start) or not old.find(new.name(start)))
    scores = [(wanted.likeness(parse_function(new.prints.function(start))), start) for start in candidates]
    (score, best), (second, other) = [*sorted(scores, key=lambda pair: -pair[0]), (0.0, 0), (0.0, 0)][:2]
    if score < _LEAST_LIKENESS:
        return Counterpart((), f"no function is like {old.name(function)}")
    if score - second < _CLOSE and (score < 1 or second == 1):
        return Counterpart((best,), f"{new.name(other)} is as much like {old.name(function)} ({second:.0%})")
    return Counterpart((best,), None if score == 1 else f"the function has changed, and is {score:.0%} alike")


def find_variable(old: Build, new: Build, before: Analysis, after: Analysis, start: int, stop: int) -> Counterpart:
    """Where `start` is now, going by the instructions that name the bytes up to `stop`."""
    for symbol in old.image.symbols:
        if not symbol.is_function and symbol.address <= start < symbol.address + symbol.size:
            same = {(s.address, s.size) for s in new.image.symbols if s.name == symbol.name}
            if len(same) == 1 and (found := same.pop())[1] == symbol.size:
                return Counterpart((found[0] + start - symbol.address,))
    mine, theirs = list(_mentions(old, before)), list(_mentions(new, after))
    pairs = pair_sites([text for text, _ in mine], [text for text, _ in theirs])
    pairs = [pair for pair in pairs if start <= mine[pair.old][1] < stop]
    votes = Counter(theirs[pair.new][1] - mine[pair.old][1] for pair in pairs)
    if not votes:
        return Counterpart((), "no code that names the variable was found in both builds")
    sure = len(votes) == 1 and all(_is_same(mine[pair.old][0], theirs[pair.new][0]) for pair in pairs)
    ((shift, number),) = votes.most_common(1)
    return Counterpart(
        (start + shift,), None if sure else f"{number} of its {len(pairs)} uses lead here, in changed code"
    )


class SiteFinder:
    def __init__(self, old: Build, new: Build, before: Analysis, after: Analysis) -> None:
        self._old, self._new, self._before, self._after = old, new, before.findings, after.findings

    def find(self, address: int) -> Counterpart:
        mine, theirs = self._prints
        pairs = [pair for pair in self._pairs if self._before[pair.old].address == address]
        heirs = tuple(sorted({self._after[pair.new].address for pair in pairs}))
        if not heirs:
            return Counterpart((), "no site is like it")
        if len(heirs) == 1 and all(_is_same(mine[pair.old], theirs[pair.new]) for pair in pairs):
            return Counterpart(heirs)
        alone = all(_is_alone(mine, pair.old) and _is_alone(theirs, pair.new) for pair in pairs)
        was, now = self._old.program.operation(address).text, self._new.program.operation(heirs[0]).text
        function = self._new.name(self._after[pairs[0].new].function)
        more = f", and {len(heirs) - 1} more like it" * (len(heirs) > 1)
        return Counterpart(heirs, f"it was `{was}`, and is now `{now}` in {function}{more}", alone and len(heirs) == 1)

    @cached_property
    def _prints(self) -> tuple[list[str], list[str]]:
        return [_print(self._old, x) for x in self._before], [_print(self._new, x) for x in self._after]

    @cached_property
    def _pairs(self) -> list[Pair]:
        return ancestors(*self._prints)


def _print(build: Build, finding: Finding) -> str:
    """A branch that ends a loop is a kind of its own, since only such a one can stand in for it under `loops`."""
    function, kind = build.program.function(finding.function), str(finding.channel)
    block = function.block_of.get(finding.address)
    if kind == "branch" and block:
        loops = (loop.blocks for loop in function.structure.loops() if block.address in loop.blocks)
        kind = "exit" if any(not blocks.issuperset(block.successors) for blocks in loops) else kind
    return build.prints.site(finding.function, finding.address, kind)


def _is_same(old: str, new: str) -> bool:
    mine, theirs = parse_site(old), parse_site(new)
    return mine[1:] == theirs[1:] and mine.function.groups == theirs.function.groups


def _is_alone(prints: list[str], position: int) -> bool:
    """Whether its function has no other site of its kind."""
    start = prints[position].rsplit("/", 2)[0] + "/"
    return sum(text.startswith(start) for text in prints) == 1


def _mentions(build: Build, analysis: Analysis) -> Iterator[tuple[str, int]]:
    """The fingerprint of each analysed instruction that names writable data, and the address."""
    image = build.image
    for function in sorted(analysis.functions):
        for operation in build.program.function(function).operations():
            instruction = operation.instruction
            address = instruction.memory_displacement
            named = instruction.is_ip_rel_memory_operand or (image.fixed_address and operation.flow is Flow.NEXT)
            if named and image.segment_at(address) and not image.is_read_only(address, address + 1):
                writes = any(use.writes for use in operation.access.memory)
                yield build.prints.site(function, operation.address, "store" if writes else "load"), address
