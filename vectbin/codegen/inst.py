"""The machine instruction: a mnemonic or a macro of `stubs/`, and operands whose registers may be virtual."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple

from iced_x86 import Instruction, Register

from vectbin.ir import encode, registers
from vectbin.ir.instruction import Operation
from vectbin.ir.x86 import SIZE_NAMES

FIRST_VIRTUAL = 100
"""Virtual registers and local labels have numbers from here on. No two have the same."""
_REGISTER_KINDS = frozenset(("general", "high byte", "vector", "mask"))
_NUMBERS = itertools.count(FIRST_VIRTUAL)
_VECTORS = {128: "xmm", 256: "ymm", 512: "zmm"}

RegisterKind = Literal["general", "high byte", "vector", "mask"]


class Operand(NamedTuple):
    """Registers add up to addresses: `(table + index * 4 + 8).at(32)` is `dword ptr [table+index*4+8]`."""

    kind: RegisterKind | Literal["frame", "memory", "number", "label", "other"]
    width: int = 0
    """In bits. Memory without one is a bare address."""
    number: int = 0
    """Of the register or the local label; or the immediate, or the displacement."""
    base: "Operand | None" = None
    scaled: "Operand | None" = None
    scale: int = 1
    symbol: str = ""
    """A label or a macro's word; or what goes before the other terms of an address, such as `rip+table`."""
    segment: str = ""
    allowed: int = 0
    """A bit for each number that a virtual register may get, if not all will do."""
    constant: bytes = b""
    """The read-only data that `symbol` names."""
    lanes: int = 0
    """How many lanes the memory is broadcast to."""

    def at(self, width: int) -> "Operand":
        return self if width == self.width else tuple.__new__(Operand, (self.kind, width, *self[2:]))

    @property
    def xmm(self) -> "Operand":
        return self.at(128)

    def broadcast(self, width: int, lanes: int) -> "Operand":
        return self._replace(width=width, lanes=lanes)

    def __add__(self, other: "Operand | int") -> "Operand":  # type: ignore[override]
        address = self if self.kind == "memory" else Operand("memory", base=self.at(64))
        if isinstance(other, int):
            return address._replace(number=address.number + other)
        index = other if other.kind == "memory" else other * 1
        return address._replace(scaled=index.scaled, scale=index.scale)

    def __mul__(self, scale: int) -> "Operand":  # type: ignore[override]
        return Operand("memory", scaled=self.at(64), scale=scale)

    @property
    def is_register(self) -> bool:
        return self.kind in _REGISTER_KINDS

    @property
    def is_virtual(self) -> bool:
        return self.number >= FIRST_VIRTUAL and self.is_register

    @property
    def locations(self) -> int:
        """Those of a real register."""
        if self.kind == "vector":
            return registers.vector_bits(self.number)
        return 1 << (registers.mask_register(self.number) if self.kind == "mask" else self.number)

    def registers(self) -> list["Operand"]:
        if self.base is None and self.scaled is None:
            return [self] if self.kind in _REGISTER_KINDS else []
        return [part for part in (self, self.base, self.scaled) if part and part.is_register]

    def changed(self, change: Callable[["Operand"], "Operand"]) -> "Operand":
        """With each register in it replaced."""
        if self.kind != "memory":
            return change(self) if self.is_register else self
        base, scaled = (part and part.changed(change) for part in (self.base, self.scaled))
        return self._replace(base=base, scaled=scaled)

    def lowered(self, distance: int) -> "Operand":
        """The same bytes, once the stack pointer has moved down."""
        return self + distance if self.base and self.base.at(64) == RSP else self

    def text(self, sized: bool = True) -> str:
        if self.is_virtual:
            return f"%{self.kind[0]}{self.number}:{self.width}"
        match self.kind:
            case "general":
                return registers.general_name(self.number, self.width)
            case "high byte":
                return "acdb"[self.number] + "h"
            case "vector":
                return f"{_VECTORS[self.width]}{self.number}"
            case "mask":
                return f"k{self.number}"
            case "number":
                return str(self.number)
            case "memory":
                size = f"{SIZE_NAMES[self.width // 8]} ptr " if sized and self.width else ""
                return f"{size}{self.segment}[{self._terms()}]" + f"{{1to{self.lanes}}}" * bool(self.lanes)
        return f"%L{self.number}" if self.kind == "label" and self.number else self.symbol

    def as_argument(self) -> str:
        """A macro takes vector and mask registers by number, and an address without its brackets."""
        if self.kind == "memory":
            return f'"{self.text()}"' if self.width else self._terms()
        return str(self.number) if self.kind in ("vector", "mask") and not self.is_virtual else self.text()

    def _terms(self) -> str:
        scaled = self.scaled and f"{self.scaled.text()}*{self.scale}"
        terms = "+".join(filter(None, (self.symbol, self.base and self.base.text(), scaled)))
        return f"{terms}{self.number:+#x}" if terms and self.number else terms or str(self.number)


def general(location: int, width: int = 64) -> Operand:
    return Operand("general", width, location)


def xmm(number: int) -> Operand:
    return Operand("vector", 128, number)


def ymm(number: int) -> Operand:
    return Operand("vector", 256, number)


def virtual(kind: RegisterKind, allowed: int = 0) -> Operand:
    return Operand(kind, 512 if kind == "vector" else 64, next(_NUMBERS), allowed=allowed)


def number(value: int) -> Operand:
    return Operand("number", number=value)


def memory(base: Operand, offset: int = 0, width: int = 64, scaled: Operand | None = None) -> Operand:
    return Operand("memory", width, offset, base.at(64), scaled and scaled.at(64))


def symbol(name: str) -> Operand:
    return Operand("label", symbol=name)


def local_label() -> Operand:
    """It gets another name in each place where its stub is laid out."""
    return Operand("label", number=next(_NUMBERS))


def old_address(address: int) -> str:
    """An address of the input file, as the assembler takes it after `rip+` or a jump."""
    return f"file+{address:#x}"


def in_file(address: int) -> Operand:
    return Operand("memory", number=address, symbol="rip+file")


def variable(name: str) -> Operand:
    return Operand("memory", 64, symbol=f"rip+{name}")


RAX, RCX, RDX, _, RSP, RBP, RSI, RDI = map(general, range(8))
"""In a stub, an address based on `RSP` means what it does to the program, wherever the stack pointer is by then."""
STUB_BYTES, SCOPE_BYTES, PREDICATE = (
    Operand("memory", base=Operand("frame", 64, symbol=name)) for name in ("%stub", "%scope", "%predicate")
)
"""The stub's own stack; that of the stack scope or linearized region around it; and the first qword of a region's.

The predicate is all ones on the real path and zero on a decoy path. A decoy's secret operands are arbitrary. It touches
what a real run would, but never traps or changes memory. Where the path is sure to be real, a macro gets a blank.
"""
HAS_AES = variable("has_aes").at(8)
"""It is 0 until the start-up routine has found AES-NI. Then it is 1, or 2 if there is GFNI as well."""


class Inst(NamedTuple):
    name: str
    """A mnemonic, a macro or a directive. A colon places the label that is its operand."""
    operands: tuple[Operand, ...] = ()
    mask: Operand | None = None
    zeroing: bool = False
    broadcast: bool = False
    blinding: bool = False
    """It changes nothing that the instructions after it do not put right, so the taint analysis skips it."""
    is_macro: bool = False
    defines: bool = False
    """It only writes its first operand, and after it has read the others, so that one may share a register."""
    predicated: bool | None = None
    """If set, it is there only where a stub has a predicate, or only where it has none."""
    own: Instruction | None = None
    """One of the program's instructions. The one operand takes the place of its memory operand."""

    def changed(self, change: Callable[[Operand], Operand]) -> "Inst":
        """With each register replaced."""
        operands = tuple(operand.changed(change) for operand in self.operands)
        return self._replace(operands=operands, mask=self.mask and change(self.mask))

    def registers(self) -> Iterator[Operand]:
        for operand in self.operands:
            yield from operand.registers()
        if self.mask:
            yield self.mask

    def text(self) -> str:
        """Assembly, once the registers are real."""
        if self.name == ":":
            return f"{self.operands[0].text()}:"
        if self.own and (code := _own_code(self.own, self.operands[0])):
            return raw(code).name
        words = [x.as_argument() if self.is_macro else x.text(self.name != "lea") for x in self.operands]
        if self.mask:
            words[0] += f" {{{self.mask.text()}}}" + " {z}" * self.zeroing
        return f"{self.name} {', '.join(words)}".rstrip(", ")


def inst(name: str, *operands: Operand | int) -> Inst:
    return Inst(name, as_operands(operands))


def as_operands(items: Iterable[Operand | int | str]) -> tuple[Operand, ...]:
    return tuple(number(x) if isinstance(x, int) else symbol(x) if isinstance(x, str) else x for x in items)


def own(operation: Operation, operand: Operand) -> Inst:
    """The program's instruction, with a register or an address in place of its memory operand."""
    return Inst(f"<{operation.text}> with", (operand,), own=operation.instruction)


def raw(code: bytes) -> Inst:
    return Inst(".byte " + ",".join(map(str, code)))


def _own_code(instruction: Instruction, operand: Operand) -> bytes | None:
    """None while the operand is virtual."""
    register = operand.base or operand
    if register.is_virtual or not register.is_register:
        return None
    if operand.kind == "memory":
        return encode.encode(encode.with_address(instruction, register.number, operand.number))
    is_vector = operand.kind == "vector"
    number = Register.XMM0 + operand.number if is_vector else registers.general_register(operand.number, operand.width)
    return encode.encode(encode.with_register(instruction, number))
