"""The code that stands for one `div` or `idiv`: magnitudes, the checks for a fault, a core, and the signs."""

from vectbin.codegen.builder import Builder
from vectbin.codegen.inst import PREDICATE, RAX, RDX, Operand, general
from vectbin.codegen.stub import Stub
from vectbin.passes.division.strategy import WORD, Method, Shape

_AH = Operand("high byte", 8)


def divide(shape: Shape, divisor: Operand, live: int) -> Stub:
    code, results = _Divider(shape), RAX.locations | RDX.locations
    code.tags.add("limit")
    code.fetch_divisor(divisor)
    code.fetch_dividend()
    code.take_magnitudes()
    code.check_before()
    code.core()
    code.check_after()
    code.give_results()
    return code.stub(live | results, results)


class _Divider(Builder):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.divisor, self.low, self.high, self.spare = map(self.general, ("divisor", "low", "high", "spare"))
        self.quotient_sign, self.remainder_sign = map(self.general, ("quotient sign", "remainder sign"))

    def fetch_divisor(self, source: Operand) -> None:
        if self.shape.divisor.exact:
            self.put("mov", self.divisor, self.shape.divisor.low)
            return
        if source.kind == "high byte":
            self.put("mov", self.divisor, general(source.number))
            self.put("shr", self.divisor, 8)
            source = self.divisor.at(8)
        self.fetch(self.divisor, source, self.shape.signed)

    def fetch_dividend(self) -> None:
        shape, width = self.shape, self.shape.width
        if width < 32:
            self.put("mov", self.general("old rax"), RAX)
            self.put("mov", self.general("old rdx"), RDX)
        if shape.halved or width == 8:
            self.fetch(self.low, RAX.at(width if shape.halved else 16), shape.signed)
            return
        self.fetch(self.low, RAX.at(width))
        self.fetch(self.high, RDX.at(width), shape.signed)
        if width < 64:
            self.put("shl", self.high, width)
            self.put("or", self.low, self.high)

    def take_magnitudes(self) -> None:
        if not self.shape.has_signs:
            return
        self.put("mov", self.quotient_sign, self.divisor)
        self.put("sar", self.quotient_sign, 63)
        self.macro("divide_sign", self.divisor, self.quotient_sign)
        self.put("mov", self.remainder_sign, self.high if self.shape.is_wide else self.low)
        self.put("sar", self.remainder_sign, 63)
        self.put("xor", self.quotient_sign, self.remainder_sign)
        if self.shape.is_wide:
            self.put("xor", self.high, self.remainder_sign)
        self.macro("divide_sign", self.low, self.remainder_sign)
        if self.shape.is_wide:
            self.put("sbb", self.high, self.remainder_sign)

    def check_before(self) -> None:
        shape = self.shape
        if shape.is_wide:
            self.put("cmp", self.high, self.divisor)
            self.macro("divide_check", "ae", self.spare, PREDICATE)
        elif not shape.smallest_divisor:
            self.put("test", self.divisor, self.divisor)
            self.macro("divide_check", "z", self.spare, PREDICATE)
        divides = shape.method in (Method.RECIPROCAL, Method.WIDE_RECIPROCAL)
        if divides and not (shape.divisor.exact and shape.divisor.low):
            with self.when(predicated=True):  # a decoy's zero becomes one
                self.put("cmp", self.divisor, 1)
                self.put("adc", self.divisor, 0)

    def core(self) -> None:
        shape, wide = self.shape, (self.high, self.low, self.divisor, self.spare)
        match shape.method:
            case Method.WIDE_RECIPROCAL:
                self.macro("divide_wide_public", *wide, self.general("wide"), self.general("rest"))
            case Method.WIDE_SERIAL:
                self.macro("divide_wide_secret", *wide)
            case Method.CONSTANT:
                self.put("mov", RAX, (WORD - 1) // shape.largest_divisor)
            case Method.RECIPROCAL:
                self.macro("divide_reciprocal", self.divisor)
            case Method.NEWTON:
                sizes = shape.largest_divisor.bit_length(), shape.newton_steps
                self.macro("divide_newton", self.spare, self.divisor, *sizes)
                self.put("mov", RAX, self.spare)
        if shape.method in (Method.CONSTANT, Method.RECIPROCAL, Method.NEWTON):
            self.macro("divide_multiply", self.low, self.divisor, shape.corrections)

    def check_after(self) -> None:
        """A negative quotient may be one larger."""
        if self.shape.may_overflow and self.shape.largest_quotient < WORD - 1:
            self.put("mov", self.spare, self.shape.largest_quotient)
            if self.shape.has_signs:
                self.put("sub", self.spare, self.quotient_sign)
            self.put("cmp", RAX, self.spare)
            self.macro("divide_check", "a", self.spare, PREDICATE)

    def give_results(self) -> None:
        width = self.shape.width
        if self.shape.has_signs:
            self.macro("divide_sign", RAX, self.quotient_sign)
            self.macro("divide_sign", RDX, self.remainder_sign)
        if width == 32:
            self.put("mov", RAX.at(32), RAX.at(32))
            self.put("mov", RDX.at(32), RDX.at(32))
        if width == 8:
            self.put("mov", _AH, RDX.at(8))
        if width < 32:
            self.put("mov", self.low, RAX)
            self.put("mov", self.spare, RDX)
            self.put("mov", RAX, self.general("old rax"))
            self.put("mov", RDX, self.general("old rdx"))
            self.put("mov", RAX.at(16), self.low.at(16))
        if width == 16:
            self.put("mov", RDX.at(16), self.spare.at(16))
