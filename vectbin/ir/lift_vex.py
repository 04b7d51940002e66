"""Semantics of scalar instructions, from angr's VEX."""

import re
from typing import Any

import pyvex

from vectbin.ir import registers
from vectbin.ir.registers import Field
from vectbin.ir.semantics import (
    Comparison,
    Expr,
    Load,
    Operator,
    Semantics,
    Store,
    Write,
    binary,
    constant,
    leaves,
    register,
    resize,
    sign_extend,
)

# Lifting at an address that no immediate of the instruction equals tells rip-relative operands from numbers.
_LIFT_ADDRESS = 0x5A3C_96E1_7000

_OFFSET = {name: pyvex.ARCH_AMD64.get_register_offset(name) for name in ("rax", "cc_op", "rip", "fs_const")}
_THUNK = tuple(_OFFSET["cc_op"] + 8 * n for n in range(4))
_THUNK_KINDS = {1: "add", 2: "sub", 5: "logic", 6: "inc", 7: "dec", 8: "shl", 9: "shr"}
"""By `(cc_op + 3) // 4`: VEX numbers each kind of flag computation at four widths."""

_BINARY = re.compile(r"Iop_(Add|Sub|Mul|And|Or|Xor|Shl|Shr|Sar)\d+$")
_CONVERSION = re.compile(r"Iop_\d+(U|S|HI|HL|)to\d+$")


class _Unsupported(Exception):
    pass


def lift(raw: bytes, address: int, flags_read: int, flags_written: int) -> Semantics | None:
    """None if VEX has no plain register-and-memory account of the instruction."""
    try:
        block = pyvex.lift(raw, _LIFT_ADDRESS, pyvex.ARCH_AMD64, opt_level=0, max_inst=1)
        if block.size != len(raw) or block.jumpkind != "Ijk_Boring":
            return None
        return _Translator(block, address + len(raw), flags_read).translate(flags_written)
    except (_Unsupported, pyvex.PyVEXError):
        return None


class _Translator:
    def __init__(self, block: Any, next_address: int, flags_read: int) -> None:
        self.block = block
        self.next_address = next_address
        self.flags_read = tuple(register(Field(flag)) for flag in registers.members(flags_read))
        self.temporaries: dict[int, Expr] = {}
        self.loads: list[Load] = []
        self.stores: list[Store] = []
        self.writes: dict[Field, Expr] = {}
        self.thunk: dict[int, Expr] = {}
        self.division: tuple[Expr, ...] = ()

    def translate(self, flags_written: int) -> Semantics:
        for statement in self.block.statements:
            self.execute(statement)
        inputs = self.division or leaves(*self.thunk.values())
        if flags_written and not self.division and not self.thunk:
            raise _Unsupported
        return Semantics(
            loads=tuple(self.loads),
            stores=tuple(self.stores),
            writes=tuple(Write(field, data) for field, data in self.writes.items()),
            flags=tuple(registers.members(flags_written)),
            inputs=inputs,
            comparison=self.comparison(),
            divides=bool(self.division),
        )

    def execute(self, statement: Any) -> None:
        match statement.tag:
            case "Ist_WrTmp":
                self.temporaries[statement.tmp] = self.expression(statement.data)
            case "Ist_Put" if statement.offset in _THUNK:
                self.thunk[statement.offset] = self.expression(statement.data)
            case "Ist_Put" if statement.offset != _OFFSET["rip"]:
                data = self.expression(statement.data)
                field = _field(statement.offset, data.width)
                self.writes.pop(field, None)
                self.writes[field] = data
            case "Ist_Store":
                data = self.expression(statement.data)
                self.stores.append(Store(self.expression(statement.addr), data.width // 8, data))
            case "Ist_Exit" if statement.jumpkind == "Ijk_SigFPE_IntDiv":
                pass
            case "Ist_Put" | "Ist_IMark" | "Ist_NoOp" | "Ist_AbiHint":
                pass
            case _:
                raise _Unsupported

    def expression(self, node: Any) -> Expr:
        if node.tag == "Iex_RdTmp":
            return self.temporaries[node.tmp]
        width = node.result_size(self.block.tyenv)
        match node.tag:
            case "Iex_Const" if node.con.value == _LIFT_ADDRESS + self.block.size:
                return Expr("address", 64, value=self.next_address)
            case "Iex_Const" if isinstance(node.con.value, int):
                return constant(node.con.value, width)
            case "Iex_Get":
                return self.read(node.offset, width)
            case "Iex_Load" if width <= 64 and not self.stores:
                self.loads.append(Load(self.expression(node.addr), width // 8))
                return Expr("load", width, value=len(self.loads) - 1)
            case "Iex_ITE":
                condition, yes, no = map(self.expression, (node.cond, node.iftrue, node.iffalse))
                if condition.op == "constant":
                    return yes if condition.value else no
                return Expr("select", width, (condition, yes, no))
            case "Iex_CCall":
                return self.helper(node.cee.name, width, [self.expression(arg) for arg in node.args])
            case "Iex_Unop" | "Iex_Binop":
                return self.operator(node.op, width, [self.expression(arg) for arg in node.args])
        raise _Unsupported

    def read(self, offset: int, width: int) -> Expr:
        if offset in _THUNK:
            return self.thunk.get(offset) or Expr("mix", width, self.flags_read)
        if offset == _OFFSET["rip"]:
            return constant(0)
        if offset == _OFFSET["fs_const"]:
            return Expr("thread", 64)
        field = _field(offset, width)
        written = [(other, data) for other, data in self.writes.items() if other.location == field.location]
        if not written:
            return register(field)
        other, data = written[-1]
        if other.offset != field.offset or other.width < width:
            raise _Unsupported
        return resize(data, width)

    def helper(self, name: str, width: int, args: list[Expr]) -> Expr:
        if name == "amd64g_calculate_condition" and not self.thunk:
            return resize(Expr("condition", 1, self.flags_read, args[0].value), width)
        if name == "amd64g_calculate_rflags_c":
            return resize(Expr("mix", 1, leaves(*args)), width)
        return Expr("mix", width, leaves(*args))

    def operator(self, name: str, width: int, args: list[Expr]) -> Expr:
        if match := _BINARY.match(name):
            op: Operator = match[1].lower()  # type: ignore[assignment]
            return binary(op, *args)
        if match := _CONVERSION.match(name):
            return _convert(match[1], width, args)
        if name.startswith("Iop_Not"):
            return binary("sub", constant(-1, width), args[0])
        if name.startswith("Iop_Mull"):
            extend = sign_extend if name.startswith("Iop_MullS") else resize
            return binary("mul", extend(args[0], width), extend(args[1], width))
        if name.startswith("Iop_CmpNE") and all(arg.op == "constant" for arg in args):
            return constant(args[0] != args[1], 1)
        if name.startswith("Iop_DivMod"):
            self.division = leaves(*args)
            return Expr("remainder", width, tuple(args), int(name.startswith("Iop_DivModS")))
        return Expr("mix", width, leaves(*args))

    def comparison(self) -> Comparison | None:
        code = self.thunk.get(_THUNK[0])
        kind = _THUNK_KINDS.get((code.value + 3) // 4) if code and code.op == "constant" else None
        if code is None or kind is None:
            return None
        width = 8 << (code.value + 3) % 4
        left, right = (resize(self.thunk[offset], width) for offset in _THUNK[1:3])
        if kind == "sub":
            return Comparison(left, right)
        if kind == "add":
            left = binary("add", left, right)
        for field, data in self.writes.items():
            if data.width >= width and not field.offset and resize(data, width) == left:
                return Comparison(register(field._replace(width=width)), constant(0, width), True, kind != "logic")
        return Comparison(left, constant(0, width), result_only=kind != "logic")


def _convert(kind: str, width: int, args: list[Expr]) -> Expr:
    value = args[0]
    if kind == "S":
        return sign_extend(value, width)
    if kind == "HL":
        return binary("or", binary("shl", resize(value, width), constant(value.width, 8)), resize(args[1], width))
    if value.op == "remainder" and value.args[0].width == value.width == 2 * width:
        # VEX packs the remainder above the quotient.
        return value._replace(width=width) if kind == "HI" else Expr("mix", width, leaves(value))
    if kind == "HI":
        value = binary("shr", value, constant(width, 8))
    return resize(value, width)


def _field(offset: int, width: int) -> Field:
    location, byte = divmod(offset - _OFFSET["rax"], 8)
    if location not in registers.GENERAL:
        raise _Unsupported
    return Field(location, 8 * byte, width)
