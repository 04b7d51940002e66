"""DWARF call frame instructions, to and from rows of unwind states."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum

from vectbin.elf.unwind.encoding import Cursor, Pointer, corrupt, sleb, uleb
from vectbin.elf.unwind.row import ENTRY_STATE, RSP, RegisterRule, UnwindState

Row = tuple[int, UnwindState]


class _Op(IntEnum):
    NOP = 0x00
    ADVANCE1 = 0x02
    ADVANCE2 = 0x03
    ADVANCE4 = 0x04
    OFFSET_EXTENDED = 0x05
    RESTORE_EXTENDED = 0x06
    UNDEFINED = 0x07
    SAME_VALUE = 0x08
    REGISTER = 0x09
    REMEMBER_STATE = 0x0A
    RESTORE_STATE = 0x0B
    DEF_CFA = 0x0C
    DEF_CFA_REGISTER = 0x0D
    DEF_CFA_OFFSET = 0x0E
    DEF_CFA_EXPRESSION = 0x0F
    EXPRESSION = 0x10
    OFFSET_SF = 0x11
    DEF_CFA_SF = 0x12
    DEF_CFA_OFFSET_SF = 0x13
    VAL_OFFSET = 0x14
    VAL_OFFSET_SF = 0x15
    VAL_EXPRESSION = 0x16
    ARGS_SIZE = 0x2E
    NEGATIVE_OFFSET = 0x2F
    # These three hold an operand in their low six bits.
    ADVANCE = 0x40
    OFFSET = 0x80
    RESTORE = 0xC0


@dataclass(frozen=True)
class Common:
    """A CIE: what a group of frames shares."""

    code_factor: int
    data_factor: int
    return_register: int
    has_augmentation: bool
    address_encoding: int
    lsda_encoding: int
    personality: Pointer | None
    is_signal_frame: bool
    instructions: bytes


def decode(common: Common, instructions: bytes, start: int) -> list[Row]:
    machine = _Machine(common, start)
    machine.run(common.instructions)
    machine.initial = dict(machine.rules)
    machine.run(instructions)
    machine.advance(1)
    return machine.rows


class _Machine:
    def __init__(self, common: Common, start: int) -> None:
        self.common = common
        self.address = start
        self.rows: list[Row] = []
        self.register, self.offset, self.expression = RSP, 0, b""
        self.args_size = 0
        self.rules: dict[int, RegisterRule] = {}
        self.initial: dict[int, RegisterRule] = {}
        self.stack: list[tuple[int, int, bytes, dict[int, RegisterRule]]] = []

    def advance(self, distance: int) -> None:
        register, offset = (0, 0) if self.expression else (self.register, self.offset)
        rules = tuple(self.rules[number] for number in sorted(self.rules))
        self.rows.append((self.address, UnwindState(register, offset, self.expression, rules, self.args_size)))
        self.address += distance * self.common.code_factor

    def run(self, instructions: bytes) -> None:
        cursor, factor = Cursor(instructions), self.common.data_factor
        while not cursor.done:
            byte = cursor.byte()
            match byte & 0xC0 or byte:
                case _Op.ADVANCE:
                    self.advance(byte & 0x3F)
                case _Op.DEF_CFA_OFFSET:
                    self.offset = cursor.uleb()
                case _Op.OFFSET:
                    self._set(RegisterRule(byte & 0x3F, "offset", cursor.uleb() * factor))
                case _Op.NOP:
                    pass
                case _Op.ADVANCE1 | _Op.ADVANCE2 | _Op.ADVANCE4:
                    self.advance(cursor.integer(1 << byte - _Op.ADVANCE1))
                case _Op.RESTORE:
                    self._restore(byte & 0x3F)
                case _Op.RESTORE_EXTENDED:
                    self._restore(cursor.uleb())
                case _Op.SAME_VALUE:
                    self.rules.pop(cursor.uleb(), None)
                case _Op.REMEMBER_STATE:
                    self.stack.append((self.register, self.offset, self.expression, dict(self.rules)))
                case _Op.RESTORE_STATE:
                    if not self.stack:
                        raise corrupt(f"no state to restore at {self.address:#x}")
                    self.register, self.offset, self.expression, self.rules = self.stack.pop()
                case _Op.DEF_CFA:
                    self.register, self.offset, self.expression = cursor.uleb(), cursor.uleb(), b""
                case _Op.DEF_CFA_SF:
                    self.register, self.offset, self.expression = cursor.uleb(), cursor.sleb() * factor, b""
                case _Op.DEF_CFA_REGISTER:
                    self.register, self.expression = cursor.uleb(), b""
                case _Op.DEF_CFA_OFFSET_SF:
                    self.offset = cursor.sleb() * factor
                case _Op.DEF_CFA_EXPRESSION:
                    self.expression = cursor.take(cursor.uleb())
                case _Op.ARGS_SIZE:
                    self.args_size = cursor.uleb()
                case _:
                    self._set(self._rule(byte, cursor))

    def _rule(self, opcode: int, cursor: Cursor) -> RegisterRule:
        register, factor = cursor.uleb(), self.common.data_factor
        match opcode:
            case _Op.UNDEFINED:
                return RegisterRule(register, "undefined")
            case _Op.REGISTER:
                return RegisterRule(register, "register", cursor.uleb())
            case _Op.OFFSET_EXTENDED:
                return RegisterRule(register, "offset", cursor.uleb() * factor)
            case _Op.OFFSET_SF:
                return RegisterRule(register, "offset", cursor.sleb() * factor)
            case _Op.NEGATIVE_OFFSET:
                return RegisterRule(register, "offset", -cursor.uleb() * factor)
            case _Op.VAL_OFFSET:
                return RegisterRule(register, "val_offset", cursor.uleb() * factor)
            case _Op.VAL_OFFSET_SF:
                return RegisterRule(register, "val_offset", cursor.sleb() * factor)
            case _Op.EXPRESSION:
                return RegisterRule(register, "expression", expression=cursor.take(cursor.uleb()))
            case _Op.VAL_EXPRESSION:
                return RegisterRule(register, "val_expression", expression=cursor.take(cursor.uleb()))
        raise corrupt(f"unknown instruction {opcode:#x} for {self.address:#x}")

    def _set(self, rule: RegisterRule) -> None:
        self.rules[rule.register] = rule

    def _restore(self, register: int) -> None:
        self.rules.pop(register, None)
        if register in self.initial:
            self._set(self.initial[register])


# The factors that `encode` assumes. Counting single bytes lets it express any offset that it has read.
CODE_FACTOR, DATA_FACTOR = 1, -1


def initial_instructions() -> bytes:
    """What a CIE must hold for the output of `encode`."""
    return _transition(UnwindState(0, 0, rules=()), ENTRY_STATE)


def encode(rows: Iterable[Row], start: int) -> bytes:
    out, address, state = bytearray(), start, ENTRY_STATE
    for next_address, next_state in rows:
        if next_state != state:
            out += _advance(next_address - address) + _transition(state, next_state)
            address, state = next_address, next_state
    return bytes(out)


def _advance(distance: int) -> bytes:
    if distance < 0x40:
        return bytes([_Op.ADVANCE | distance]) if distance else b""
    if distance < 0x10000:
        return bytes([_Op.ADVANCE2]) + distance.to_bytes(2, "little")
    return bytes([_Op.ADVANCE4]) + distance.to_bytes(4, "little")


def _transition(old: UnwindState, new: UnwindState) -> bytes:
    out = bytearray()
    if new.cfa_expression:
        if new.cfa_expression != old.cfa_expression:
            out += bytes([_Op.DEF_CFA_EXPRESSION]) + _block(new.cfa_expression)
    elif old.cfa_expression or (old.cfa_register, old.cfa_offset) != (new.cfa_register, new.cfa_offset):
        if new.cfa_offset >= 0:
            out += bytes([_Op.DEF_CFA]) + uleb(new.cfa_register) + uleb(new.cfa_offset)
        else:
            out += bytes([_Op.DEF_CFA_SF]) + uleb(new.cfa_register) + sleb(new.cfa_offset * DATA_FACTOR)
    for register in sorted({rule.register for rule in old.rules} - {rule.register for rule in new.rules}):
        out += bytes([_Op.SAME_VALUE]) + uleb(register)
    for rule in new.rules:
        if rule not in old.rules:
            out += _encode_rule(rule)
    if new.args_size != old.args_size:
        out += bytes([_Op.ARGS_SIZE]) + uleb(new.args_size)
    return bytes(out)


def _encode_rule(rule: RegisterRule) -> bytes:
    match rule.kind:
        case "undefined":
            opcode, operand = _Op.UNDEFINED, b""
        case "register":
            opcode, operand = _Op.REGISTER, uleb(rule.number)
        case "offset":
            opcode, operand = _Op.OFFSET_SF, sleb(rule.number * DATA_FACTOR)
        case "val_offset":
            opcode, operand = _Op.VAL_OFFSET_SF, sleb(rule.number * DATA_FACTOR)
        case "expression":
            opcode, operand = _Op.EXPRESSION, _block(rule.expression)
        case "val_expression":
            opcode, operand = _Op.VAL_EXPRESSION, _block(rule.expression)
    return bytes([opcode]) + uleb(rule.register) + operand


def _block(expression: bytes) -> bytes:
    return uleb(len(expression)) + expression
