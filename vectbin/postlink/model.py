"""Straight-line integer and vector code as formulas for the SMT solver. An undefined flag is a fresh variable."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import z3

from vectbin.codegen.inst import RAX, RDX, RSP, Inst, Operand, memory
from vectbin.postlink.trivial import LANE_BITS

Formula = Any
Operator = Callable[[Formula, Formula], Formula]

_LOGIC: dict[str, Operator] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "andn": lambda a, b: ~a & b,
}
_SHIFTS = {"shl": operator.lshift, "shr": z3.LShR, "sar": operator.rshift}
_LANEWISE = {"padd": operator.add, "psub": operator.sub, "psll": operator.lshift, "psrl": z3.LShR}
_LANEWISE["psra"] = operator.rshift
_CONDITIONS: dict[str, Callable[[Callable[[str], Formula]], Formula]] = {
    **{name: operator.methodcaller("__call__", flag) for name, flag in zip("obesp", "OCZSP", strict=True)},
    "be": lambda flag: z3.Or(flag("C"), flag("Z")),
    "l": lambda flag: flag("S") != flag("O"),
    "le": lambda flag: z3.Or(flag("Z"), flag("S") != flag("O")),
}
_OPPOSITES = {"no": "o", "ae": "b", "ne": "e", "ns": "s", "np": "p", "a": "be", "ge": "l", "g": "le"}
_ARITHMETIC = ("add", "adc", "sub", "sbb", "cmp", "inc", "dec", "neg")
_MOVES = ("mov", "movnti", "movzx", "movsx", "movsxd", "lea", "not", "push", "pop", "stc", "cmc")
_VECTOR_MOVES = ("movdq", "movap", "movup", "movnt")


def bit(value: Formula, position: int) -> Formula:
    return z3.Extract(position, position, value) == 1


def resized(value: Formula, width: int, extend: Callable[[int, Formula], Formula] = z3.ZeroExt) -> Formula:
    more = width - value.size()
    if more < 0 and z3.is_app_of(value, z3.Z3_OP_ZERO_EXT):
        return resized(value.arg(0), width)
    return value if not more else extend(more, value) if more > 0 else z3.Extract(width - 1, 0, value)


def lanes(value: Formula, width: int) -> list[Formula]:
    return [z3.Extract(at + width - 1, at, value) for at in range(0, value.size(), width)]


def joined(parts: list[Formula]) -> Formula:
    return z3.Concat(*reversed(parts)) if len(parts) > 1 else parts[0]


class SymbolicMachine:
    """Two machines start in the same state. A memory operand whose symbol is in `constants` has those bytes."""

    apart = False
    """Whether addresses that differ by more than a number are taken not to overlap."""

    def __init__(self, constants: Callable[[Operand], bytes | None]) -> None:
        self.constants = constants
        self.registers: dict[str, Formula] = {}
        self.flags: dict[str, Callable[[], Formula]] = {}
        self.memory: dict[tuple[str, int], Formula] = {}
        self._epoch = 0

    def rule(self, inst: Inst) -> Callable[[Inst], None] | None:
        name = inst.name
        if inst.broadcast or any(operand.kind in ("other", "label") for operand in inst.operands):
            return None
        if any(operand.kind == "vector" for operand in inst.operands):
            return self._vector_rule(name.removeprefix("v"), inst)
        if name.startswith(("cmov", "set")):
            return self._conditional
        if name in ("bt", "bts", "btr", "btc"):
            return self._bit_test if inst.operands[0].kind != "memory" or inst.operands[1].kind == "number" else None
        groups = {
            _MOVES: self._move,
            _ARITHMETIC: self._arithmetic,
            (*_LOGIC, "test"): self._logic,
            (*_SHIFTS, "shlx", "shrx", "sarx", "rol", "ror", "rorx"): self._shift,
            ("mul", "imul", "mulx"): self._multiply,
        }
        return next((rule for names, rule in groups.items() if name in names), None)

    def run(self, inst: Inst) -> None:
        rule = self.rule(inst)
        assert rule is not None, inst.text()
        rule(inst)

    def flag(self, name: str) -> Formula:
        return self.flags[name]() if name in self.flags else z3.Bool(f"{name}F")

    def set_flags(self, result: Formula | None = None, undefined: str = "", **others: Callable[[], Formula]) -> None:
        """Each is a function, so that no formula is built for a flag that nothing reads."""
        if result is not None:
            self.flags["Z"], self.flags["S"] = lambda: result == 0, lambda: result < 0
            self.flags["P"] = lambda: reduce(operator.xor, lanes(resized(result, 8), 1)) == 0
        for name in undefined:
            self.flags[name] = lambda fresh=z3.FreshBool(): fresh  # type: ignore[misc]  # noqa: B008
        self.flags |= others

    def read(self, operand: Operand, width: int = 0) -> Formula:
        if operand.kind == "number":
            return z3.BitVecVal(operand.number, width)
        if operand.kind == "memory":
            if data := self.constants(operand):
                return z3.BitVecVal(int.from_bytes(data, "little"), operand.width)
            return joined([self._byte(place) for place in self._places(operand)])
        whole = self._whole(operand)
        return z3.Extract(15, 8, whole) if operand.kind == "high byte" else resized(whole, operand.width)

    def write(self, operand: Operand, value: Formula, clears: bool = False) -> None:
        if operand.kind == "memory":
            places = self._places(operand)
            if not self.apart and any(base != places[0][0] for base, _ in self.memory):
                self.memory = {place: byte for place, byte in self.memory.items() if place[0] == places[0][0]}
            self._epoch += not self.apart
            self.memory |= dict(zip(places, lanes(value, 8), strict=True))
            return
        whole = self._whole(operand)
        if operand.kind == "high byte":
            value = z3.Concat(value, resized(whole, 8))
        if value.size() < whole.size() and not clears and value.size() != 32:
            value = z3.Concat(z3.Extract(whole.size() - 1, value.size(), whole), value)
        self.registers[_name(operand)] = resized(value, whole.size())

    def product(self, left: Formula, right: Formula, signed: bool) -> Formula:
        """Twice as wide. The solver cannot reason about real products, so it is told only that the order of the
        factors does not matter, and what comes of 0, of 1 and of 2 times 2.
        """
        width, extend = left.size(), z3.SignExt if signed else z3.ZeroExt
        small, large = z3.If(z3.ULT(left, right), left, right), z3.If(z3.ULT(left, right), right, left)
        halves = (f"low{width}", f"high{width}{signed}")
        product = joined([z3.Function(half, *[left.sort()] * 3)(small, large) for half in halves])
        product = z3.If(small == 1, extend(width, large), z3.If(large == 2, 4, product))
        return z3.If(small == 0, 0, product)

    def _whole(self, operand: Operand) -> Formula:
        name = _name(operand)
        if name not in self.registers:
            self.registers[name] = z3.BitVec(name, 512 if operand.kind == "vector" else 64)
        return self.registers[name]

    def _address(self, operand: Operand) -> Formula:
        width = next((part.width for part in operand.registers()), 64)
        address = z3.BitVecVal(operand.number, width)
        address += self.read(operand.base) if operand.base else 0
        address += self.read(operand.scaled) * operand.scale if operand.scaled else 0
        address = resized(address, 64)
        return sum((z3.BitVec(name, 64) for name in (operand.symbol, operand.segment) if name), address)

    def _places(self, operand: Operand) -> list[tuple[str, int]]:
        address = z3.simplify(self._address(operand))
        terms = address.children() if z3.is_app_of(address, z3.Z3_OP_BADD) else [address]
        offset = sum(term.as_long() for term in terms if z3.is_bv_value(term))
        base = "+".join(sorted(term.sexpr() for term in terms if not z3.is_bv_value(term)))
        return [(base, (offset + at) % (1 << 64)) for at in range(operand.width // 8)]

    def _byte(self, place: tuple[str, int]) -> Formula:
        if place not in self.memory:
            self.memory[place] = z3.BitVec(f"{self._epoch}{place}", 8)
        return self.memory[place]

    def _move(self, inst: Inst) -> None:
        name, operands = inst[:2]
        if name in ("stc", "cmc"):
            carry = z3.BoolVal(True) if name == "stc" else z3.Not(self.flag("C"))
            self.set_flags(C=lambda: carry)
        elif name == "push":
            self.write(memory(RSP, -8), resized(self.read(operands[0], 64), 64))
            self.write(RSP, self.read(RSP) - 8)
        elif name == "pop":
            value = self.read(memory(RSP))
            self.write(RSP, self.read(RSP) + 8)
            self.write(operands[0], resized(value, operands[0].width))
        else:
            width = operands[0].width
            value = self._address(operands[1]) if name == "lea" else self.read(operands[-1], width)
            value = resized(value, width, z3.SignExt if name.startswith("movsx") else z3.ZeroExt)
            self.write(operands[0], ~value if name == "not" else value)

    def _conditional(self, inst: Inst) -> None:
        code, target = inst.name.removeprefix("cmov").removeprefix("set"), inst.operands[0]
        holds = _CONDITIONS[_OPPOSITES.get(code, code)](self.flag)
        yes, no = map(self.read, reversed(inst.operands)) if inst.operands[1:] else (z3.BitVecVal(1, 8), 0)
        self.write(target, z3.If(z3.Not(holds) if code in _OPPOSITES else holds, yes, no))

    def _arithmetic(self, inst: Inst) -> None:
        name, target = inst.name, inst.operands[0]
        width, left = target.width, self.read(target)
        right = self.read(inst.operands[1], width) if inst.operands[1:] else z3.BitVecVal(1, width)
        left, right = (z3.BitVecVal(0, width), left) if name == "neg" else (left, right)
        apply = operator.add if name in ("add", "adc", "inc") else operator.sub
        carry = z3.If(self.flag("C"), z3.BitVecVal(1, 1), 0) if name in ("adc", "sbb") else z3.BitVecVal(0, 1)

        def wide(more: int, extend: Callable[[int, Formula], Formula]) -> Formula:
            total = apply(resized(left, width + more, extend), resized(right, width + more, extend))
            return apply(total, resized(carry, width + more))

        result = wide(0, z3.ZeroExt)
        self.set_flags(result, O=lambda: wide(2, z3.SignExt) != z3.SignExt(2, result))
        if name not in ("inc", "dec"):
            self.set_flags(C=lambda: bit(wide(1, z3.ZeroExt), width))
        if name != "cmp":
            self.write(target, result)

    def _logic(self, inst: Inst) -> None:
        name, target = inst.name, inst.operands[0]
        result = _LOGIC.get(name, operator.and_)(*(self.read(operand, target.width) for operand in inst.operands[-2:]))
        self.set_flags(result, "P" * (name == "andn"), C=lambda: z3.BoolVal(False), O=lambda: z3.BoolVal(False))
        if name != "test":
            self.write(target, result)

    def _bit_test(self, inst: Inst) -> None:
        target, position = inst.operands
        value = self.read(target)
        mask = 1 << (self.read(position, target.width) & target.width - 1)
        self.set_flags(None, "OSP", C=lambda: value & mask != 0)
        if inst.name != "bt":
            self.write(target, {"bts": value | mask, "btr": value & ~mask, "btc": value ^ mask}[inst.name])

    def _shift(self, inst: Inst) -> None:
        name, (source, amount) = inst.name[:3], inst.operands[-2:]
        width, value = source.width, self.read(source)
        count = z3.simplify(resized(self.read(amount, width), width) & (63 if width == 64 else 31))
        rotates = name in ("rol", "ror")
        apply = {"rol": z3.RotateLeft, "ror": z3.RotateRight, **_SHIFTS}[name]
        result = apply(value, count)
        self.write(inst.operands[0], result)
        if inst.name.endswith("x") or (amount.kind == "number" and not count.as_long()):
            return
        if amount.kind != "number":
            self.set_flags(None, "CO" if rotates else "COZSP")
            return
        last = result if rotates else apply(value, count - 1)
        carry = bit(last, width - 1 if name in ("shl", "ror") else 0)
        overflow = z3.BoolVal(False) if name == "sar" else bit(result ^ value, width - 1)
        self.set_flags(None if rotates else result, C=lambda: carry, O=lambda: overflow)
        self.set_flags(None, "O" * (count.as_long() > 1) + "C" * (name in ("shl", "shr") and count.as_long() >= width))

    def _multiply(self, inst: Inst) -> None:
        name, operands = inst[:2]
        width, signed = operands[0].width, name == "imul"
        first = RDX.at(width) if name == "mulx" else operands[-2] if operands[1:] else RAX.at(width)
        product = self.product(self.read(first), self.read(operands[-1], width), signed)
        low, high = lanes(product, width)
        if name == "mulx":
            self.write(operands[1], low)
            self.write(operands[0], high)
            return
        if operands[1:]:
            self.write(operands[0], low)
        elif width == 8:
            self.write(RAX.at(16), product)
        else:
            self.write(RAX.at(width), low)
            self.write(RDX.at(width), high)
        overflow = high != (low >> width - 1 if signed else 0)
        self.set_flags(None, "ZSP", C=lambda: overflow, O=lambda: overflow)

    def _vector_rule(self, name: str, inst: Inst) -> Callable[[Inst], None] | None:
        last = inst.operands[-1]
        if name.startswith(_VECTOR_MOVES) or name in ("movd", "movq"):
            return self._vector
        if name in ("movss", "movsd"):
            return self._vector if inst.operands[0].kind == "memory" else None
        if name[:4] in ("psll", "psrl", "psra") and last.kind != "number":
            return None
        is_lanewise = name[:-1] in _LANEWISE and name[-1] in LANE_BITS
        is_logic = name[1:] in _LOGIC or (name[1:-1] in _LOGIC and name[-1] in "dq")
        return self._vector if name[0] == "p" and (is_lanewise or is_logic or name == "pternlogd") else None

    def _vector(self, inst: Inst) -> None:
        """It ignores a mask."""
        name, target, last = inst.name.removeprefix("v"), inst.operands[0], inst.operands[-1]
        if name.startswith("mov"):
            width = {"movd": 32, "movss": 32, "movq": 64, "movsd": 64}.get(name, target.width)
            result = resized(resized(self.read(last), width), target.width)
        elif name == "pternlogd":
            inputs = [self.read(operand) for operand in inst.operands[:3]]
            rows = (row for row in range(8) if last.number >> row & 1)
            terms = ([x if row >> 2 - n & 1 else ~x for n, x in enumerate(inputs)] for row in rows)
            result = reduce(operator.or_, (a & b & c for a, b, c in terms), z3.BitVecVal(0, target.width))
        elif name[:-1] in _LANEWISE:
            width = LANE_BITS[name[-1]]
            left = lanes(self.read(inst.operands[-2]), width)
            right = [last.number & 0xFF] * len(left) if last.kind == "number" else lanes(self.read(last), width)
            result = joined(list(map(_LANEWISE[name[:-1]], left, right)))
        else:
            result = _LOGIC[name[1:] if name[1:] in _LOGIC else name[1:-1]](*map(self.read, inst.operands[-2:]))
        self.write(target, result, clears=inst.name.startswith("v"))


def _name(operand: Operand) -> str:
    return f"{'v' if operand.kind == 'vector' else 'r'}{operand.number}"
