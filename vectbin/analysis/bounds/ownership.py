"""What a function may read and rewrite around a table, judging by what it always accesses anyway."""

from collections.abc import Iterable, Iterator
from enum import Enum, auto
from functools import cached_property, reduce
from itertools import chain, pairwise
from math import prod
from typing import NamedTuple

from iced_x86 import MemorySizeExt, Mnemonic

from vectbin.analysis.bounds.escape import after_escape
from vectbin.analysis.bounds.loop_footprint import footprint_runs, normalised, stretches
from vectbin.analysis.bounds.sure_blocks import SureBlocks
from vectbin.analysis.bounds.terms import AnalysisRuns
from vectbin.analysis.domain.intervals import Range
from vectbin.analysis.domain.roots import FRAME, GLOBALS, Kind, Root, is_bounded
from vectbin.analysis.domain.state import State
from vectbin.analysis.domain.strict_memory import is_exposed
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interp.contracts import touched
from vectbin.analysis.interp.declared import OwnedSpans, owned_spans
from vectbin.analysis.models.imports import ALLOCATED_SIZES, FILLERS
from vectbin.elf.headers import PAGE, align
from vectbin.ir.effects import MemoryUse
from vectbin.ir.function import Block
from vectbin.ir.instruction import Flow, Operation
from vectbin.ir.registers import RCX, RDI, RDX, RED_ZONE, RSP
from vectbin.ir.structure import EXIT

_MAX_SPANS = 64
_SMALLEST_BUFFER = 16

Spans = list[tuple[int, int]]


class Owner(Enum):
    """Who may be using some bytes that are known to be writable."""

    FUNCTION = auto()
    """They are in its frame or in what it allocated, and their address has not escaped."""
    DECLARED = auto()
    """Only the function, on the user's word."""
    ANYONE = auto()
    """Another thread or a signal handler too, so they may be rewritten only by atomic steps."""


class FixedAccess(NamedTuple):
    root: Root
    start: int
    stop: int
    """The same as `start` if it is known only that the access ends there or higher."""
    writes: bool


class Ownership:
    def __init__(self, views: AnalysisRuns, declared: OwnedSpans) -> None:
        """`declared` has the bytes that the policy says are owned."""
        self.views, self.run = views, views.strict
        self.declared = declared
        self.decoys: frozenset[int] = frozenset()
        """Blocks that also run on decoy paths. A loop or an allocation is no evidence there."""
        self._footprints: dict[tuple[int, int, Root, bool], Spans] = {}
        self._accesses: dict[int, list[FixedAccess]] = {}
        self._stores: dict[int, list[tuple[Root, int, int]]] = {}
        self._escaped: dict[Root, set[int]] = {}

    @cached_property
    def sure_blocks(self) -> SureBlocks:
        return SureBlocks(self.run.caller.program, self.run.function)

    def owner(self, block: int, state: State, root: Root, start: int, stop: int, quick: bool = False) -> Owner | None:
        """None unless all the bytes are writable. With `quick`, no loop is followed."""
        is_fresh = root.kind is Kind.HEAP and block not in self.decoys and start >= 0 and stop <= self._allocated(root)
        if is_fresh or self.in_frame(state, root, start, stop):
            return self.local_owner(block, root)
        root, start, stop = normalised(root, start, stop)
        if covered_until(self.declared_spans(root), start) >= stop:
            return Owner.DECLARED
        constants = self.run.machine.memory.constants
        local = constants.thread_data.bytes_of(root)
        is_global = root == GLOBALS and constants.image.is_always_writable(start, stop)
        if is_global or (start in local and stop <= local.stop):
            return Owner.ANYONE
        written = [access[1:3] for access in self.always(block, root) if access.writes]
        loops = () if quick or root.kind is Kind.HEAP else self._followed(block, root, writes=True)
        for spans in chain([[]], loops):
            written += spans
            if covered_until(_on_same_pages(written, root), start) >= stop:
                return Owner.ANYONE
        return None

    def stored_near(self, block: int, root: Root, start: int, stop: int) -> range | None:
        """Offsets within which a store is sure to be made, and that can share a page with these bytes."""
        if root.is_many or root.kind is Kind.NUMBER:
            return None
        whole, shift, _ = normalised(root, 0, 0)
        spans = (range(low - shift, high - shift) for low, high in self.sure_stores(block, whole))
        near = ((len(x), max(x.stop, stop) - min(x.start, start), x.start) for x in spans)
        best = min((key for key in near if key[1] <= PAGE), default=None)
        return best and range(best[2], best[2] + best[0])

    def filled_below(self, block: int, root: Root, offsets: Range, size: int) -> range | None:
        """The bytes of an argument that the function is sure to write, if an address walks down from near their end.

        Nothing lies before an argument's start. An index of unknown sign goes down if it starts at their last element.
        """
        spans = joined(access[1:3] for access in self.always(block, root) if access.writes)
        if root.kind is not Kind.INPUT or not spans or spans[0][0] != 0 or (stop := spans[0][1]) < _SMALLEST_BUFFER:
            return None
        is_down = offsets.low < 0 and stop // 2 <= offsets.high <= stop - size
        return range(stop) if is_down or (offsets.low == stop - size and not is_bounded(offsets)) else None

    def sure_stores(self, block: int, root: Root) -> Iterator[tuple[int, int]]:
        """Spans of an object. In each, a store is made on every returning path through `block`."""
        yield from ((x.start, x.stop) for x in self.always(block, root) if x.writes)
        for address in self._company(block, root):
            yield from self.stores(address, root)

    def stores(self, block: int, root: Root) -> Spans:
        """The span within which each of a block's stores to an object falls, where that is known."""
        if block not in self._stores:
            steps = self.run.replay(self.run.function.blocks[block]) if block in self.run.entering else ()
            uses = ((use, state) for operation, state in steps for use in _plain_uses(operation) if use.writes)
            places = ((self.run.executor.evaluate(use.address, state).parts, use.size) for use, state in uses)
            bounded = ((*parts[0], size) for parts, size in places if len(parts) == 1 and is_bounded(parts[0][1]))
            self._stores[block] = [normalised(other, x.low, x.high + size) for other, x, size in bounded]
        return [(low, high) for other, low, high in self._stores[block] if other == root]

    def local_owner(self, block: int, root: Root) -> Owner:
        """For a frame or an allocation."""
        if root.is_local and not self._is_ever_exposed:
            return Owner.FUNCTION
        if root not in self._escaped:
            self._escaped[root] = set().union(*(after_escape(run, root) for run, _ in self.views.tainted))
        return Owner.ANYONE if block in self._escaped[root] else Owner.FUNCTION

    @cached_property
    def _is_ever_exposed(self) -> bool:
        """Whether the function takes an address in its frame at all."""
        edges = (self.run.arriving(block).values() for block in (*self.run.entering, EXIT))
        return any(is_exposed(state.objects) for states in edges for state in states)

    def declared_spans(self, root: Root) -> list[tuple[int, int]]:
        """The declared bytes of an object, in order, with extents that touch made one."""
        return joined(owned_spans(self.declared, root))

    def in_frame(self, state: State, root: Root, start: int, stop: int) -> bool:
        floor = self.frame_floor(state)
        return root == FRAME and floor is not None and floor <= start and stop <= 0

    def frame_floor(self, state: State) -> int | None:
        """The lowest offset from the entry's stack pointer that is surely the function's."""
        stack = self.run.machine.get(state, RSP).place
        if stack and stack[0] == FRAME:
            return stack[1] - RED_ZONE
        return self.run.machine.memory.frame_floors.get(stack[0]) if stack else None

    def highest_access(self, block: int, root: Root) -> int:
        """How far from `root` some access is sure to reach, on every returning path through `block`."""
        return max((access.stop for access in self.always(block, root)), default=0)

    def highest_in_loops(self, block: int, root: Root) -> int:
        """The same for the loops that accompany `block`, each followed for as long as its path is certain."""
        return max((spans[-1][1] for spans in self._followed(block, root, writes=False) if spans), default=0)

    def sure_spans(self, block: int, root: Root, writes: bool) -> Spans:
        """What is written, or else accessed, on every returning path through `block`."""
        fixed = (access[1:3] for access in self.always(block, root) if access.writes >= writes)
        return joined(chain(fixed, *self._followed(block, root, writes)))

    def _allocated(self, root: Root) -> int:
        """The least that the call which made `root` asks for."""
        block = self.run.function.block_of.get(root.key)
        if block is None or block.callee is None or block.address not in self.run.entering:
            return 0
        *_, (_, state) = self.run.replay(block)
        factors = ALLOCATED_SIZES.get(block.callee.name or "", ())
        return prod(_least(self.run.machine.get(state, location)) for location in factors) if factors else 0

    def _followed(self, block: int, root: Root, writes: bool) -> Iterator[Spans]:
        """What each loop or string instruction that accompanies a block is sure to write, or else to access."""
        blocks, company = self.run.function.blocks, self._company(block, root) & self.run.entering.keys()
        for head, inside, states in stretches(self.run, company):
            if inside & self.decoys or not any(self._may_walk(blocks[at], root, writes) for at in inside):
                continue
            if (key := (head, len(inside), root, writes)) not in self._footprints:
                runs = (self._reached(x, root, writes) for x in footprint_runs(self.run, head, inside, states, root))
                self._footprints[key] = reduce(_common, runs)
            yield self._footprints[key]

    def _may_walk(self, block: Block, root: Root, writes: bool) -> bool:
        steps = self.run.replay(block) if block.address in self.run.entering else ()
        uses = ((use, state) for operation, state in steps for use in operation.access.memory if use.writes >= writes)
        parts = (part for use, state in uses for part in self.run.executor.evaluate(use.address, state).parts)
        return any(normalised(other, 0, 0)[0] == root and not offsets.exact for other, offsets in parts)

    def _reached(self, steps: Iterable[tuple[Block, Operation, State]], root: Root, writes: bool) -> Spans:
        uses = (step for step in steps if any(use.writes >= writes for use in step[1].access.memory))
        return joined(a[1:3] for step in uses for a in self._fixed(*step) if a.writes >= writes and a.root == root)

    def always(self, block: int, root: Root) -> Iterator[FixedAccess]:
        """The fixed accesses to an object that show what a block may access."""
        for address in self._company(block, root):
            yield from (access for access in self.accesses(address) if access.root == root)

    def _company(self, block: int, root: Root) -> set[int]:
        """The file's own data stays mapped whatever is called, and a real store shows that it is still writable."""
        if root == GLOBALS and block not in self.decoys:
            return self.run.structure.accompanies(block)
        return self.sure_blocks.of(block, is_decoy=block in self.decoys)

    def accesses(self, address: int) -> list[FixedAccess]:
        if address not in self._accesses:
            block = self.run.function.blocks[address]
            steps = self.run.replay(block) if address in self.run.entering else ()
            self._accesses[address] = [access for step in steps for access in self._fixed(block, *step)]
        return self._accesses[address]

    def _fixed(self, block: Block, operation: Operation, state: State) -> Iterator[FixedAccess]:
        instruction, get = operation.instruction, self.run.machine.get
        uses: list[tuple[Value, int, bool]] = []
        if operation.flow is Flow.CALL and block.callee and block.callee.name in FILLERS:
            uses.append((get(state, RDI), _least(get(state, RDX)), True))
        elif operation.flow is Flow.CALL and block.contract:
            uses += touched(self.run.machine, state, block.contract.must)
        elif instruction.is_string_instruction:
            fills = any(use.writes for use in operation.access.memory) and instruction.has_rep_prefix
            if fills and not self.run.function.sets_direction:
                size = MemorySizeExt.size(instruction.memory_size)
                uses.append((get(state, RDI), size * _least(get(state, RCX)), True))
        uses += [(self.run.executor.evaluate(x.address, state), x.size, x.writes) for x in _plain_uses(operation)]
        for address, size, writes in uses:
            if address.place and size:
                root, start = address.place
                yield FixedAccess(*normalised(root, start, start + size), writes)
            elif size and len(address.parts) == 1:
                root, offsets = address.parts[0]
                if root.kind is Kind.INPUT and not root.is_many and is_bounded(offsets):
                    yield FixedAccess(root, offsets.low + size, offsets.low + size, False)


def _plain_uses(operation: Operation) -> list[MemoryUse]:
    """Those that are sure to be made as they are written."""
    instruction = operation.instruction
    is_atomic = instruction.has_lock_prefix or instruction.mnemonic == Mnemonic.XCHG
    is_plain = not (is_atomic or instruction.is_string_instruction or operation.semantics.mask)
    return [use for use in operation.access.memory if use.certain and is_plain]


def _on_same_pages(spans: Spans, root: Root) -> Spans:
    """With the bytes that share a page with one of them, wherever the object lies. A gap too short to hold one does."""
    if root == GLOBALS:
        return [(start & -PAGE, align(stop)) for start, stop in spans]
    whole = joined(spans)
    return whole + [(stop, start) for (_, stop), (start, _) in pairwise(whole) if start - stop < PAGE]


def covered_until(spans: Iterable[tuple[int, int]], start: int) -> int:
    """How far from `start` the spans reach without a gap."""
    for low, high in sorted(spans):
        if low <= start < high:
            start = high
    return start


def joined(spans: Iterable[tuple[int, int]]) -> Spans:
    found: Spans = []
    for start, stop in sorted(spans):
        if found and start <= found[-1][1]:
            found[-1] = found[-1][0], max(found[-1][1], stop)
        else:
            found.append((start, stop))
    return found


def _common(first: Spans, second: Spans) -> Spans:
    overlaps = ((max(a[0], b[0]), min(a[1], b[1])) for a in first[:_MAX_SPANS] for b in second[:_MAX_SPANS])
    return [(start, stop) for start, stop in overlaps if start < stop]


def _least(count: Value) -> int:
    return max(count.number.low, 0) if count.number.high >> 32 == 0 else 0
