"""Assembles the replacement of an instruction, as `harden` would place it, and proves it from those bytes."""

from dataclasses import dataclass
from itertools import pairwise

import z3
from iced_x86 import Decoder, Instruction

from tests.postlink.reference import Reference
from vectbin.codegen.constants import pool
from vectbin.codegen.decode import decode, register_operand
from vectbin.codegen.inst import RSP, general, memory
from vectbin.codegen.regalloc import Allocator, Point
from vectbin.emit.assembler import assemble
from vectbin.emit.copy import Copy
from vectbin.ir import registers
from vectbin.ir.effects import memory_operand
from vectbin.ir.function import Block, Ending, Function
from vectbin.ir.instruction import MAX_LENGTH, Operation
from vectbin.options import Channels
from vectbin.passes.targets import TARGETS
from vectbin.postlink import doit
from vectbin.postlink.exposure import Exposure
from vectbin.postlink.linked import LinkedFunction
from vectbin.postlink.model import resized
from vectbin.postlink.replace import Replacer
from vectbin.postlink.rules.flags import CF, OF, PF, SF, ZF
from vectbin.postlink.trivial import unsafe_operands
from vectbin.postlink.watch import is_store

FLAGS = {"C": CF, "O": OF, "Z": ZF, "S": SF, "P": PF}


@dataclass(frozen=True)
class Case:
    text: str
    channels: Channels
    flags: str = "COZSP"
    """Those that are read afterwards."""
    free: int = registers.AVX512_ONLY
    """The locations that are dead afterwards, and before too unless the instruction reads them."""


@dataclass
class Built:
    case: Case
    original: Instruction
    replacement: list[Instruction]
    code: bytes


def _split(texts, constants):
    """Each text's instructions, all from one run of the assembler."""
    lines = [f"part{n}:\n{text}" for n, text in enumerate([*texts, ""])]
    assembled = assemble("\n".join([*lines, *pool(constants)]))
    edges = [assembled.labels[f"part{n}"] for n in range(len(lines))]
    return assembled.code, [list(Decoder(64, assembled.code[a:b], ip=a)) for a, b in pairwise(edges)]


def build(cases, tamper=lambda text: text):
    code, originals = _split([case.text for case in cases], {})
    copy = Copy(0)
    operations = [Operation(x.ip, code[x.ip : x.ip + MAX_LENGTH]) for (x,) in originals]
    texts = [tamper(_replacement(case, operation, copy)) for case, operation in zip(cases, operations, strict=True)]
    code, replacements = _split(texts, copy.constants)
    return {c: Built(c, x, new, code) for c, (x,), new in zip(cases, originals, replacements, strict=True)}


def _replacement(case, operation, copy):
    wanted = sum(FLAGS[name] for name in case.flags)
    after = registers.EVERYTHING & ~registers.FLAGS & ~case.free | registers.flag_locations(wanted)
    touched = operation.access.reads | operation.access.writes
    live = {operation.end: after, operation.address: after & ~operation.access.writes | operation.access.reads}
    block = Block(operation.address, [operation], Ending.LOCAL)
    linked = LinkedFunction(Function(block.address, "", {block.address: block}), live, 0, sign_group=wanted & (SF | PF))
    exposure = Exposure(None, operation, dict.fromkeys(("left", "right")), dict.fromkeys(("doit", "silent-store")))
    Replacer(None, linked, case.channels, TARGETS["avx512"], hex).replace(block, 0, exposure)
    (pieces,) = Allocator(linked.free).expand([Point("", list(linked.instead.values()), touched=touched)])
    insts = [inst for piece in pieces for inst in piece.insts]
    copy.write(insts)
    return "\n".join(copy.lines[-len(insts) :])


def flaws(built):
    """What the solver finds wrong, for any input at all."""
    case, channels = built.case, built.case.channels

    def constants(operand):
        at = int(operand.symbol.removeprefix("rip+") or "0", 16)
        return built.code[at : at + operand.width // 8] if at else None

    old, new = Reference(constants), Reference(constants)
    old.exact_products = new.exact_products = case.text.startswith(("ro", "bswap", "movbe"))
    old.run(decode(built.original, hex))
    bad = {}
    for instruction in built.replacement:
        if channels.doit and not doit.is_listed(instruction, channels.doit) and str(instruction) != "stc":
            bad[f"{instruction} is not listed"] = z3.BoolVal(True)
        bad |= _run(new, instruction, built.code, channels)
    changed = {*old.registers, *new.registers}
    for location in (n for n in registers.GENERAL if f"r{n}" in changed and not case.free >> n & 1):
        bad[f"{general(location).text()} differs"] = old.read(general(location)) != new.read(general(location))
    for name in case.flags:
        if not built.original.rflags_undefined & FLAGS[name]:
            bad[f"flag {name} differs"] = old.flag(name) != new.flag(name)
    for base, offset in sorted({*old.memory, *new.memory}):
        if base != "r4" or offset >= (1 << 64) - registers.RED_ZONE:
            bad[f"memory differs at {base}+{offset}"] = old._byte((base, offset)) != new._byte((base, offset))
    anything = [z3.simplify(z3.Or(list(bad.values())))]
    if case.text.endswith(", cl") and channels.doit:  # one count at a time is much quicker
        rcx, upper = z3.BitVec("r1", 64), z3.BitVec("upper", 58)
        anything = [z3.substitute(anything[0], (rcx, z3.Concat(upper, z3.BitVecVal(n, 6)))) for n in range(64)]
    if not any(map(_is_possible, anything)):
        return []
    return [name for name, formula in bad.items() if _is_possible(formula)]


def _run(machine, instruction, code, channels):
    inst, bad = decode(instruction, hex), {}
    for unsafe in unsafe_operands(instruction) if channels.comp_simp else ():
        operand = register_operand(unsafe.register) if unsafe.register else inst.operands[memory_operand(instruction)]
        value = resized(machine.read(operand), unsafe.bits)
        name = f"{instruction} at {instruction.ip:#x} meets a trivial {operand.text()}"
        bad[name] = z3.Or([value == trivial for trivial in unsafe.values])
    if not (channels.silent_stores and is_store(Operation(instruction.ip, code[instruction.ip : instruction.next_ip]))):
        machine.run(inst)
        return bad
    before = machine.read(memory(RSP, -8) if inst.name == "push" else inst.operands[0])
    machine.run(inst)
    after = machine.read(memory(RSP) if inst.name == "push" else inst.operands[0])
    return bad | {f"{instruction} at {instruction.ip:#x} is silent": before == after}


def _is_possible(formula):
    formula = z3.simplify(formula)
    if z3.is_false(formula):
        return False
    solver = z3.SimpleSolver()
    solver.set("rlimit", 10_000_000)
    solver.add(formula, z3.Not(z3.And(z3.Bool("ZF"), z3.Bool("SF"))))  # no instruction leaves both set
    return solver.check() != z3.unsat
