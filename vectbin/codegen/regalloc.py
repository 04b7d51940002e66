"""Give stubs real registers, and keep the program's values in those that have to be borrowed.

1. *Assign.* `linear_scan` gives each virtual register the cheapest real one. General and SSE scratch comes from the
   dead registers, and other vector and mask scratch from the *free* ones: those of AVX-512 that neither the function
   nor its callers use. After these, it borrows live ones.
2. *Evict.* A borrowed general or SSE register is parked in a vector register, its *keeper*. If there is none, it is
   spilled below the red zone for one stub. Any other is spilled for all the stubs of one instruction.
3. *Restore.* A keeper is AVX-512 scratch, so it gives its register back after the stub. But a stub may declare `spare`
   registers as its keepers, and these hold on until the program next needs the register or the keeper.
4. *Wipe.* Stack slots are cleared at once, spare registers after the last stub of the block, and free ones when control
   leaves the function.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial, reduce
from itertools import islice
from operator import or_
from typing import NamedTuple

from vectbin.codegen.inst import PREDICATE, RSP, SCOPE_BYTES, STUB_BYTES, Inst, Operand, general, inst, symbol
from vectbin.codegen.linear_scan import Assignment, linear_scan, with_registers
from vectbin.codegen.parking import LOOKAHEAD, Parking, overwritten, zero
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.stub import Stub
from vectbin.codegen.tags import Tag
from vectbin.ir import registers
from vectbin.ir.registers import RED_ZONE

_VECTOR_BYTES = 64
_GENERAL = (11, 10, 9, 8, 0, 1, 2, 6, 7, 3, 12, 13, 14, 15)
"""Caller-saved first, since a profiler that unwinds sees a wrong value in any other. It may need rsp and rbp."""
_ALL_GENERAL = registers.bits(registers.GENERAL)
_WIDE = {
    register: register.locations
    for register in (
        *(Operand("vector", 512, number) for number in range(31, 0, -1)),
        *(Operand("mask", 64, number) for number in range(7, 0, -1)),
    )
}
"""With their locations, in the order of borrowing. To an instruction or a macro, number 0 of either kind means none."""
_VECTOR_MOVES = {128: "movdqu", 256: "vmovdqu", 512: "vmovdqu64"}


class Piece(NamedTuple):
    """Instructions during which the stack pointer is `lowered` by a fixed amount."""

    insts: Sequence[Inst]
    lowered: int = 0
    tags: frozenset[Tag] = frozenset()
    trailing: bool = False
    """It comes after the last stub of its point."""


class Point(NamedTuple):
    """The stubs at one instruction."""

    label: str
    """A prefix for their local labels."""
    stubs: Sequence[Stub]
    lowered: int = 0
    """How far the stack pointer is already below the program's. A `Piece` counts only what is added to this."""
    predicated: bool = False
    touched: int | None = None
    """What the program reads or writes from this instruction to that of the next point, or to the end of the block.

    If it is not known, nothing stays parked.
    """


class _Allocated(NamedTuple):
    """One stub with real registers."""

    insts: list[Inst]
    """With those that evict first."""
    restores: list[Inst]
    stacked: int
    """The bytes that its spills take."""


def borrow_order(dead: int, reserved: int, allowed: int = 0) -> list[int]:
    """The general registers that can be scratch, with the dead ones first."""
    usable = [n for n in _GENERAL if not allowed or allowed >> n & 1]
    return [n for n in usable if dead >> n & 1] + [n for n in usable if not (dead | reserved) >> n & 1]


def wipe(address: Operand, size: int) -> list[Inst]:
    return [inst("mov", (address + at).at(64), 0) for at in range(0, size, 8)]


def needs_stack(stub: Stub) -> bool:
    """For a stub with `spare` registers, neither this nor a Refusal depends on the stubs around it."""
    return any(piece.lowered for piece in next(Allocator(0).expand([Point("", [stub])])))


class Allocator:
    """For one function."""

    def __init__(self, free: int) -> None:
        self._free = [x for x in reversed(_WIDE) if not _WIDE[x] & ~free]
        self._dirty: set[Operand] = set()
        """The free registers that stubs have written."""
        self._parking = Parking()
        self._wide: dict[Operand, bool] = {}
        """The point's AVX-512 scratch, cheapest first, and whether a stub has taken each."""

    def clearing(self) -> list[Inst]:
        """Wipe every free register that a stub has used so far."""
        return [zero(x) for x in self._free if x in self._dirty]

    def expand(self, points: Sequence[Point]) -> Iterator[list[Piece]]:
        """The code for each point of a block. Raises Refusal."""
        holds = reduce(or_, (stub.holds for point in points for stub in point.stubs), 0)
        self._dirty.update(x for x in self._free if _WIDE[x] & holds)
        free = [x for x in self._free if not _WIDE[x] & holds]
        needs = [_vectors_of(point.stubs) for point in points]
        last = {number: position for position, numbers in enumerate(needs) for number in numbers}
        carried: Assignment = {}
        for position, point in enumerate(points):
            for number in (n for n in needs[position] if last[n] > position and n not in carried):
                carrier = next((x for x in free if x.kind == "vector" and x not in carried.values()), None)
                if carrier is None:
                    raise Refusal(Reason.FEW_VECTORS)
                carried[number] = carrier
            later = {number: register for number, register in carried.items() if last[number] > position}
            self._parking.ahead = [other.touched or 0 for other in points[position : position + LOOKAHEAD]]
            pieces = self._expand(point, free, carried, later)
            is_last = point.touched is None or position == len(points) - 1
            if tidying := self._parking.leave_point(point.touched or 0, is_last):
                pieces.append(Piece(tidying, tags=frozenset(["tidying"]), trailing=True))
            yield pieces
            carried = later

    def _expand(self, point: Point, free: Sequence[Operand], held: Assignment, later: Assignment) -> list[Piece]:
        reserved = reduce(or_, (stub.reserved for stub in point.stubs))
        self._wide = dict.fromkeys([*free, *(x for x, locations in _WIDE.items() if not locations & reserved)], False)
        kept_at, stubs = max(stub.stack for stub in point.stubs), []
        for position, stub in enumerate(point.stubs):
            insts = [inst for inst in stub.insts if inst.predicated in (None, point.predicated)]
            leaving = {*later, *_vectors_of(point.stubs[position + 1 :])}
            assigned, returns = self._assign(stub, insts, held, leaving)
            held = {number: register for number, register in assigned.items() if number in leaving}
            code = self._evict(stub, with_registers(insts, assigned), assigned, STUB_BYTES + kept_at)
            stubs.append(code._replace(insts=returns + code.insts))
        used = [register for register, is_taken in self._wide.items() if is_taken]
        self._dirty.update(register for register in used if register in free)

        borrowed = [register for register in used if register not in free]
        own = kept_at + max(stub.stacked for stub in stubs)
        own += -own % _VECTOR_BYTES
        lowered = own + _VECTOR_BYTES * len(borrowed)
        lowered += RED_ZONE * bool(lowered)
        saves, restores = [], []
        for slot, register in enumerate(borrowed):
            home = RSP + own + _VECTOR_BYTES * slot
            saves.append(_move(register, home, register))
            restores += [_move(register, register, home), *wipe(home, register.width // 8)]

        pieces = [Piece([inst("lea", RSP, RSP + -lowered)]), Piece(saves, lowered)] if lowered else []
        for position, (stub, code) in enumerate(zip(point.stubs, stubs, strict=True)):
            pieces.append(Piece(_placed(code.insts, point, position, lowered), lowered, stub.tags))
            if back := _placed(code.restores, point, position, lowered):
                pieces.append(Piece(back, lowered, trailing=code is stubs[-1]))
        if lowered:
            pieces.append(Piece([*restores, inst("lea", RSP, RSP + lowered)], lowered, trailing=True))
        return pieces + [Piece(stub.last, tags=stub.tags) for stub in point.stubs if stub.last]

    def _assign(
        self, stub: Stub, insts: Sequence[Inst], held: Assignment, leaving: set[int]
    ) -> tuple[Assignment, list[Inst]]:
        """With the code that brings back what earlier stubs left parked in this one's way."""
        named = (stub.reserved | stub.clobbers | stub.dead) & _ALL_GENERAL
        returns = self._parking.give_back(named | ~(_ALL_GENERAL | (stub.spare or 0)))
        while True:
            assigned = linear_scan(insts, held, leaving, partial(self._choices, stub))
            vectors = reduce(or_, (x.locations for x in assigned.values() if x.kind == "vector"), 0)
            if not (displaced := self._parking.give_back(vectors)):
                return assigned, returns
            returns += displaced  # they are no longer the cheapest, so choose again

    def _choices(self, stub: Stub, register: Operand) -> Iterator[int]:
        """Cheapest first."""
        if register.kind == "general":
            idle = (stub.dead | self._parking.locations) & ~stub.clobbers
            order = borrow_order(idle, stub.reserved | stub.clobbers, register.allowed)
            yield from (n for n in order if idle >> n & 1)
            live = (n for n in order if not idle >> n & 1)
            yield from sorted(live, key=lambda n: -self._parking.next_use(1 << n)) if stub.spare else live
        elif register.allowed:
            numbers, keepers = list(registers.members(register.allowed))[::-1], self._parking.keepers
            dead = (n for n in numbers if not overwritten(n, stub.vector_bits) & ~stub.dead)
            yield from sorted(dead, key=lambda n: n in keepers)
            yield from (n for n in numbers if not registers.vector_bits(n) & stub.reserved)
        else:
            yield from (other.number for other in self._wide if other.kind == register.kind)

    def _evict(self, stub: Stub, insts: list[Inst], assigned: Assignment, slots: Operand) -> _Allocated:
        """Keep the program's values in the general and SSE registers that the stub takes."""
        generals, vectors, wide = _taken(stub, assigned)
        self._wide |= dict.fromkeys(wide, True)
        live = [x for x in vectors if overwritten(x.number, x.width) & ~stub.dead]
        self._parking.soil(x for x in vectors if stub.spare and x not in live)
        if stub.blind and live and not generals:  # blinding takes one
            generals += map(general, islice(self._choices(stub, general(0)), 1))
        idle = stub.dead | self._parking.locations
        live = [x for x in generals if x.locations & ~idle] + live

        named = (register for inst in insts for register in inst.registers())
        has_avx512 = bool(wide) or (bool(live) and any(x.locations & registers.AVX512_ONLY for x in named))
        busy = {x.number for x in (*vectors, *wide) if x.kind == "vector"}
        parks, spilled = [], []
        for register in live:
            if keeper := self._keeper(stub, register, busy | self._parking.keepers, has_avx512):
                # Writing all of a low register would slow the program's own SSE code, so that is done only if need be.
                is_low = register.kind == "vector" and stub.dead >> registers.vector_parts(register.number)[2] & 1
                parks.append(self._parking.park(register.xmm if is_low else register, keeper))
            else:
                spilled.append(register)
        saves, restores, stacked = _spill(stub, spilled, slots, next((x for x in generals if x not in spilled), None))
        restores += self._parking.give_back(registers.EVERYTHING) if stub.spare is None else ()
        return _Allocated([*parks, *saves, *insts], restores, stacked)

    def _keeper(self, stub: Stub, register: Operand, busy: set[int], has_avx512: bool) -> Operand | None:
        """Take a vector register to park this one in, if there is one."""
        if stub.spare is not None:
            return self._parking.spare_keeper(register, stub.spare, busy) if register.kind == "general" else None
        if not has_avx512:
            return None
        keeper = next(x for x in self._wide if x.kind == "vector" and x.number not in busy)
        self._wide[keeper] = True
        return keeper


def _taken(stub: Stub, assigned: Assignment) -> tuple[list[Operand], list[Operand], list[Operand]]:
    """Its general registers, the vector registers that it chose among the program's, and its AVX-512 scratch."""
    generals = [x.number for x in assigned.values() if x.kind == "general"] + list(registers.members(stub.clobbers))
    others = [x for x in assigned.values() if x.kind != "general"]
    vectors = [Operand("vector", stub.vector_bits, n) for n in dict.fromkeys(x.number for x in others if x.allowed)]
    wide = [x.at(512 if x.kind == "vector" else 64) for x in others if not x.allowed]
    return list(map(general, dict.fromkeys(generals))), vectors, wide


def _spill(stub: Stub, spilled: Iterable[Operand], slots: Operand, helper: Operand | None) -> _Allocated:
    """General registers come first, since each that is saved can be the `helper` that blinds the next."""
    saves, restores, stacked = list[Inst](), [], 0
    for register in spilled:
        slot, size = slots + stacked, register.width // 8
        saves += stub.blind(slot.at(register.width), register, helper) if stub.blind else ()
        saves.append(_move(register, slot, register))
        restores += [_move(register, register, slot), *([] if stub.blind else wipe(slot, size))]
        helper, stacked = helper or register, stacked + size
    return _Allocated(saves, restores, stacked)


def _move(register: Operand, target: Operand, source: Operand) -> Inst:
    """Between the register and its slot."""
    name = _VECTOR_MOVES[register.width] if register.kind == "vector" else "kmovq" if register.kind == "mask" else "mov"
    return inst(name, target, source)


def _vectors_of(stubs: Iterable[Stub]) -> dict[int, None]:
    named = (register for stub in stubs for inst in stub.insts for register in inst.registers())
    return dict.fromkeys(register.number for register in named if register.is_virtual and register.kind == "vector")


def _placed(insts: Iterable[Inst], point: Point, position: int, lowered: int) -> list[Inst]:
    """With names for the local labels, and addresses for a stack pointer that is `lowered` below the point's."""
    frames = {STUB_BYTES.base: 0, SCOPE_BYTES.base: lowered, PREDICATE.base: lowered}
    labels: dict[int, int] = {}

    def place(operand: Operand) -> Operand:
        if operand.kind == "label" and operand.number:
            return symbol(f"{point.label}_{position}_{labels.setdefault(operand.number, len(labels))}")
        if operand.base is None:
            return operand
        if operand.base == PREDICATE.base and not point.predicated:
            return symbol("")
        if operand.base.kind == "frame":
            return operand._replace(base=RSP) + frames[operand.base]
        return operand.lowered(point.lowered + lowered)

    return [inst._replace(operands=tuple(map(place, inst.operands))) for inst in insts]
