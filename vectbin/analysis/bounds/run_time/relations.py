"""What an operator says of its result, and a comparison of its sides, as polynomials that are at most zero."""

from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from itertools import chain

from iced_x86 import Mnemonic

from vectbin.analysis.bounds.run_time.polynomials import Polynomial, Symbol
from vectbin.ir import registers
from vectbin.ir.instruction import Operation
from vectbin.ir.semantics import Expr

RESIZES = ("truncate", "zero_extend", "sign_extend")
_MAX_DIVISOR = 1 << 16


def of_operator(
    symbol: Symbol,
    operation: Operation,
    expr: Expr,
    form_of: Callable[[Expr], Polynomial],
    is_secret: Callable[[Expr], bool],
    signs: Iterable[Symbol],
) -> Iterator[Polynomial]:
    """`signs` are the symbols that are some value's sign bit."""
    result = Polynomial.of(symbol)

    def below(limit: Polynomial) -> tuple[Polynomial, Polynomial]:
        return -result + 1 - limit if symbol.is_signed else -result, result + 1 - limit

    if expr.op == "remainder":
        yield from below(form_of(expr.args[1]))
    elif expr.op in ("shr", "sar"):
        whole, count = (form_of(arg) for arg in expr.args)
        if count.is_constant and 0 <= count.constant < expr.width and not takes_sign(expr):
            # A signed division by two adds the sign first. That of an index is zero.
            whole = whole.given(dict.fromkeys(signs, Polynomial.of(0))) if expr.op == "sar" else whole
            unit = Fraction(1, 1 << int(count.constant))
            if count.constant == 32 and (lengths := list(_scaled_lengths(whole))):
                # The secret factor is spread over all 32 bits, so a sum in it wraps and bounds nothing.
                yield from (fact for length in lengths for fact in below(length))
            else:
                yield from (result - whole * unit, whole * unit + unit - 1 - result)
    elif expr.op == "mix" and expr.width >= 32 and (divisor := _divisor(operation)):
        count = form_of(divisor)  # of a quotient, whose dividend is taken to fit in one register
        whole = form_of(Expr("register", expr.width, value=registers.RAX))
        if not count.is_constant:
            yield from (result - whole, -result) if operation.instruction.mnemonic == Mnemonic.DIV else ()
        elif 0 < count.constant < _MAX_DIVISOR:
            unit = 1 / count.constant
            yield from (result - whole * unit, whole * unit + unit - 1 - result)
    elif expr.op == "and":
        first, second = sorted(expr.args, key=is_secret)
        mask = form_of(first)
        if mask.is_constant and mask.constant < 0:
            whole = form_of(second)
            yield from (result - whole, whole + mask + 1 - result)
        elif mask.variable.sign >= 0:
            yield from (-result, result - mask)
            if not mask.is_constant and is_secret(first):
                yield result - form_of(second)
    elif expr.op == "sub" and expr.width >= 32:  # a public one that was not taken apart
        yield from equal(result, form_of(expr))
    elif expr.op in ("or", "xor"):
        left, right = (form_of(arg) for arg in expr.args)
        if not any(side.is_constant and side.constant < 0 for side in (left, right)):
            yield from (-result, result - left - right)


def of_comparison(left: Polynomial, relation: str, right: Polynomial, is_signed: bool) -> list[Polynomial]:
    if relation == "!=" and not right.terms and left.sign > 0 and all(symbol.name for symbol in left.symbols()):
        return [-left + 1]
    if relation in ("==", "!="):
        return equal(left, right) if relation == "==" else _short_of_end(left - right)
    low, high = (left, right) if relation[0] == "<" else (right, left)
    order = low - high + int(len(relation) == 1)
    if is_signed:
        return [order]
    # Compared as unsigned, a difference that is negative counts as large.
    is_public = all(symbol.name for symbol in high.symbols())
    may_wrap = high.constant < 0 if high.is_constant else not is_public and high.sign <= 0
    own = (fact for symbol in high.symbols() if not symbol.name for fact in symbol.facts())
    may_wrap = may_wrap and not any((-high - fact).is_at_most_zero for fact in own)
    return [] if may_wrap else [order, -low]


def _scaled_lengths(product: Polynomial) -> Iterator[Polynomial]:
    """The public factor, if the other is secret. The high half of their product picks an element without a division."""
    factors = ((Polynomial.of(x), rest) for x in product.symbols() if (rest := product.factor_of(x)))
    for pair in (pair for pair in factors if pair[0] * pair[1] == product):
        public = [factor for factor in pair if all(symbol.name for symbol in factor.symbols())]
        yield from (factor for factor in public if len(public) == 1 and not factor.is_constant)


def equal(left: Polynomial, right: Polynomial) -> list[Polynomial]:
    return [left - right, right - left]


def unresized(expr: Expr) -> Expr:
    return unresized(expr.args[0]) if expr.op in RESIZES else expr


def _divisor(operation: Operation) -> Expr | None:
    results = (unresized(data) for _, data in operation.semantics.writes)
    return next((result.args[1] for result in results if result.op == "remainder"), None)


def divides_signed(operation: Operation) -> bool:
    return bool(operation.instruction.mnemonic == Mnemonic.IDIV)


def takes_sign(shift: Expr) -> bool:
    whole, count = shift.args
    return count.op == "constant" and count.value + 1 == (whole.args[0] if whole.op in RESIZES else whole).width


def _short_of_end(difference: Polynomial) -> list[Polynomial]:
    """A counter that is not yet at the value which ends its loop is at least a step short of it."""
    for symbol in sorted(difference.symbols(), key=lambda symbol: symbol.rank, reverse=True):
        own = Polynomial.of(symbol)
        for form in _merged(symbol):
            # A loop that is entered in its middle has a second merge.
            again = (form.given({other: x}) for other in form.symbols() if other is not symbol for x in _merged(other))
            for step in (x - own for x in chain([form], again)):
                if step.is_constant and (by := step.constant * difference.at((symbol,))):
                    return [(difference if by > 0 else -difference) + abs(by)]
    return []


def _merged(symbol: Symbol) -> list[Polynomial]:
    return [choice.form for choice in symbol.choices()] if symbol.is_merge and symbol.choices else []
