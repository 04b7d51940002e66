"""What a function may read and rewrite around a table, judging by what it always accesses anyway."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from iced_x86 import MemorySizeExt, Mnemonic

from vectbin.analysis.interpret import Interpreter
from vectbin.analysis.roots import FRAME, GLOBALS, Kind, Root
from vectbin.analysis.state import State
from vectbin.analysis.strict_memory import is_exposed
from vectbin.analysis.values import Value
from vectbin.analysis.wording import argument_index
from vectbin.program.function import Block
from vectbin.program.operation import Flow, Operation
from vectbin.program.registers import RCX, RDI, RDX, RSP

_RED_ZONE = 128
_FILLERS = {"memset", "memcpy", "memmove", "__memset_chk", "__memcpy_chk", "__memmove_chk"}


class Owner(Enum):
    """Why no other thread can be using some bytes."""

    FRAME = auto()
    EXPOSED_FRAME = auto()
    """The function's own stack, though an address in it was taken and may have reached another thread."""
    WRITTEN = auto()
    """The same call always writes them."""
    DECLARED = auto()


class _Access(NamedTuple):
    root: Root
    start: int
    stop: int
    writes: bool


class Ownership:
    def __init__(self, run: Interpreter, declared: Mapping[int, Sequence[tuple[int, int]]]) -> None:
        """`run` is a strict run. `declared` has the extents that the policy gives each argument, by its index."""
        self.run = run
        self.declared = declared
        self.decoys: frozenset[int] = frozenset()
        """Blocks that also run on decoy paths. What they access, the original may not have touched."""
        self._accesses: dict[int, list[_Access]] = {}

    def owner(self, block: int, state: State, root: Root, start: int, stop: int) -> Owner | None:
        if self.in_frame(state, root, start, stop):
            return Owner.EXPOSED_FRAME if is_exposed(state.objects) else Owner.FRAME
        root, start, stop = normalised(root, start, stop)
        written = (access[1:3] for access in self._always(block) if access.writes and access.root == root)
        if covered_until(written, start) >= stop:
            return Owner.WRITTEN
        return Owner.DECLARED if covered_until(self.declared_spans(root), start) >= stop else None

    def declared_spans(self, root: Root) -> list[tuple[int, int]]:
        """The declared bytes of an object, in order, with extents that touch made one."""
        index = argument_index(root)
        extents = () if index is None else self.declared.get(index, ())
        spans: list[tuple[int, int]] = []
        for start, _ in sorted(extents):
            if not spans or start > spans[-1][1]:
                spans.append((start, covered_until(extents, start)))
        return spans

    def in_frame(self, state: State, root: Root, start: int, stop: int) -> bool:
        stack = self.run.machine.get(state, RSP).place
        return root == FRAME and stack is not None and stack[0] == FRAME and stack[1] - _RED_ZONE <= start and stop <= 0

    def highest_access(self, block: int, root: Root) -> int:
        """The end of the highest fixed access to `root` on every returning path through `block`."""
        return max((access.stop for access in self._always(block) if access.root == root), default=0)

    def _always(self, block: int) -> Iterator[_Access]:
        for address in self.run.structure.accompanies(block) & self.run.entering.keys() - self.decoys:
            if address not in self._accesses:
                other = self.run.function.blocks[address]
                steps = self.run.replay(other)
                self._accesses[address] = [access for step in steps for access in self._fixed(other, *step)]
            yield from self._accesses[address]

    def _fixed(self, block: Block, operation: Operation, state: State) -> Iterator[_Access]:
        instruction, get = operation.instruction, self.run.machine.get
        uses: list[tuple[Value, int, bool]] = []
        if operation.flow is Flow.CALL and block.callee and block.callee.name in _FILLERS:
            uses.append((get(state, RDI), _least(get(state, RDX)), True))
        elif instruction.is_string_instruction:
            fills = any(use.writes for use in operation.access.memory) and instruction.has_rep_prefix
            if fills and all(op.instruction.mnemonic != Mnemonic.STD for op in self.run.function.operations()):
                size = MemorySizeExt.size(instruction.memory_size)
                uses.append((get(state, RDI), size * _least(get(state, RCX)), True))
        elif not operation.semantics.mask and not instruction.has_lock_prefix and instruction.mnemonic != Mnemonic.XCHG:
            certain = (use for use in operation.access.memory if use.certain)
            uses += [(self.run.executor.evaluate(use.address, state), use.size, use.writes) for use in certain]
        for address, size, writes in uses:
            if address.place and size:
                root, start = address.place
                yield _Access(*normalised(root, start, start + size), writes)


def covered_until(spans: Iterable[tuple[int, int]], start: int) -> int:
    """How far from `start` the spans reach without a gap."""
    for low, high in sorted(spans):
        if low <= start < high:
            start = high
    return start


def normalised(root: Root, start: int, stop: int) -> tuple[Root, int, int]:
    """With the file as one object."""
    return (
        (GLOBALS, root.key + start, root.key + stop) if root.kind in (Kind.IMAGE, Kind.FIXED) else (root, start, stop)
    )


def _least(count: Value) -> int:
    return max(count.number.low, 0) if count.number.high >> 32 == 0 else 0
