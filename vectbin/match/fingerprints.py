"""Describe a function or a site in a short line of text that holds no address."""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from vectbin.cfg.recover import Program
from vectbin.errors import InputError
from vectbin.ir.function import Function
from vectbin.ir.instruction import Flow
from vectbin.match import features
from vectbin.match.sketch import Sketch, decode, encode, likeness, sketch
from vectbin.match.slices import Slicer

_VERSION = "1"
_CALLER_DEPTH = 3
_FUNCTION_WEIGHTS = (4, 2, 3, 2, 1, 1)
"""Data, callees, callers, numbers, actions, and the exact code."""
_SITE_WEIGHTS = (4, 2, 2, 1, 1, 1)
"""Data, numbers, shape, arguments, actions, and the exact code."""


class FunctionPrint(NamedTuple):
    name: Sketch
    """Empty if it has no symbol."""
    groups: tuple[Sketch, ...]

    def likeness(self, other: "FunctionPrint") -> float:
        return likeness(self.groups, other.groups, _FUNCTION_WEIGHTS)


class SitePrint(NamedTuple):
    function: FunctionPrint
    kind: str
    position: int
    """How far into its function it is, in hundredths."""
    groups: tuple[Sketch, ...]

    def likeness(self, other: "SitePrint") -> float:
        return likeness(self.groups, other.groups, _SITE_WEIGHTS) if self.kind == other.kind else 0.0


@cache
def parse_function(text: str) -> FunctionPrint:
    try:
        version, body = text.split(":")
        name, *groups = decode(body, 1 + len(_FUNCTION_WEIGHTS))
    except ValueError:
        version = None
    if version != _VERSION:
        raise InputError(f"'{text}' is not a function's fingerprint of version {_VERSION}")
    return FunctionPrint(name, tuple(groups))


def parse_site(text: str) -> SitePrint:
    try:
        function, kind, position, body = text.split("/")
        return SitePrint(parse_function(function), kind, int(position), decode(body, len(_SITE_WEIGHTS)))
    except ValueError:
        raise InputError(f"'{text}' is not a site's fingerprint") from None


class Fingerprints:
    """Those of one file. They are ASCII, and the same in every run."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._functions: dict[int, tuple[str, Slicer, dict[int, int]]] = {}

    def function(self, function: int | str) -> str:
        """`function` is an address, or a name as a report gives it."""
        return self._describe(self._address(function))[0]

    def named(self, name: str) -> list[str]:
        """Those of the functions that have a symbol of this name."""
        return [self.function(start) for start in self._starts(name) if self._program.is_instruction(start)]

    def site(self, function: int | str, address: int, kind: str) -> str:
        """The function's fingerprint, a slash, and the site's own part. `kind` is the report's."""
        start = self._address(function, address)
        text, slicer, ranks = self._describe(start)
        body, image = self._program.function(start), self._program.image
        site = body.operation_at(address)
        if site is None:  # a jump to another function, or code that only the analysis found
            return f"{text}/{kind}/0/{encode(sketch((), 0) for _ in _SITE_WEIGHTS)}"
        behind, arguments = slicer.slice(site)
        chain, block = [site, *behind], body.block_of[address]
        loops = [loop for loop in body.structure.loops() if block.address in loop.blocks]
        leaves_loop = loops and site.flow is Flow.BRANCH and not loops[-1].blocks.issuperset(block.successors)
        shape = [f"depth {len(loops)}", f"width {features.width(site)}", *(["exit"] if leaves_loop else [])]
        callees = self._callees(body, address) if site.flow is not Flow.NEXT else ()
        at = block.operations.index(site)
        groups = (
            sketch([*(item for op in chain for item in features.data(op, image)), *callees], 3),
            sketch((item for op in chain for item in features.numbers(op, image, slicer.framed)), 6),
            sketch(shape, 3),
            sketch(arguments, 3),
            sketch(filter(None, map(features.action, chain)), 4),
            sketch([[features.form(op) for op in block.operations[max(at - 2, 0) : at + 3]]], 1),
        )
        return f"{text}/{kind}/{100 * ranks[address] // len(ranks)}/{encode(groups)}"

    def _starts(self, name: str) -> list[int]:
        return [symbol.address for symbol in self._program.image.symbols_named(name)]

    def _address(self, function: int | str, near: int = 0) -> int:
        if isinstance(function, int):
            return function
        starts = self._starts(function) or [int(function, 16)]
        return max((start for start in starts if start <= near), default=starts[0])

    def _describe(self, address: int) -> tuple[str, Slicer, dict[int, int]]:
        if address not in self._functions:
            function, image = self._program.function(address), self._program.image
            operations, slicer = list(function.operations()), Slicer(function)
            actions = Counter(filter(None, map(features.action, operations)))
            actions["loop"] = sum(1 for _ in function.structure.loops())
            name = self._name(address)
            groups = (
                sketch((f"{n}{name}" for n in range(3 if name else 0)), 3),
                sketch((item for op in operations for item in features.data(op, image)), 8),
                sketch(self._callees(function), 6),
                sketch(self._callers(address), 6),
                sketch((item for op in operations for item in features.numbers(op, image, slicer.framed)), 12),
                sketch(((action, n) for action, count in actions.items() for n in range(count.bit_length())), 10),
                sketch([[features.form(op) for op in operations if op.text[:3] != "nop"]], 1),
            )
            ranks = {operation.address: rank for rank, operation in enumerate(operations)}
            self._functions[address] = f"{_VERSION}:{encode(groups)}", slicer, ranks
        return self._functions[address]

    def _name(self, address: int) -> str | None:
        """Without what a compiler appends for a clone, as in `.constprop.0`."""
        name = self._program.symbol(address)
        return None if name is None or name.startswith("0x") else name.partition(".")[0]

    def _callees(self, function: Function, at: int | None = None) -> Iterator[str]:
        for block in function.blocks.values() if at is None else [function.block_of[at]]:
            callee = block.callee
            if callee and callee.address in self._program.exports:
                yield self._program.name(callee.address or 0)
            elif callee and callee.name and callee.name != "__stack_chk_fail":
                yield callee.name

    def _callers(self, address: int) -> set[str]:
        """The nearest exports that lead here. Other names are left out, since stripping takes them away."""
        survey, found, level = self._program.xrefs, set[str](), {address}
        for _ in range(_CALLER_DEPTH):
            sources = (at for to in level for at in (*survey.calls.get(to, ()), *survey.jumps.get(to, ())))
            level = {survey.start_before(at) or 0 for at in sources} - level
            found |= set(map(self._program.name, level & self._program.exports))
            level -= self._program.exports
        return found
