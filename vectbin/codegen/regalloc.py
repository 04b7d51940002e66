"""Give stubs real registers. All saving and restoring of the program's registers happens here."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.stub import Assignment, Bank, Stub, Virtual
from vectbin.codegen.tags import Tag
from vectbin.ir import registers
from vectbin.ir.registers import RED_ZONE

_VECTOR_BYTES = 64
# Caller-saved first: while another is borrowed, a profiler that unwinds the stack sees a wrong value in it.
_BORROW_ORDER = (11, 10, 9, 8, 0, 1, 2, 6, 7, 3, 12, 13, 14, 15)


class Piece(NamedTuple):
    """Lines of assembly during which the stack pointer is `lowered` by a fixed amount."""

    lines: list[str]
    lowered: int = 0
    tags: frozenset[Tag] = frozenset()
    trailing: bool = False
    """It comes after the last stub of its site."""


class Site(NamedTuple):
    """The stubs at one instruction."""

    label: str
    stubs: Sequence[Stub]
    lowered: int = 0
    """How far the stack pointer is already below the program's. A `Piece` counts only what is added to this."""
    predicate: int | None = None
    """The predicate's offset from that stack pointer."""


@dataclass
class _Plan:
    """One stub's registers in the banks that the program itself uses."""

    stub: Stub
    numbers: dict[Virtual, int] = field(default_factory=dict)
    parked: dict[Virtual, Virtual] = field(default_factory=dict)
    """For each borrowed register, the vector register that keeps its value meanwhile."""
    stacked: list[Virtual] = field(default_factory=list)
    """A stub without vector registers keeps them on the stack instead, so that it runs on any CPU."""


class Scratch:
    """For one function."""

    def __init__(self, free: int) -> None:
        self._free = {
            Bank.VECTOR: [number for number in range(16, 32) if free >> registers.vector_parts(number)[0] & 1],
            Bank.MASK: [number for number in range(1, 8) if free >> registers.mask_register(number) & 1],
        }
        self._dirty: dict[Bank, set[int]] = {Bank.VECTOR: set(), Bank.MASK: set()}
        self._held: dict[Bank, set[int]] = {}
        """The registers that stubs of the current block name themselves."""

    def clearing(self) -> list[str]:
        """Wipe every register that a stub has used so far and not given back."""
        vectors = (f"vpxord xmm{n}, xmm{n}, xmm{n}" for n in sorted(self._dirty[Bank.VECTOR]))
        return [*vectors, *(f"kxorw k{n}, k{n}, k{n}" for n in sorted(self._dirty[Bank.MASK]))]

    def expand(self, sites: Sequence[Site]) -> Iterator[list[Piece]]:
        """The code for each site of a block."""
        last_use = {virtual: n for n, site in enumerate(sites) for stub in site.stubs for virtual in stub.needs}
        carried = {virtual: virtual.fixed for virtual in last_use if virtual.fixed is not None}
        self._hold(stub for site in sites for stub in site.stubs)
        for n, site in enumerate(sites):
            for virtual in (virtual for stub in site.stubs for virtual in stub.needs):
                if last_use[virtual] > n and virtual not in carried:
                    available = [number for number in self._spare(Bank.VECTOR) if number not in carried.values()]
                    if not available:
                        raise Refusal(Reason.FEW_VECTORS)
                    carried[virtual] = available[0]
                    self._dirty[Bank.VECTOR].add(available[0])
            yield self._site(site, carried)
            carried = {virtual: number for virtual, number in carried.items() if last_use[virtual] > n}

    def _hold(self, stubs: Iterable[Stub]) -> None:
        holds = 0
        for stub in stubs:
            holds |= stub.holds
        self._held = {
            Bank.VECTOR: {number for number in range(16, 32) if holds & _vector_bits(number)} if holds else set(),
            Bank.MASK: {number for number in range(1, 8) if holds >> registers.mask_register(number) & 1},
        }
        for bank, numbers in self._held.items():
            self._dirty[bank] |= numbers

    def _spare(self, bank: Bank) -> list[int]:
        return [number for number in self._free[bank] if number not in self._held[bank]]

    def _site(self, site: Site, carried: dict[Virtual, int]) -> list[Piece]:
        label, stubs = site.label, site.stubs
        plans = [_plan(stub) for stub in stubs]
        numbers, borrowed = self._assign_wide(plans, carried)
        kept_at = max(stub.stack for stub in stubs)
        own = kept_at + 8 * max(len(plan.stacked) for plan in plans)
        own += -own % _VECTOR_BYTES
        lowered = own + _VECTOR_BYTES * len(borrowed)
        lowered += RED_ZONE * bool(lowered)
        saves, restores = [], []
        for slot, (bank, number) in enumerate(borrowed):
            move, name = ("kmovq", f"k{number}") if bank is Bank.MASK else ("vmovdqu64", f"zmm{number}")
            saves.append(f"{move} [rsp+{own + _VECTOR_BYTES * slot}], {name}")
            restores.append(f"{move} {name}, [rsp+{own + _VECTOR_BYTES * slot}]")
            words = range(0, 8 if bank is Bank.MASK else _VECTOR_BYTES, 8)
            restores += [f"mov qword ptr [rsp+{own + _VECTOR_BYTES * slot + at}], 0" for at in words]

        pieces = [Piece([f"lea rsp, [rsp-{lowered}]"]), Piece(saves, lowered)] if lowered else []
        for n, plan in enumerate(plans):
            predicate = None if site.predicate is None else f"rsp+{site.predicate + lowered}"
            assigned = Assignment(numbers | plan.numbers, site.lowered + lowered, f"{label}_{n}", predicate, lowered)
            parking = [_parking(plan, virtual, assigned) for virtual in plan.parked]
            parking += [_stacking(assigned.name(v), kept_at + 8 * slot) for slot, v in enumerate(plan.stacked)]
            pieces.append(Piece([*(park for park, _ in parking), *plan.stub.render(assigned)], lowered, plan.stub.tags))
            if parking:
                pieces.append(Piece([back for _, back in parking], lowered, trailing=plan is plans[-1]))
        return [*pieces, Piece([*restores, f"lea rsp, [rsp+{lowered}]"], lowered, trailing=True)] if lowered else pieces

    def _assign_wide(
        self, plans: list[_Plan], carried: dict[Virtual, int]
    ) -> tuple[dict[Virtual, int], list[tuple[Bank, int]]]:
        """Vector and mask registers for one site, and those among them that the program is using."""
        reserved, taken = 0, set()
        for plan in plans:
            reserved |= plan.stub.reserved
            taken |= {number for virtual, number in plan.numbers.items() if virtual.bank is Bank.SSE}
        # Register 0 of either bank means "none" to an instruction or a macro.
        busy = {
            Bank.VECTOR: [n for n in range(31, 0, -1) if not reserved & _vector_bits(n) and n not in taken],
            Bank.MASK: [n for n in range(7, 0, -1) if not reserved >> registers.mask_register(n) & 1],
        }
        numbers, borrowed = dict(carried), []
        wanted = [[*plan.stub.needs, *plan.parked.values()] for plan in plans]
        for position, needs in enumerate(wanted):
            later = {virtual for needs in wanted[position:] for virtual in needs} | carried.keys()
            for virtual in needs:
                bank = virtual.bank
                if virtual in numbers or bank not in self._free:
                    continue
                in_use = {number for other, number in numbers.items() if other.bank is bank and other in later}
                numbers[virtual] = number = next(n for n in (*self._spare(bank), *busy[bank]) if n not in in_use)
                if number in self._spare(bank):
                    self._dirty[bank].add(number)
                elif (bank, number) not in borrowed:
                    borrowed.append((bank, number))
        return numbers, borrowed


def _vector_bits(number: int) -> int:
    return registers.bits(registers.vector_parts(number))


def _plan(stub: Stub) -> _Plan:
    plan = _Plan(stub)
    for virtual in sorted(stub.needs, key=lambda virtual: virtual.allowed.bit_count()):
        if virtual.bank is Bank.GENERAL:
            choices = {n: 1 << n for n in _BORROW_ORDER if virtual.allowed >> n & 1}
        elif virtual.bank is Bank.SSE:
            choices = {n: _vector_bits(n) for n in range(15, -1, -1)}
        else:
            continue
        used = {number for other, number in plan.numbers.items() if other.bank is virtual.bank}
        choices = {number: bits for number, bits in choices.items() if number not in used}
        dead = _first(number for number, bits in choices.items() if not bits & ~stub.dead)
        spare = _first(number for number, bits in choices.items() if not bits & stub.reserved)
        number = _first(
            n for n in (dead, spare, *(choices if virtual.allowed.bit_count() == 1 else ())) if n is not None
        )
        if number is None:
            raise Refusal(Reason.NO_REGISTER)
        plan.numbers[virtual] = number
        if dead is None and all(other.bank is Bank.GENERAL for other in stub.needs):
            plan.stacked.append(virtual)
        elif dead is None:
            plan.parked[virtual] = Virtual(Bank.VECTOR)
    return plan


def _first(numbers: Iterable[int]) -> int | None:
    return next(iter(numbers), None)


def _stacking(name: str, offset: int) -> tuple[str, str]:
    return f"mov [rsp+{offset}], {name}", f"mov {name}, [rsp+{offset}]; mov qword ptr [rsp+{offset}], 0"


def _parking(plan: _Plan, virtual: Virtual, assigned: Assignment) -> tuple[str, str]:
    keeper, number = assigned[plan.parked[virtual]], assigned[virtual]
    if virtual.bank is Bank.GENERAL:
        return f"vmovq xmm{keeper}, {assigned.name(virtual)}", f"vmovq {assigned.name(virtual)}, xmm{keeper}"
    # Writing all of a low register would slow the program's own SSE code, so that is done only if it must be.
    kind = "xmm" if plan.stub.dead >> registers.vector_parts(number)[2] & 1 else "zmm"
    return f"vmovdqa64 {kind}{keeper}, {kind}{number}", f"vmovdqa64 {kind}{number}, {kind}{keeper}"
