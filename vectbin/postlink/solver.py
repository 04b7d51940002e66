"""Ask the SMT solver whether the instructions before a site in its block rule out the leak."""

from collections.abc import Sequence
from functools import cache
from typing import Literal, NamedTuple

from vectbin.codegen.decode import decode, register_operand
from vectbin.codegen.inst import RSP, Inst, Operand, memory
from vectbin.elf.image import Image
from vectbin.ir.effects import memory_operand
from vectbin.ir.instruction import Operation
from vectbin.postlink.trivial import TrivialOperand, unsafe_operands

EFFORT = 2_000_000
"""The solver's own count of steps, for one question. Unlike a time, it gives the same answer in every run."""
_IMPLICIT = ("mul", "imul", "mulx")
"""These use `rax` or `rdx` without naming them."""

SolverVerdict = Literal["safe", "unsafe", "unknown"]


class SolverQuestion(NamedTuple):
    """Straight-line code, with its registers and addresses renamed so that equal questions are asked once."""

    insts: tuple[Inst, ...]
    """The last one is the site."""
    operands: tuple[tuple[Operand, TrivialOperand], ...]
    """Those that must not be trivial; or none, if the site is a store that must not be silent."""


def about_store(image: Image, before: Sequence[Operation], site: Operation, depth: int) -> SolverQuestion | None:
    """None if the solver has no model of the store."""
    inst = _inst(image, site)
    insts = _slice(image, before, site.access.reads, True, depth, inst)
    return _renamed([*insts, inst], []) if _is_modelled(inst) else None


def about_operands(
    image: Image, before: Sequence[Operation], site: Operation, depth: int, sides: tuple[bool, bool]
) -> SolverQuestion | None:
    inst, position = _inst(image, site), memory_operand(site.instruction)
    unsafe = [case for case in unsafe_operands(site.instruction) if sides[case.side]]
    operands = [register_operand(case.register) if case.register else inst.operands[position or 0] for case in unsafe]
    if inst.broadcast or any(operand.kind == "other" for operand in operands):
        return None
    loads = any(operand.kind == "memory" for operand in operands)
    insts = _slice(image, before, site.access.reads, loads, depth, Inst(""))
    return _renamed([*insts, Inst("", tuple(operands))], [case._replace(register=0) for case in unsafe])


@cache
def answer(question: SolverQuestion) -> SolverVerdict:
    import z3

    from vectbin.postlink.model import SymbolicMachine, lanes, resized

    machine = SymbolicMachine(_constant)
    *insts, site = question.insts
    for inst in insts:
        machine.run(inst)
    if question.operands:
        parts = ((machine.read(operand), case) for operand, case in question.operands)
        met = ((resized(lane, case.bits), case) for value, case in parts for lane in lanes(value, case.lane))
        leak = z3.Or([lane == value for lane, case in met for value in case.values])
    else:
        target = memory(RSP, -8) if site.name == "push" else site.operands[0]
        old = machine.read(target)
        machine.run(site)
        new = machine.read(memory(RSP) if site.name == "push" else target)
        # A mask may leave just one byte to be written.
        leak = z3.Or([a == b for a, b in zip(lanes(old, 8), lanes(new, 8), strict=True)]) if site.mask else old == new
    solver = z3.SimpleSolver()
    solver.set("rlimit", EFFORT)
    solver.add(leak)
    result = solver.check()
    return "safe" if result == z3.unsat else "unsafe" if result == z3.sat else "unknown"


@cache
def _is_modelled(inst: Inst) -> bool:
    from vectbin.postlink.model import SymbolicMachine

    return SymbolicMachine(_constant).rule(inst) is not None


def _constant(operand: Operand) -> bytes | None:
    return bytes.fromhex(operand.symbol[1:]) if operand.symbol.startswith("=") else None


def _inst(image: Image, operation: Operation) -> Inst:
    """Read-only bytes of the file take the place of their address."""
    inst = decode(operation.instruction, hex)
    position = memory_operand(operation.instruction)
    if position is None or not operation.instruction.is_ip_rel_memory_operand or inst.name == "lea":
        return inst
    operand, start = inst.operands[position], operation.instruction.ip_rel_memory_address
    end = start + operand.width // 8
    if operand.segment or not image.is_read_only(start, end) or image.has_relocation(start, end):
        return inst
    constant = operand._replace(symbol="=" + image.read(start, end - start).hex())
    return inst._replace(operands=(*inst.operands[:position], constant, *inst.operands[position + 1 :]))


def _slice(image: Image, before: Sequence[Operation], needed: int, loads: bool, depth: int, site: Inst) -> list[Inst]:
    """The last `depth` instructions that the site depends on. Whatever comes before them may be anything."""
    insts: list[Inst] = []
    for operation in reversed(before):
        access = operation.access
        if not (access.writes & needed or (loads and any(use.writes for use in access.memory))):
            continue
        inst = _inst(image, operation)
        # The model ignores masks, which is right only among moves of the same lanes.
        if (
            len(insts) == depth
            or not _is_modelled(inst)
            or (inst.mask and (inst.name, inst.mask) != (site.name, site.mask))
        ):
            break
        insts.append(inst)
        needed = needed & ~access.writes | access.reads
        reads = any(use.reads for use in access.memory)
        loads |= reads and not any(map(_constant, inst.operands))
    return insts[::-1]


def _renamed(insts: list[Inst], cases: list[TrivialOperand]) -> SolverQuestion:
    fixed = (0, 1, 2, RSP.number) if any(inst.name in _IMPLICIT for inst in insts) else (RSP.number,)
    numbers: dict[tuple[bool, int], int] = {}
    symbols: dict[str, str] = {}
    places = [x for inst in insts for x in inst.operands if x.kind == "memory" and not _constant(x)]
    # Moving all addresses by one amount changes nothing, unless one of them is also a value or is implicit.
    is_movable = places and not any(inst.name in ("lea", "push", "pop") for inst in insts)
    shift = places[0].number if is_movable else 0

    def register(old: Operand) -> Operand:
        if old.kind != "vector" and old.number in fixed:
            return old
        return old._replace(number=numbers.setdefault((old.kind == "vector", old.number), 5 + len(numbers)))

    def operand(old: Operand) -> Operand:
        if old.kind == "memory" and not _constant(old):
            symbol = old.symbol and symbols.setdefault(old.symbol, f"global{len(symbols)}")
            old = old._replace(number=old.number - shift, symbol=symbol)
        return old.changed(register)

    renamed = tuple(inst._replace(operands=tuple(map(operand, inst.operands))) for inst in insts)
    return SolverQuestion(renamed, tuple(zip(renamed[-1].operands, cases, strict=False)))
