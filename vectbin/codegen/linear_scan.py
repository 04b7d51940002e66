"""Assign registers: each virtual one takes the first of its choices that nothing holds while it is live."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from itertools import chain

from vectbin.codegen.inst import Inst, Operand
from vectbin.codegen.reasons import Reason, Refusal

Assignment = dict[int, Operand]
"""The real register for each virtual one's number."""


def linear_scan(
    insts: Sequence[Inst],
    entering: Mapping[int, Operand],
    leaving: Container[int],
    choices: Callable[[Operand], Iterable[int]],
) -> Assignment:
    """`entering` has the registers that hold values already, and `leaving` those needed later. Raises Refusal."""
    named = [[register for register in inst.registers() if register.is_virtual] for inst in insts]
    last = _last_uses(insts, named, entering)
    assigned, held = dict(entering), dict(entering)
    for position, inst in enumerate(insts):
        for register in named[position]:
            if register.number in assigned:
                continue
            until = position + (inst.defines and register is inst.operands[0])
            held = {n: real for n, real in held.items() if last.get(n, -1) >= until or n in leaving}
            busy = {real.number for real in held.values() if real.kind == register.kind}
            source = assigned.get(inst.operands[1].number) if _is_copy(inst) else None
            options = chain([source.number] if source else (), choices(register))
            number = next((number for number in options if number not in busy), None)
            if number is None:
                no_vector = Reason.NO_VECTOR if register.allowed else Reason.FEW_VECTORS
                raise Refusal(Reason.NO_REGISTER if register.kind == "general" else no_vector)
            assigned[register.number] = held[register.number] = register._replace(number=number)
    return assigned


def with_registers(insts: Iterable[Inst], assigned: Assignment) -> list[Inst]:
    """Without the copies that have become idle."""

    def real(register: Operand) -> Operand:
        return register._replace(number=assigned[register.number].number) if register.is_virtual else register

    changed = (inst.changed(real) for inst in insts)
    return [inst for inst in changed if not (_is_copy(inst) and inst.operands[0] == inst.operands[1])]


def _is_copy(inst: Inst) -> bool:
    return inst.defines and inst.name == "vmovdqa32" and inst.operands[1].is_register


def _last_uses(insts: Sequence[Inst], named: Sequence[Sequence[Operand]], entering: Container[int]) -> dict[int, int]:
    """What a loop uses but did not make lasts until its jump back."""
    first: dict[int, int] = {}
    last: dict[int, int] = {}
    heads: dict[Operand, int] = {}
    for position, inst in enumerate(insts):
        for register in named[position]:
            first.setdefault(register.number, -1 if register.number in entering else position)
            last[register.number] = position
        if inst.name == ":":
            heads[inst.operands[0]] = position
        elif heads:
            for head in (heads[operand] for operand in inst.operands if operand in heads):
                last |= {number: position for number in last if first[number] < head < last[number]}
    return last
