"""Semantics that do not come from VEX: control transfers, vector moves, and "all it reads reaches all it writes"."""

import re
from dataclasses import replace

from iced_x86 import FlowControl, Instruction, Mnemonic, OpKind, Register, RegisterExt

from vectbin.ir import registers
from vectbin.ir.effects import Access, memory_operand, operand_address
from vectbin.ir.registers import Field
from vectbin.ir.semantics import Expr, Load, Semantics, Store, Write, binary, constant, register, resize


def _mnemonics(*prefixes: str) -> frozenset[int]:
    return frozenset(code for name, code in vars(Mnemonic).items() if name.removeprefix("V").startswith(prefixes))


KEEP_UPPER_HALF = (Mnemonic.BSF, Mnemonic.BSR, Mnemonic.CMPXCHG)
"""A 32-bit destination that these leave alone keeps its upper half too, which VEX clears."""
_WHOLE_MOVES = _mnemonics("MOVAP", "MOVUP", "MOVDQA", "MOVDQU", "LDDQU")
_SCALAR_MOVES = {Mnemonic.MOVQ: 64, Mnemonic.VMOVQ: 64, Mnemonic.MOVD: 32, Mnemonic.VMOVD: 32}
_PAIRINGS = _mnemonics("PUNPCKLQDQ", "MOVLHPS", "UNPCKLPD")
_SHUFFLES = _mnemonics(
    *("MOV", "PINSRQ", "PEXTRQ", "PUNPCKHQDQ", "PSHUFD", "SHUFPD", "PADDQ", "PALIGNR", "PBROADCASTQ"),
    *("INSERT", "EXTRACT", "PERMQ", "XCHG", "CMPXCHG", "XADD"),
)
_DIVISIONS = _mnemonics("DIV", "IDIV", "FDIV", "FIDIV", "FPREM")
_FLOATING = re.compile(
    r"V?(ADD|SUB|ADDSUB|HADD|HSUB|MUL|DIV|SQRT|MIN|MAX|CMP|U?COMI|ROUND|DP|RNDSCALE|SCALEF|GETEXP|GETMANT|RANGE|REDUCE)"
    r"[SP][SDH]|V?CVT.*|V?F.*|V?LDMXCSR|XRSTOR.*"
)
_RAISING = frozenset(code for name, code in vars(Mnemonic).items() if _FLOATING.fullmatch(name))
_READING_STATUS = _mnemonics("STMXCSR", "FNSTSW", "FSTSW", "FNSTENV", "FSTENV", "FNSAVE", "FSAVE")
_VECTOR_MASKED = _mnemonics("MASKMOV", "PMASKMOV", "GATHER", "PGATHER")


def transfer(instruction: Instruction, access: Access) -> Semantics:
    """A jump, call or return. What a call does to the stack is left to whoever follows it."""
    if instruction.flow_control == FlowControl.CONDITIONAL_BRANCH:
        flags = tuple(register(Field(flag)) for flag in registers.members(access.flags_read))
        if instruction.is_jcc_short_or_near:
            return Semantics(control=Expr("condition", 1, flags, instruction.condition_code - 1))
        count = register(Field(registers.RCX))
        counted = (Write(Field(registers.RCX), Expr("mix", 64, (count,))),) if access.results else ()
        return Semantics(writes=counted, control=Expr("mix", 1, (count, *flags)))
    if instruction.flow_control not in (FlowControl.INDIRECT_BRANCH, FlowControl.INDIRECT_CALL):
        return Semantics()
    if instruction.op0_kind == OpKind.REGISTER:
        return Semantics(control=register(registers.fields(instruction.op0_register)[0]))
    return Semantics(loads=(Load(operand_address(instruction), 8),), control=Expr("load", 64))


def generic(instruction: Instruction, access: Access) -> Semantics:
    if not instruction.has_op_mask and (move := _vector_move(instruction, access)):
        return move
    shuffles = instruction.mnemonic in _SHUFFLES
    loads: list[Load] = []
    for use in access.memory:
        if use.reads:
            loads += _words(use.address, use.size) if shuffles and use.certain else [Load(use.address, use.size)]
    moves_stack = instruction.is_stack_instruction and instruction.stack_pointer_increment
    inputs: tuple[Expr, ...] = (
        *(register(field) for field in access.operands if not (moves_stack and field.location == registers.RSP)),
        *(register(Field(flag)) for flag in registers.members(access.flags_read)),
        *(Expr("load", 8 * min(load.size, 8), value=number) for number, load in enumerate(loads)),
    )

    if instruction.mnemonic == Mnemonic.CPUID:
        inputs = ()  # most leaves ignore `ecx`, so callers leave anything in it
    elif instruction.mnemonic in _READING_STATUS:
        inputs += (register(Field(registers.FP_STATUS)),)

    word = Expr("shuffle" if shuffles else "mix", 64, inputs)

    def result(width: int) -> Expr:
        return word if width == 64 else Expr("mix", width, inputs)

    writes = [Write(field, result(field.width)) for field in access.results]
    writes = _narrowed(instruction, writes, inputs)
    if moves_stack:
        moved = binary("add", register(Field(registers.RSP)), constant(instruction.stack_pointer_increment))
        writes = [write for write in writes if write.field.location != registers.RSP]
        writes.append(Write(Field(registers.RSP), moved))
    masked = instruction.has_op_mask or instruction.mnemonic in _VECTOR_MASKED
    stores = [
        Store(part.address, part.size, result(8 * min(part.size, 8)), use.certain and not masked)
        for use in access.memory
        if use.writes
        for part in (_words(use.address, use.size) if use.certain else [Load(use.address, use.size)])
    ]
    return Semantics(
        loads=tuple(loads),
        stores=tuple(stores),
        writes=tuple(writes),
        flags=tuple(registers.members(access.flags_written)),
        inputs=inputs,
        mask=_mask(instruction) if masked and access.memory else None,
        divides=instruction.mnemonic in _DIVISIONS,
        raises=instruction.mnemonic in _RAISING,
    )


def _narrowed(instruction: Instruction, writes: list[Write], inputs: tuple[Expr, ...]) -> list[Write]:
    """iced reports a write to `eax` or, with VEX, to `xmm0` as one to the whole register. The rest is zero."""
    first = instruction.op0_register if instruction.op_count and instruction.op0_kind == OpKind.REGISTER else 0
    if RegisterExt.is_xmm(first):
        upper = Field(registers.vector_parts(RegisterExt.number(first))[2])
        return [Write(upper, constant(0)) if write.field == upper else write for write in writes]
    if not RegisterExt.is_gpr32(first) and instruction.mnemonic not in _EXTRACTED_BITS:
        return writes
    whole = Field(registers.fields(first)[0].location) if first else None
    wide = {arg.value for arg in inputs if arg.op == "register" and arg.width > 32}
    if instruction.mnemonic in KEEP_UPPER_HALF or (whole is not None and whole.location in wide):
        return writes  # it may keep its old value
    narrow = resize(Expr("mix", _EXTRACTED_BITS.get(instruction.mnemonic, 32), inputs), 64)
    return [Write(write.field, narrow) if write.field == whole else write for write in writes]


_EXTRACTED_BITS = dict.fromkeys(_mnemonics("PEXTRB"), 8) | dict.fromkeys(_mnemonics("PEXTRW"), 16)


def _mask(instruction: Instruction) -> Expr:
    if instruction.has_op_mask:
        return register(registers.fields(instruction.op_mask)[0])
    position = 2 if instruction.is_vsib or instruction.mnemonic in _mnemonics("MASKMOVDQU", "MASKMOVQ") else 1
    return Expr("mix", 64, tuple(map(register, registers.fields(instruction.op_register(position)))))


def _words(address: Expr, size: int) -> list[Load]:
    return [Load(binary("add", address, constant(at)), min(8, size - at)) for at in range(0, size, 8)]


def _vector_move(instruction: Instruction, access: Access) -> Semantics | None:
    """Compilers copy structures and park registers through xmm registers, so those moves keep their values."""
    mnemonic = instruction.mnemonic
    if mnemonic not in _WHOLE_MOVES and mnemonic not in _SCALAR_MOVES and mnemonic not in _PAIRINGS:
        cleared = not access.operands and not access.memory and mnemonic in _ZEROING
        return Semantics(writes=tuple(Write(field, constant(0)) for field in access.results)) if cleared else None
    names = [instruction.op_register(n) for n in range(instruction.op_count)]
    if any(name and not RegisterExt.is_xmm(name) and not RegisterExt.is_gpr(name) for name in names):
        return None
    position = memory_operand(instruction)
    words = _words(access.memory[0].address, access.memory[0].size) if position is not None else []

    def halves(operand: int) -> list[Expr]:
        if operand == position:
            return [Expr("load", 8 * word.size, value=number) for number, word in enumerate(words)]
        return list(map(register, registers.fields(names[operand])))

    source = halves(len(names) - 1)
    if mnemonic in _SCALAR_MOVES:
        source = [resize(source[0], _SCALAR_MOVES[mnemonic])]
    elif mnemonic in _PAIRINGS:
        source = [halves(len(names) - 2)[0], source[0]]
    if position == 0:
        return Semantics(stores=tuple(Store(*word, data) for word, data in zip(words, source, strict=True)))
    padded = [resize(data, 64) for data in source] + [constant(0)] * 2
    written = Semantics(writes=tuple(map(Write, access.results, padded)))
    return replace(written, loads=tuple(words)) if names[0] != Register.NONE else None


_ZEROING = _mnemonics("PXOR", "XORP", "ZEROUPPER", "ZEROALL", "KXOR")
