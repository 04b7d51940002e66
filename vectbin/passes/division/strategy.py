"""What is known of a division's operands, and the cheapest method that it allows."""

from dataclasses import dataclass
from enum import Enum

from iced_x86 import MemorySizeExt, Mnemonic, OpKind

from vectbin.analysis.bounds.terms import AnalysisRuns
from vectbin.analysis.domain import intervals
from vectbin.analysis.domain.intervals import Range
from vectbin.analysis.domain.labels import either
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interp.fixpoint import Interpreter
from vectbin.ir import registers
from vectbin.ir.function import Block
from vectbin.ir.instruction import Operation
from vectbin.ir.registers import RAX, RDX, Field
from vectbin.ir.semantics import Expr, register

WORD = 1 << 64
_EXTENSIONS = {16: Mnemonic.CWD, 32: Mnemonic.CDQ, 64: Mnemonic.CQO}


class Method(Enum):
    CONSTANT = "multiplication by a constant"
    RECIPROCAL = "multiplication by the reciprocal of the public divisor"
    NEWTON = "multiplication by a reciprocal found in a fixed number of steps"
    WIDE_RECIPROCAL = "multiplication of two words by the reciprocal of the public divisor"
    WIDE_SERIAL = "64 steps of shifting and subtracting"


@dataclass(frozen=True)
class Shape:
    """The ranges hold on the real path only."""

    width: int
    signed: bool
    halved: bool
    """The dividend is the extension of its low half."""
    dividend: Range
    divisor: Range
    secret_divisor: bool
    """The dividend always counts as secret, since a decoy's store may have gone into it."""

    @property
    def has_signs(self) -> bool:
        return self.dividend.low < 0 or self.divisor.low < 0

    @property
    def is_wide(self) -> bool:
        return self.width == 64 and not self.halved

    @property
    def largest_dividend(self) -> int:
        """A magnitude, as are the next two."""
        return max(-self.dividend.low, self.dividend.high)

    @property
    def largest_divisor(self) -> int:
        return max(-self.divisor.low, self.divisor.high)

    @property
    def smallest_divisor(self) -> int:
        return max(self.divisor.low, -self.divisor.high, 0)

    @property
    def largest_quotient(self) -> int:
        """That the instruction can return, if it is positive."""
        return (1 << self.width - self.signed) - 1

    @property
    def may_overflow(self) -> bool:
        return self.largest_dividend // max(self.smallest_divisor, 1) > self.largest_quotient

    @property
    def method(self) -> Method:
        hidden = self.secret_divisor and not self.divisor.exact
        if self.is_wide:
            return Method.WIDE_SERIAL if hidden else Method.WIDE_RECIPROCAL
        if hidden:
            return Method.NEWTON
        return Method.CONSTANT if self.divisor.exact and self.divisor.low else Method.RECIPROCAL

    @property
    def newton_steps(self) -> int:
        """Each doubles the bits that are right, from one."""
        return max(self.largest_dividend.bit_length() - 1, 1).bit_length()

    @property
    def corrections(self) -> int:
        """By how much the estimate of the quotient can fall short."""
        if self.method is Method.NEWTON:
            return 2 if self.largest_dividend >> 62 else 1
        return int((self.largest_dividend + 1) * max(self.largest_divisor, 2) > WORD)


def is_integer_division(operation: Operation) -> bool:
    return operation.instruction.mnemonic in (Mnemonic.DIV, Mnemonic.IDIV)


def _divisor_field(operation: Operation) -> Field | None:
    """None for a divisor in memory."""
    instruction = operation.instruction
    return registers.fields(instruction.op0_register)[0] if instruction.op0_kind == OpKind.REGISTER else None


def shape_of(views: AnalysisRuns, block: Block, position: int) -> Shape:
    operation = block.operations[position]
    field, signed = _divisor_field(operation), operation.instruction.mnemonic == Mnemonic.IDIV
    width = field.width if field else 8 * MemorySizeExt.size(operation.instruction.memory_size)
    halves = (Field(RAX, 8, 8) if width == 8 else Field(RDX, 0, width)), Field(RAX, 0, width)
    wanted = (*map(register, halves), register(field) if field else Expr("load", width))

    high, low, divisor = (value.number for value in _evaluate(views.strict, block, position, wanted))
    secret = any(either(_evaluate(run, block, position, wanted)[-1].labels) & labels for run, labels in views.tainted)

    view = intervals.signed if signed else intervals.unsigned
    high = view(high, width)
    is_zero = high.exact and high.low == 0
    halved = is_zero and not (signed and view(low, width).low < 0)
    halved = halved or (signed and _is_sign_extended(block, position, width))
    if halved:
        dividend = view(low, width)
    else:
        low = intervals.unsigned(low, width)
        dividend = Range((high.low << width) + low.low, (high.high << width) + low.high, 1)
    return Shape(width, signed, halved, dividend, view(divisor, width), secret)


def _evaluate(run: Interpreter, block: Block, position: int, wanted: tuple[Expr, ...]) -> list[Value]:
    operation, state = list(run.replay(block))[position]
    loaded = run.loaded(operation, state)
    return [run.executor.evaluate(expr, state, loaded) for expr in wanted]


def _is_sign_extended(block: Block, position: int, width: int) -> bool:
    for operation in reversed(block.operations[:position]):
        if operation.access.writes & registers.bits((RAX, RDX)):
            return bool(operation.instruction.mnemonic == _EXTENSIONS.get(width))
    return False
