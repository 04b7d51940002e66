"""How to find the caller's registers at one instruction: a row of the DWARF call frame table."""

from dataclasses import dataclass, replace
from typing import Literal

from vectbin.elf.unwind.encoding import Cursor, corrupt, sleb

RSP, RETURN_ADDRESS = 7, 16  # DWARF's register numbers


@dataclass(frozen=True, order=True)
class RegisterRule:
    """Where the caller's value of a register is. A register without a rule is unchanged."""

    register: int
    kind: Literal["undefined", "offset", "val_offset", "register", "expression", "val_expression"]
    number: int = 0  # bytes from the CFA, or the other register
    expression: bytes = b""


@dataclass(frozen=True, order=True)
class UnwindState:
    """The CFA is `cfa_expression` if there is one, else `cfa_register + cfa_offset`."""

    cfa_register: int = RSP
    cfa_offset: int = 8
    cfa_expression: bytes = b""
    rules: tuple[RegisterRule, ...] = (RegisterRule(RETURN_ADDRESS, "offset", -8),)
    args_size: int = 0

    @property
    def is_entry(self) -> bool:
        return not self.cfa_expression and (self.cfa_register, self.cfa_offset) == (RSP, 8)

    def lowered(self, size: int) -> "UnwindState":
        """The state while added code has moved rsp down by `size` bytes."""
        if not size:
            return self
        follows_rsp = not self.cfa_expression and self.cfa_register == RSP
        rules = (replace(r, expression=_lowered(r.expression, size)) if r.expression else r for r in self.rules)
        return replace(
            self,
            cfa_offset=self.cfa_offset + size if follows_rsp else self.cfa_offset,
            cfa_expression=_lowered(self.cfa_expression, size),
            rules=tuple(rules),
        )


ENTRY_STATE = UnwindState()

_BRA, _SKIP, _BREG0, _BREG31, _BREGX = 0x28, 0x2F, 0x70, 0x8F, 0x92
_FIXED_OPERANDS = {
    0x03: 8, 0x08: 1, 0x09: 1, 0x0A: 2, 0x0B: 2, 0x0C: 4, 0x0D: 4, 0x0E: 8, 0x0F: 8, 0x15: 1, 0x94: 1, 0x95: 1,
    _BRA: 2, _SKIP: 2,
}  # fmt: skip
_LEB_OPERAND = {0x10, 0x11, 0x23, 0x90, 0x91, 0x93}


def _lowered(expression: bytes, size: int) -> bytes:
    """Add `size` wherever a DWARF expression reads rsp."""
    cursor, out = Cursor(expression), bytearray()
    moved: dict[int, int] = {}
    jumps: list[tuple[int, int]] = []
    while not cursor.done:
        start = cursor.address
        moved[start] = len(out)
        opcode = cursor.byte()
        if _BREG0 <= opcode <= _BREG31 or opcode == _BREGX:
            register = cursor.uleb() if opcode == _BREGX else opcode - _BREG0
            offset = cursor.sleb()
            if register == RSP:
                out += bytes([_BREG0 + RSP]) + sleb(offset + size)
                continue
        elif opcode in _LEB_OPERAND:
            cursor.uleb()
        else:
            operand = cursor.integer(_FIXED_OPERANDS.get(opcode, 0), signed=True)
            if opcode in (_BRA, _SKIP):
                jumps.append((len(out) + 3, cursor.address + operand))
        out += expression[start : cursor.address]
    moved[len(expression)] = len(out)
    for end, target in jumps:
        if target not in moved:
            raise corrupt("an expression jumps outside itself")
        out[end - 2 : end] = (moved[target] - end).to_bytes(2, "little", signed=True)
    return bytes(out)
