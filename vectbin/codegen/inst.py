"""Instructions as a mnemonic and operands, which replacements are made from and the solver reads."""

from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from iced_x86 import Instruction, MemorySizeExt, OpKind, Register, RegisterExt

from vectbin.ir import registers
from vectbin.ir.semantics import signed
from vectbin.ir.x86 import IMMEDIATES, SIZE_NAMES, mnemonic_of

FIRST_VIRTUAL = 100
"""Scratch registers have numbers from here on until they are given real ones."""

_VECTORS = {128: "xmm", 256: "ymm", 512: "zmm"}
_SEGMENTS = {Register.FS: "fs:", Register.GS: "gs:"}


class Operand(NamedTuple):
    kind: Literal["general", "high byte", "vector", "memory", "number", "label", "other"]
    width: int = 0
    number: int = 0
    """Of the register; or the immediate, or the displacement."""
    base: "Operand | None" = None
    scaled: "Operand | None" = None
    scale: int = 1
    symbol: str = ""
    """A label; or what goes before the other terms of an address, such as `rip+table`."""
    segment: str = ""

    def at(self, width: int) -> "Operand":
        return self._replace(width=width)

    @property
    def is_register(self) -> bool:
        return self.kind in ("general", "high byte", "vector")

    def registers(self) -> Iterator["Operand"]:
        yield from (part for part in (self, self.base, self.scaled) if part and part.is_register)

    def changed(self, change: Callable[["Operand"], "Operand"]) -> "Operand":
        """With each register in it replaced."""
        if self.kind != "memory":
            return change(self) if self.is_register else self
        return self._replace(base=self.base and change(self.base), scaled=self.scaled and change(self.scaled))

    def text(self, sized: bool = True) -> str:
        match self.kind:
            case "general":
                return registers.general_name(self.number, self.width)
            case "high byte":
                return "acdb"[self.number] + "h"
            case "vector":
                return f"{_VECTORS[self.width]}{self.number}"
            case "number":
                return str(self.number)
            case "memory":
                scaled = self.scaled and f"{self.scaled.text()}*{self.scale}"
                terms = "+".join(filter(None, (self.symbol, self.base and self.base.text(), scaled)))
                size = f"{SIZE_NAMES[self.width // 8]} ptr " if sized else ""
                return f"{size}{self.segment}[{terms or 0}{self.number:+}]"
        return self.symbol


def general(location: int, width: int = 64) -> Operand:
    return Operand("general", width, location)


def number(value: int) -> Operand:
    return Operand("number", number=value)


def memory(base: Operand, offset: int = 0, width: int = 64, scaled: Operand | None = None) -> Operand:
    return Operand("memory", width, offset, base.at(64), scaled and scaled.at(64))


RAX, RCX, RDX, _, RSP, RBP, RSI, RDI = map(general, range(8))


class Line(NamedTuple):
    name: str
    """A mnemonic, or a label with its colon."""
    operands: tuple[Operand, ...] = ()
    mask: int = 0
    zeroing: bool = False
    broadcast: bool = False
    blinding: bool = False
    """It changes nothing that the instructions after it do not put right, so the taint analysis skips it."""

    def changed(self, change: Callable[[Operand], Operand]) -> "Line":
        return self._replace(operands=tuple(operand.changed(change) for operand in self.operands))

    def registers(self) -> Iterator[Operand]:
        return (register for operand in self.operands for register in operand.registers())

    def text(self) -> str:
        words = [operand.text(self.name != "lea") for operand in self.operands]
        if self.mask:
            words[0] += f" {{k{self.mask}}}" + " {z}" * self.zeroing
        return f"{self.name} {', '.join(words)}".rstrip()


def decode(instruction: Instruction, place: Callable[[int], str]) -> Line:
    """`place` names an address that is given relative to the instruction."""
    operands = tuple(_operand(instruction, n, place) for n in range(instruction.op_count))
    mask = RegisterExt.number(instruction.op_mask) if instruction.has_op_mask else 0
    name = mnemonic_of(instruction)
    return Line("shl" if name == "sal" else name, operands, mask, instruction.zeroing_masking, instruction.is_broadcast)


def register_operand(register: int) -> Operand:
    width = 8 * RegisterExt.size(register)
    if RegisterExt.is_vector_register(register):
        return Operand("vector", width, RegisterExt.number(register))
    if not RegisterExt.is_gpr(register):
        return Operand("other")
    field = registers.fields(register)[0]
    return Operand("high byte" if field.offset else "general", width, field.location)


def _operand(instruction: Instruction, position: int, place: Callable[[int], str]) -> Operand:
    kind = instruction.op_kind(position)
    if kind == OpKind.REGISTER:
        return register_operand(instruction.op_register(position))
    if kind in IMMEDIATES:
        return number(signed(instruction.immediate(position), 64))
    if kind != OpKind.MEMORY or instruction.is_vsib:
        return Operand("other")
    width, segment = 8 * MemorySizeExt.size(instruction.memory_size), _SEGMENTS.get(instruction.segment_prefix, "")
    if instruction.is_ip_rel_memory_operand:
        return Operand("memory", width, symbol=f"rip+{place(instruction.ip_rel_memory_address)}", segment=segment)
    base, index = ((r and register_operand(r)) or None for r in (instruction.memory_base, instruction.memory_index))
    displacement = signed(instruction.memory_displacement, (base or index or RAX).width)
    return Operand("memory", width, displacement, base, index, instruction.memory_index_scale, "", segment)
