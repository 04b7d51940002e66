"""Compute the public part of a table's address."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from vectbin.analysis.bounds.address_split import Splitter
from vectbin.analysis.bounds.extents import Reach
from vectbin.analysis.bounds.terms import BlockTerms, Term
from vectbin.codegen import locations
from vectbin.codegen.locations import TermLocation
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.stub import Assignment, Bank, Stub, Virtual, old_address
from vectbin.ir import registers

_MAX_DISPLACEMENT = 1 << 30


@dataclass(frozen=True)
class _Addend:
    factor: int
    size: int
    signed: bool
    source: TermLocation | Virtual

    def fetch(self, assigned: Assignment, into: Virtual) -> list[str]:
        whole = assigned.name(into)
        if isinstance(self.source, Virtual):
            lines, operand = [f"vmovq {whole}, xmm{assigned[self.source]}"], assigned.name(into, 8 * self.size)
        else:
            lines, operand = [], self.source.operand(assigned, self.size)
        if self.size == 8:
            return lines or [f"mov {whole}, {operand}"]
        if self.signed:
            return [*lines, f"{'movsxd' if self.size == 4 else 'movsx'} {whole}, {operand}"]
        return [*lines, f"{'mov' if self.size == 4 else 'movzx'} {assigned.name(into, 32)}, {operand}"]


@dataclass
class Base:
    constant: int
    in_file: bool
    addends: list[_Addend] = field(default_factory=list)
    anchor: int | None = None
    """A register to add as it is."""
    captures: dict[int, list[Stub]] = field(default_factory=dict)
    """Stubs that save a public term before the program folds a secret into it, by position."""

    @property
    def reads(self) -> int:
        held = (addend.source.location for addend in self.addends if isinstance(addend.source, TermLocation))
        return registers.bits(location for location in (*held, self.anchor) if location is not None)

    @property
    def saved(self) -> tuple[Virtual, ...]:
        return tuple(addend.source for addend in self.addends if isinstance(addend.source, Virtual))

    @property
    def is_direct(self) -> bool:
        """Whether it can be written as a memory operand."""
        return not self.addends and (self.anchor is None) == self.in_file and abs(self.constant) < _MAX_DISPLACEMENT

    def operand(self, assigned: Assignment) -> str:
        return f"rip+{old_address(self.constant)}" if self.anchor is None else assigned.at(self.anchor, self.constant)

    def compute(self, assigned: Assignment, into: Virtual, spare: Virtual) -> list[str]:
        """Only `lea` and moves, so that the flags survive."""
        total, part = assigned.name(into), assigned.name(spare)
        if self.is_direct:
            return [f"lea {total}, [{self.operand(assigned)}]"]
        lines = [f"movabs {total}, {self.constant}"]
        if self.in_file:
            lines += [f"lea {part}, [rip+{old_address(0)}]", f"lea {total}, [{total}+{part}]"]
        if self.anchor is not None:
            lines += [f"lea {part}, [{assigned.at(self.anchor, 0)}]", f"lea {total}, [{total}+{part}]"]
        for addend in self.addends:
            lines += addend.fetch(assigned, spare)
            for bit in range(addend.factor.bit_length()):
                lines += [f"lea {part}, [{part}+{part}]"] * bool(bit)
                lines += [f"lea {total}, [{total}+{part}]"] * (addend.factor >> bit & 1)
        return lines


Keeper = Callable[[Callable[[Assignment], str], int, int], tuple[Stub, TermLocation | Virtual]]
"""Given an operand, its size and the position of its instruction: the stub that saves it there, and where."""


def locate(
    terms: BlockTerms,
    splitter: Splitter,
    reach: Reach,
    position: int,
    live: list[int],
    fixed: bool,
    keep: Keeper | None = None,
) -> Base:
    """How a stub at `position` gets a table's start. `fixed` says that the file's addresses are plain numbers."""
    start = reach.start
    constant = (start.constant + (1 << 63)) % (1 << 64) - (1 << 63)
    base = Base(constant, bool(start.in_file) or (fixed and not start.terms and reach.near is None and constant >= 0))
    if reach.near is not None:
        near = terms.register_near(reach.near, position, live[position])
        if near is not None:
            base.anchor, base.constant = near[0], constant - near[1]
        elif reach.kept is not None:
            base.addends.append(_Addend(1, 8, False, TermLocation(registers.RSP, reach.kept[0])))
            base.constant = constant - reach.kept[1]
        else:
            raise Refusal(Reason.BASE_LOST)
    for term, factor in start.terms.items():
        place = term.value.place
        holder = locations.find(terms, term, position, live[position])
        near = terms.register_near(place[0], position, live[position]) if place and term.width == 64 else None
        if factor == 1 and base.anchor is None and place and near:
            base.anchor, base.constant = near[0], base.constant + place[1] - near[1]
        elif factor == 1 and base.anchor is None and term.width == 64 and holder and not holder.in_memory:
            base.anchor = holder.location
        elif term.width not in (8, 16, 32, 64):
            raise Refusal(Reason.BASE_UNKNOWN)
        else:
            source = holder or _capture(terms, term, position, live, base, keep)
            base.addends.append(_Addend(factor, term.width // 8, splitter.range_of(term).low < 0, source))
    return base


def _capture(
    terms: BlockTerms, term: Term, position: int, live: list[int], base: Base, keep: Keeper | None
) -> TermLocation | Virtual:
    """Save a term at the last moment before `position` at which the program has it: by `keep`, or in a vector."""
    saved, size = Virtual(Bank.VECTOR), term.width // 8
    for earlier in reversed(range(position)):
        holder = locations.find(terms, term, earlier, live[earlier])
        operation = terms.block.operations[earlier]
        if holder is None and (term.loaded_by != earlier or terms.addresses[earlier].secret):
            continue
        if holder is None:
            locations.check_plain_address(operation)
        entered = size if holder is None or holder.in_memory else 8

        def word(assigned: Assignment) -> str:
            if holder:  # noqa: B023
                return holder.operand(assigned, entered)  # noqa: B023
            return locations.memory_operand(operation, assigned, entered)  # noqa: B023

        def render(assigned: Assignment) -> list[str]:
            return [f'enter_word {assigned[saved]}, 0, {entered}, "{word(assigned)}"']  # noqa: B023

        stub, kept = keep(word, entered, earlier) if keep else (Stub(render, (saved,), 0, 0), saved)
        reads = operation.access.reads | (holder.reads if holder else 0)
        base.captures.setdefault(earlier, []).append(replace(stub, reserved=reads))
        return kept
    raise Refusal(Reason.BASE_UNKNOWN)
