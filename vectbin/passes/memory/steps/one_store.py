"""What a single store, at the role `offset`, does to each vector."""

from vectbin.codegen.builder import Builder
from vectbin.codegen.constants import lanes, literal
from vectbin.codegen.inst import Operand
from vectbin.passes.memory.steps.vectors import Change, each

NOWHERE = 3 << 29
"""The offset of a store that is not to be made: that of no element, and on no page of the table."""
_LOWEST = 1 << 31
_CHOOSE = 0xD8
"""For `vpternlog`: the second operand where the third is set, and else the first."""


class OneStore(Change):
    """Each dword counts its distance from the element's, from the lowest signed number on."""

    def __init__(self, code: Builder, bits: int, size: int, operation: str, value: Operand) -> None:
        """`value` is the address of the operand."""
        super().__init__(code, bits, size, operation)
        self._value = value.at(8 * size)
        roles = "distance", "lowest", "stride", "operand", "changing", "chosen"
        self._distance, self._lowest, self._stride, self._operand, self._changing, self._chosen = self.vectors(*roles)

    def aim(self, finished: Operand) -> None:
        code, distance, operand, changing = self.code, self._distance, self._operand, self._changing
        offset, sought = code.general("offset"), code.general("limit")
        code.put("mov", sought.at(32), NOWHERE)
        code.put("cmp", offset, finished)
        code.put("cmovae", sought, offset)
        code.put("sub", sought, code.general("index"))
        code.put("vmovd", distance.xmm, sought.at(32))
        code.put("vpbroadcastd", distance, distance.xmm)
        code.put(f"vpbroadcast{self.lane_type}", operand, self._value)
        if self.operation == "and":  # it becomes the bits to clear
            code.put(self.mnemonic("xor"), operand, operand, each(-1, self.bits))
        if self.size < 4:
            code.put("vpslld", self._chosen, distance, 30)
            code.put("vpsrld", self._chosen, self._chosen, 27)
            code.put("vpbroadcastd", changing, literal((1 << 8 * self.size) - 1).at(32))
            code.put("vpsllvd", changing, changing, self._chosen)
            code.put(self.mnemonic("and"), distance, distance, each(-4, self.bits))
            code.put(self.mnemonic("and"), operand, operand, changing)
            if not self.is_wide:
                code.put("vpxor", changing, changing, each(-1, self.bits))
        code.put(self.move, self._chosen, lanes(_LOWEST + (at & -self.size) for at in range(0, 64, 4)).at(self.bits))
        code.put("vpsubd", distance, self._chosen, distance)
        code.put(self.move, self._lowest, each(_LOWEST, self.bits))
        code.put(self.move, self._stride, each(self.bits // 8, self.bits))

    def choose(self) -> None:
        code, chosen = self.code, self._chosen
        if self.is_wide:
            code.put("vpcmpeqd", code.mask("hit"), self._distance, self._lowest)
            if self.operation != "mov":
                code.put("vmovdqa32", chosen, self._operand, mask=code.mask("hit"), zeroing=True)
        else:
            code.put("vpcmpgtd", chosen, self._distance, self._lowest)  # the dwords that stay
            if self.operation != "mov":
                code.put("vpandn", chosen, chosen, self._operand)
            elif self.size < 4:
                code.put("vpor", chosen, chosen, self._changing)
        code.put("vpaddd", self._distance, self._distance, self._stride)

    def apply(self, old: Operand) -> None:
        code, line = self.code, self.line
        if self.operation != "mov":
            code.put(self.mnemonic("andn" if self.operation == "and" else self.operation), line, self._chosen, old)
        elif not self.is_wide:
            code.put("vpblendvb", line, self._operand, old, self._chosen)
        else:
            code.put(self.move, line, old)
            if self.size < 4:
                code.put("vpternlogd", line, self._operand, self._changing, _CHOOSE, mask=code.mask("hit"))
            else:
                code.put("vmovdqa32", line, self._operand, mask=code.mask("hit"))
