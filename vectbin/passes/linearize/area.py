"""A region's own bytes on the stack, and what each waiting block keeps there."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count, islice

from iced_x86 import RegisterExt

from vectbin.codegen.inst import Operand, general, xmm
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.elf.headers import align
from vectbin.ir import registers
from vectbin.ir.function import Ending, Function
from vectbin.ir.liveness import SCRATCH_BY_ABI
from vectbin.passes.linearize.frame import Anchors
from vectbin.passes.linearize.sameness import Arrivals
from vectbin.passes.linearize.schedule import Schedule, block_of
from vectbin.passes.linearize.shadows import Field, Shadows
from vectbin.passes.linearize.slots import Slots
from vectbin.passes.linearize.witnesses import Span
from vectbin.passes.unit import Unit

PREDICATE, EDGES, FLAGS, BORROWED, VECTORS, STAGE = 0, (8, 16), 24, 32, 64, 96
"""Offsets from the lowered stack pointer. Stubs expect the predicate first. An operand passes through the stage."""
_CALLERS_FRAME, FLOAT_STATE = 160, 176
ROOM = 192
"""Where the fixed bytes end and `Rewritten.room` starts."""
_MAX_KEPT = 2048
_GENERAL = registers.bits(registers.GENERAL) & ~(1 << registers.RSP)


@dataclass
class Kept:
    """What a block needs of the state that was brought to it, and that others change while it waits."""

    locations: int = 0
    slots: int = 0
    shadows: frozenset[Field] = frozenset()
    start: int = 0
    """Where it is kept, from the predicate on. The lists below give offsets from here."""
    size: int = 8
    general: list[tuple[Operand, int]] = field(default_factory=list)
    vectors: list[tuple[Operand, int]] = field(default_factory=list)
    """Vector and mask registers."""
    settled: list[tuple[Operand, int]] = field(default_factory=list)
    """The vectors that hold what they did before the region. All blocks keep those in one place, which counts from the
    area's start."""
    memory: list[tuple[int, int, int]] = field(default_factory=list)
    """Where something lies, counting from the area's start; its size; and its offset."""
    alike: set[int] = field(default_factory=set)
    """The offsets of what every edge brings the same."""

    @property
    def all_vectors(self) -> list[tuple[Operand, int]]:
        return [*self.vectors, *((register, at - self.start) for register, at in self.settled)]

    @property
    def differing_general(self) -> list[tuple[Operand, int]]:
        return [item for item in self.general if item[-1] not in self.alike]

    @property
    def differing_memory(self) -> list[tuple[int, int, int]]:
        return [item for item in self.memory if item[-1] not in self.alike]

    def take(self, size: int) -> int:
        """Two dwords share a qword."""
        size = max(size, 4)
        start = align(self.size, min(size, 8))
        self.size = start + size
        return start


class Area:
    def __init__(
        self,
        schedule: Schedule,
        slots: Slots,
        unit: Unit,
        loops: Iterable[int],
        anchors: Anchors,
        shadows: Shadows,
        spans: Iterable[Span],
    ) -> None:
        """The top of it holds the `anchors`. Raises Refusal."""
        rewritten = unit.rewritten
        self._schedule, self._slots, self._rewritten, self._target = schedule, slots, rewritten, unit.target
        self.shadows, qwords = shadows, count(ROOM + rewritten.room, 8)
        self.transient = ROOM + rewritten.room
        """Below this, only the predicate is kept from one block to the next. A clone may have the other bytes."""
        calls_clones = bool(schedule.region.clone_calls())
        self.parked_predicate = next(qwords) if calls_clones else PREDICATE
        self.callers_frame = min(islice(qwords, 2)) if calls_clones else _CALLERS_FRAME
        self.counters = {head: next(qwords) for head in loops}
        self.homes = {field: next(qwords) for field in shadows.fields}
        """Of the shadows."""
        self.spans = {span: min(islice(qwords, 2)) for span in dict.fromkeys(spans)}
        self._widest = 64 if names_zmm(rewritten.function) else 32
        self.kept: dict[int, Kept] = {}
        self._find_kept()
        pieces = {
            node: [(at, size, kept.take(size)) for at, size in slots.pieces(block_of(node), kept.slots)]
            for node, kept in self.kept.items()
        }
        shadowed = {node: {x: kept.take(8) for x in sorted(kept.shadows)} for node, kept in self.kept.items()}
        self._settled: dict[Hashable, int] = {}
        arriving = {node: Arrivals(slots.facts.decoy, schedule, node) for node in self.kept}
        for node, kept in self.kept.items():
            self._divide(kept, self.live(node), arriving[node], qwords)
        self.size = self._place(next(qwords)) + 8 * len(anchors.taken)
        self._anchors = anchors
        self.bottom = slots.floor - self.size
        """The lowered stack pointer, as an offset from the stack's root."""
        for node, kept in self.kept.items():
            kept.memory += [(at - self.bottom, size, offset) for at, size, offset in pieces[node]]
            arrivals = arriving[node]
            kept.alike = {offset for register, offset in kept.general if arrivals.same_register(register.number)}
            kept.alike |= {offset for at, size, offset in pieces[node] if arrivals.same_slot(*slots.place(at), size)}
            if shadowed[node]:
                kept.memory += [(self.homes[x], 8, offset) for x, offset in shadowed[node].items()]
                likely = Arrivals(slots.facts.views.tainted[0][0], schedule, node)
                kept.alike |= {at for x, at in shadowed[node].items() if likely.same_slot(x.root, x.start, x.size)}

    def locate(self, offset: int) -> tuple[int | None, int]:
        """For bytes of the program's stack: where the pointer is from which they count, or None for the stack pointer;
        and their offset from that."""
        root, real = self._slots.place(offset + self.bottom)
        anchor = self._anchors.find(root) if root != self._slots.root else None
        return (anchor[0] - self.bottom, real - anchor[1]) if anchor else (None, offset)

    def live(self, node: int) -> int:
        return self._rewritten.live[block_of(node)]

    def _needs(self, node: int) -> int:
        """After a decoy, the caller of a clone restores what the callee was free to change."""
        region = self._schedule.region
        return self.live(node) & ~(registers.CALLER_SAVED * (region.is_clone and node == region.landing))

    def held(self, waiting: Iterable[int]) -> int:
        """The locations in which waiting blocks have left values."""
        held = 0
        for node in waiting:
            held |= self._needs(node) & ~self.kept[node].locations
        return held

    def _find_kept(self) -> None:
        meanwhile: dict[int, set[int]] = defaultdict(set)
        for node, waiting in self._schedule.states:
            for other in waiting:
                meanwhile[other].add(node)
        changes = {node: self._changes(node) for node in self._schedule.position}
        for node in sorted(meanwhile, key=self._schedule.position.__getitem__):
            locations, slots, shadows = registers.FLAGS, 0, frozenset[Field]()
            for other in meanwhile[node]:
                restored = self.kept.get(other, Kept())
                locations |= changes[other][0] | restored.locations
                slots |= changes[other][1] | restored.slots
                block = self._schedule.region.blocks.get(other)
                shadows |= restored.shadows.union(self.shadows.changed_by(block) if block else ())
            locations &= self._needs(node) & ~(1 << registers.RSP)
            for parts in (registers.vector_parts(number) for number in range(32)):
                locations |= registers.bits(parts[:2]) * bool(locations & registers.bits(parts))
            shadows = frozenset() if node == self._schedule.region.landing else shadows
            self.kept[node] = Kept(locations, slots & self._slots.live[block_of(node)], shadows)
            if self.kept[node].slots.bit_count() > _MAX_KEPT:
                raise Refusal(Reason.MANY_SLOTS, size=_MAX_KEPT)

    def _changes(self, node: int) -> tuple[int, int]:
        block = self._schedule.region.blocks.get(node)
        if block is None:
            return 0, 0
        locations = registers.FLAGS
        if block.contract:
            locations |= block.contract.changes | SCRATCH_BY_ABI  # its stubs may use those
        elif block.ending is Ending.CALL:
            call = block.operations[-1].address
            if call not in self._rewritten.instead:
                raise Refusal(Reason.CALL_IN_REGION, at=call)
            locations |= self._rewritten.instead[call].reserved
        for operation in block.operations:
            locations |= operation.access.writes
        return locations, self._slots.changed_by(block)

    def _divide(self, kept: Kept, live: int, arrivals: Arrivals, qwords: Iterator[int]) -> None:
        """`qwords` gives the offsets of the area that are free."""
        kept.general = [(general(location), kept.take(8)) for location in registers.members(kept.locations & _GENERAL)]
        for number in range(32):
            low, _, upper = (kept.locations >> part & 1 for part in registers.vector_parts(number))
            is_passing = upper and self._rewritten.passing >> registers.vector_parts(number)[2] & 1
            size = 64 if number >= 16 or is_passing else self._widest if upper else 16
            parts = registers.vector_parts(number)[: 2 if size == 16 else 3]
            is_whole = not registers.bits(parts) & ~live  # a dead part may hold anything
            if low and is_whole and all(names := tuple(map(arrivals.from_outside, parts))):
                if (names, size) not in self._settled:
                    self._settled[names, size] = min(islice(qwords, size // 8))
                kept.settled.append((xmm(number).at(8 * size), self._settled[names, size]))
            elif low:
                kept.vectors.append((xmm(number).at(8 * size), kept.take(size)))
        masks = (number for number in range(8) if kept.locations >> registers.mask_register(number) & 1)
        kept.vectors += [(Operand("mask", 64, number), kept.take(8)) for number in masks]
        widths = (register.width for register, _ in (*kept.vectors, *kept.settled))
        widest = 512 if kept.locations & registers.AVX512_ONLY else max(widths, default=0)
        if widest > self._target.vector_bits:
            raise Refusal(Reason.FOREIGN_REGISTERS, target=self._target.name)
        if kept.locations & registers.FLAGS:
            kept.memory.append((FLAGS, 4, kept.take(4)))

    def _place(self, start: int) -> int:
        """Blocks that never wait at the same time share bytes. Returns the area's size."""
        together: dict[int, set[int]] = defaultdict(set)
        for node, waiting in self._schedule.states:
            for other in (*waiting, node):
                together[other] |= waiting | {node}
        spans: dict[int, tuple[int, int]] = {}
        for node, kept in self.kept.items():
            size, at = align(kept.size, 8), start
            for low, high in sorted(spans[other] for other in together[node] if other in spans):
                at = max(at, high) if low < at + size else at
            kept.start, spans[node] = at, (at, at + size)
        return max((high for _, high in spans.values()), default=start) + 15 & -16


def names_zmm(function: Function) -> bool:
    """Anywhere in it, since any VEX instruction in a region clears the top of the register that it writes."""
    instructions = (operation.instruction for operation in function.operations())
    return any(RegisterExt.is_zmm(each.op_register(n)) for each in instructions for n in range(each.op_count))
