"""What one instruction computes, as expressions over the state before it."""

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import repeat
from typing import Literal, NamedTuple

from vectbin.ir.registers import Field

Operator = Literal[
    "constant",  # `value`
    "address",  # the run-time address of the file's byte `value`
    "thread",  # the thread pointer
    "register",  # the low bits of location `value`
    "load",  # the instruction's load number `value`
    "add",
    "sub",
    "mul",
    "and",
    "or",
    "xor",
    "shl",
    "shr",
    "sar",
    "remainder",  # signed if `value`; the dividend is twice as wide
    "truncate",
    "zero_extend",
    "sign_extend",
    "condition",  # x86 condition code `value`, from the flags in `args`
    "select",  # args[1] if args[0] else args[2]
    "shuffle",  # some rearrangement of `args`, through which a pointer may pass
    "mix",  # some function of `args`
]


class Expr(NamedTuple):
    op: Operator
    width: int
    args: tuple["Expr", ...] = ()
    value: int = 0


class Load(NamedTuple):
    address: Expr
    size: int


class Store(NamedTuple):
    address: Expr
    size: int
    data: Expr
    certain: bool = True


class Write(NamedTuple):
    field: Field
    data: Expr


class Comparison(NamedTuple):
    """The flags are those of `cmp left, right`."""

    left: Expr
    right: Expr
    afterwards: bool = False
    """The operands are read from the state after the instruction."""
    result_only: bool = False
    """Only the zero and sign flags agree."""


@dataclass(frozen=True, slots=True)
class Semantics:
    loads: tuple[Load, ...] = ()
    stores: tuple[Store, ...] = ()
    writes: tuple[Write, ...] = ()
    flags: tuple[int, ...] = ()
    """The flags written, each some function of `inputs`."""
    inputs: tuple[Expr, ...] = ()
    comparison: Comparison | None = None
    control: Expr | None = None
    """The condition of a branch, or the target of an indirect jump or call."""
    mask: Expr | None = None
    """Which lanes of memory are touched."""
    divides: bool = False
    raises: bool = False
    """Whether `inputs` may set the floating-point exception flags."""


@lru_cache(maxsize=4096)
def constant(value: int, width: int = 64) -> Expr:
    return Expr("constant", width, value=value % (1 << width))


@cache
def register(field: Field) -> Expr:
    if field.offset:
        wide = Expr("register", field.offset + field.width, value=field.location)
        return resize(binary("shr", wide, constant(field.offset, 8)), field.width)
    return Expr("register", field.width, value=field.location)


def resize(expr: Expr, width: int) -> Expr:
    """Truncate or zero-extend."""
    if expr.width == width:
        return expr
    if expr.op == "constant":
        return constant(expr.value, width)
    if width > expr.width:
        return Expr("zero_extend", width, expr.args if expr.op == "zero_extend" else (expr,))
    if expr.op == "register":
        return expr._replace(width=width)
    if expr.op in ("zero_extend", "truncate") or (expr.op == "sign_extend" and width <= expr.args[0].width):
        return resize(expr.args[0], width)
    if expr.op == "shl" and expr.args[1].op == "constant" and expr.args[1].value < width:
        return binary("shl", resize(expr.args[0], width), expr.args[1])
    if expr.op == "add" and expr.args[0].op == "register" and expr.args[1].op == "constant":
        # As a narrow sum, `lea ecx, [rax - 10]` stays related to `eax`.
        return binary("add", resize(expr.args[0], width), resize(expr.args[1], width))
    return Expr("truncate", width, (expr,))


def sign_extend(expr: Expr, width: int) -> Expr:
    if expr.op == "constant":
        return constant(signed(expr.value, expr.width), width)
    return Expr("sign_extend", width, (expr,))


def signed(value: int, width: int) -> int:
    half = 1 << width - 1
    return (value + half) % (2 * half) - half


def compute(op: Operator, width: int, left: int, right: int) -> int:
    """A binary operator on unsigned numbers."""
    return compute_each(op, width, (left,), (right,))[0]


def compute_each(op: Operator, width: int, left: Iterable[int], right: Iterable[int]) -> list[int]:
    mask, operands = (1 << width) - 1, map(signed, left, repeat(width)) if op == "sar" else left
    return [result & mask for result in map(_OPERATORS[op], operands, right)]


_OPERATORS: dict[Operator, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "sar": operator.rshift,
}
BINARY = frozenset(_OPERATORS)


def binary(op: Operator, left: Expr, right: Expr) -> Expr:
    width = left.width
    if left.op == "constant" and op in ("add", "mul", "and", "or", "xor"):
        left, right = right, left
    if right.op == "constant":
        if left.op == "constant":
            return constant(compute(op, width, left.value, right.value), width)
        if left.op == "address" and op == "add":
            return left._replace(value=left.value + signed(right.value, width))
        if right.value == 0:
            return right if op in ("and", "mul") else left
        if op == "or" and right.value == (1 << width) - 1:
            return right
    elif left == right and op in ("and", "or", "xor", "sub"):
        return left if op in ("and", "or") else constant(0, width)
    return Expr(op, width, (left, right))


def leaves(*exprs: Expr) -> tuple[Expr, ...]:
    """The registers and loads that the expressions read."""
    found: dict[Expr, None] = {}
    pending = list(exprs[::-1])
    while pending:
        expr = pending.pop()
        if expr.args:
            pending += expr.args[::-1]
        elif expr.op in ("register", "load"):
            found[expr] = None
    return tuple(found)
