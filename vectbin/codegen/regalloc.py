"""Give stubs real registers, and keep the program's values in those that have to be borrowed.

Vector and mask scratch comes from the AVX-512 registers that neither the function nor its callers use, and general
scratch from those that are dead. Any other register is borrowed. A general or SSE register is then parked in a vector
register for one stub, or on the stack if the stub needs no AVX-512; a vector or mask register waits on the stack for
all the stubs of one instruction.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial, reduce
from operator import or_
from typing import NamedTuple

from vectbin.codegen.inst import (
    PREDICATE,
    RSP,
    SCOPE_BYTES,
    STUB_BYTES,
    Inst,
    Operand,
    general,
    inst,
    symbol,
)
from vectbin.codegen.linear_scan import Assignment, linear_scan, with_registers
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.stub import Stub
from vectbin.codegen.tags import Tag
from vectbin.ir import registers
from vectbin.ir.registers import RED_ZONE

_VECTOR_BYTES = 64
_GENERAL = (11, 10, 9, 8, 0, 1, 2, 6, 7, 3, 12, 13, 14, 15)
"""Caller-saved first, since a profiler that unwinds sees a wrong value in any other. It may need rsp and rbp."""
_WIDE = (
    *(Operand("vector", 512, number) for number in range(31, 0, -1)),
    *(Operand("mask", 64, number) for number in range(7, 0, -1)),
)
"""In the order of borrowing. To an instruction or a macro, register 0 of either kind means none."""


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


class _Allocated(NamedTuple):
    """One stub with real registers."""

    insts: list[Inst]
    saves: list[Inst]
    restores: list[Inst]
    stacked: int
    """The bytes that `saves` takes."""


def borrow_order(dead: int, reserved: int, allowed: int = 0) -> list[int]:
    """The general registers that can be scratch, with the dead ones first."""
    usable = [n for n in _GENERAL if not allowed or allowed >> n & 1]
    return [n for n in usable if dead >> n & 1] + [n for n in usable if not (dead | reserved) >> n & 1]


def wipe(address: Operand, size: int) -> list[Inst]:
    return [inst("mov", (address + at).at(64), 0) for at in range(0, size, 8)]


class Allocator:
    """For one function."""

    def __init__(self, free: int) -> None:
        self._free = [x for x in reversed(_WIDE) if not x.locations & ~free]
        self._dirty: set[Operand] = set()
        self._spare: list[Operand] = []
        """The free registers that no stub of the current block names itself."""

    def clearing(self) -> list[Inst]:
        """Wipe every register that a stub has used so far and not given back."""
        dirty = (x for x in self._free if x in self._dirty)
        return [inst("vpxord", *[x.xmm] * 3) if x.kind == "vector" else inst("kxorw", x, x, x) for x in dirty]

    def expand(self, points: Sequence[Point]) -> Iterator[list[Piece]]:
        """The code for each point of a block. Raises Refusal."""
        holds = reduce(or_, (stub.holds for point in points for stub in point.stubs), 0)
        self._dirty.update(x for x in self._free if x.locations & holds)
        self._spare = [x for x in self._free if not x.locations & holds]
        needs = [_vectors_of(point.stubs) for point in points]
        last = {number: position for position, numbers in enumerate(needs) for number in numbers}
        carried: Assignment = {}
        for position, point in enumerate(points):
            for number in (n for n in needs[position] if last[n] > position and n not in carried):
                spare = next((x for x in self._spare if x.kind == "vector" and x not in carried.values()), None)
                if spare is None:
                    raise Refusal(Reason.FEW_VECTORS)
                carried[number] = spare
            later = {number: register for number, register in carried.items() if last[number] > position}
            yield self._expand(point, carried, later)
            carried = later

    def _expand(self, point: Point, held: Assignment, later: Assignment) -> list[Piece]:
        reserved = reduce(or_, (stub.reserved for stub in point.stubs))
        wide = [*self._spare, *(x for x in _WIDE if x not in self._spare and not x.locations & reserved)]
        kept_at, stubs = max(stub.stack for stub in point.stubs), []
        used: dict[Operand, None] = {}
        for position, stub in enumerate(point.stubs):
            insts = [inst for inst in stub.insts if inst.predicated in (None, point.predicated)]
            leaving = {*later, *_vectors_of(point.stubs[position + 1 :])}
            assigned = linear_scan(insts, held, leaving, partial(_choices, stub, wide))
            held = {number: register for number, register in assigned.items() if number in leaving}
            stubs.append(_borrow(stub, insts, assigned, wide, used, STUB_BYTES + kept_at))
        self._dirty.update(register for register in used if register in self._spare)

        borrowed = [register for register in used if register not in self._spare]
        own = kept_at + max(stub.stacked for stub in stubs)
        own += -own % _VECTOR_BYTES
        lowered = own + _VECTOR_BYTES * len(borrowed)
        lowered += RED_ZONE * bool(lowered)
        saves, restores = [], []
        for slot, register in enumerate(borrowed):
            move, home = "kmovq" if register.kind == "mask" else "vmovdqu64", RSP + own + _VECTOR_BYTES * slot
            saves.append(inst(move, home, register))
            restores += [inst(move, register, home), *wipe(home, register.width // 8)]

        pieces = [Piece([inst("lea", RSP, RSP + -lowered)]), Piece(saves, lowered)] if lowered else []
        for position, (stub, code) in enumerate(zip(point.stubs, stubs, strict=True)):
            body = _placed([*code.saves, *code.insts], point, position, lowered)
            pieces.append(Piece(body, lowered, stub.tags))
            if back := _placed(code.restores, point, position, lowered):
                pieces.append(Piece(back, lowered, trailing=code is stubs[-1]))
        if lowered:
            pieces.append(Piece([*restores, inst("lea", RSP, RSP + lowered)], lowered, trailing=True))
        return pieces


def _vectors_of(stubs: Iterable[Stub]) -> dict[int, None]:
    named = (register for stub in stubs for inst in stub.insts for register in inst.registers())
    return dict.fromkeys(register.number for register in named if register.is_virtual and register.kind == "vector")


def _choices(stub: Stub, wide: Sequence[Operand], register: Operand) -> list[int]:
    if register.kind == "general":
        return borrow_order(stub.dead & ~stub.clobbers, stub.reserved | stub.clobbers, register.allowed)
    if not register.allowed:
        return [other.number for other in wide if other.kind == register.kind]
    bits = {n: registers.vector_bits(n) for n in reversed(list(registers.members(register.allowed)))}
    return [n for n in bits if not bits[n] & ~stub.dead] + [n for n in bits if not bits[n] & stub.reserved]


def _borrow(
    stub: Stub,
    insts: list[Inst],
    assigned: Assignment,
    wide: Sequence[Operand],
    used: dict[Operand, None],
    slots: Operand,
) -> _Allocated:
    """Add to `used` the `wide` registers that the stub takes, with those in which it parks the program's."""
    insts = with_registers(insts, assigned)
    whole = {x._replace(width=512 if x.kind == "vector" else 64, allowed=0): x.allowed for x in assigned.values()}
    whole |= dict.fromkeys(map(general, registers.members(stub.clobbers)), 0)
    narrow = [x for x, allowed in whole.items() if x.kind == "general" or allowed]
    used |= dict.fromkeys(x for x in whole if x not in narrow)
    named = (register for inst in insts for register in inst.registers())
    has_avx512 = any(x.locations & registers.AVX512_ONLY for x in named) or len(narrow) < len(whole)
    keepers = (x for x in wide if x.kind == "vector" and x not in whole)

    saves, restores, stacked = [], [], 0
    for register in (x for x in narrow if x.locations & ~stub.dead):
        if not has_avx512:
            slot, stacked = slots + stacked, stacked + 8
            saves.append(inst("mov", slot, register))
            restores += [inst("mov", register, slot), *wipe(slot, 8)]
            continue
        keeper = next(keepers)
        used[keeper] = None
        move, keeper = "vmovq", keeper.xmm
        if register.kind == "vector":
            # Writing all of a low register would slow the program's own SSE code, so that is done only if it must be.
            width = 128 if stub.dead >> registers.vector_parts(register.number)[2] & 1 else 512
            move, keeper, register = "vmovdqa64", keeper.at(width), register.at(width)
        saves.append(inst(move, keeper, register))
        restores.append(inst(move, register, keeper))
    return _Allocated(insts, saves, restores, stacked)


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
