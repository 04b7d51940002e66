"""Polynomials with rational coefficients, in the values of one function."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from math import gcd, prod
from typing import NamedTuple

from vectbin.analysis.domain.roots import Root
from vectbin.analysis.domain.values import ValueNumber

_MAX_MERGES = 4


class Choice(NamedTuple):
    """One of the values that a merge or a conditional move may give."""

    form: "Polynomial"
    block: int | None
    """Where it comes from, or None for the function's entry."""
    facts: "list[Polynomial]"
    """What holds if it is chosen. Like every fact, each says that it is at most zero."""
    case: tuple[Hashable, int | None]
    """What decides, and which way. Other symbols may be decided by the same."""


@dataclass(eq=False)
class Symbol:
    rank: tuple[int, ...]
    """Its definition mentions only lower ones, unless it is a merge."""
    block: int | None
    """Where it is made, or None for an input."""
    name: ValueNumber | Root | None
    """By which added code can find it. A secret has none."""
    is_pointer: bool = False
    facts: Callable[[], Iterable["Polynomial"]] = tuple
    choices: Callable[[], Iterable[Choice]] | None = None
    is_signed: bool = False
    """Whether the code compares, divides or shifts it as a number that may be negative."""
    is_unsigned: bool = False
    """Whether the code extends it with zeros where it may be negative. A signed test then says nothing of it."""
    is_merge: bool = False
    is_carried: bool = False
    """Whether it is a merge at the head of a loop."""
    step: int = 1
    """It divides each of its values."""

    def related(self) -> list["Polynomial"]:
        """Its facts, and the values that it may be given."""
        return [*self.facts(), *(choice.form for choice in (self.choices or tuple)())]


Monomial = tuple[Symbol, ...]


class Polynomial:
    def __init__(self, terms: Mapping[Monomial, Fraction]) -> None:
        self.terms = {monomial: factor for monomial, factor in terms.items() if factor}

    @classmethod
    def of(cls, value: "Polynomial | Symbol | Fraction | int") -> "Polynomial":
        if isinstance(value, Polynomial):
            return value
        return cls({(value,): Fraction(1)} if isinstance(value, Symbol) else {(): Fraction(value)})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __add__(self, other: "Polynomial | Fraction | int") -> "Polynomial":
        return self.combined(Polynomial.of(other), Fraction.__add__)

    def __sub__(self, other: "Polynomial | Fraction | int") -> "Polynomial":
        return self.combined(Polynomial.of(other), Fraction.__sub__)

    def __neg__(self) -> "Polynomial":
        return self * -1

    def __mul__(self, other: "Polynomial | Fraction | int") -> "Polynomial":
        product: dict[Monomial, Fraction] = {}
        for mine, a in self.terms.items():
            for theirs, b in Polynomial.of(other).terms.items():
                monomial = tuple(sorted(mine + theirs, key=lambda symbol: symbol.rank))
                product[monomial] = product.get(monomial, 0) + a * b
        return Polynomial(product)

    def combined(self, other: "Polynomial", merge: Callable[[Fraction, Fraction], Fraction]) -> "Polynomial":
        """Coefficient by coefficient."""
        return Polynomial({x: merge(self.at(x), other.at(x)) for x in self.terms | other.terms})

    def given(self, values: "Mapping[Symbol, Polynomial]") -> "Polynomial":
        """With these in place of their symbols."""
        products = (
            prod((values.get(x) or Polynomial.of(x) for x in m), start=Polynomial.of(by))
            for m, by in self.terms.items()
        )
        return sum(products, Polynomial.of(0))

    def at(self, monomial: Monomial) -> Fraction:
        return self.terms.get(monomial, Fraction())

    @property
    def constant(self) -> Fraction:
        return self.at(())

    @property
    def variable(self) -> "Polynomial":
        return self - self.constant

    @property
    def is_constant(self) -> bool:
        return not any(self.terms)

    @property
    def sign(self) -> int:
        """1 or -1 if all its coefficients have that sign, and else 0."""
        signs = {1 if factor > 0 else -1 for factor in self.terms.values()}
        return signs.pop() if len(signs) == 1 else 0

    @property
    def is_at_most_zero(self) -> bool:
        """Wherever no symbol is negative."""
        return not self.terms or self.sign < 0

    def symbols(self) -> Iterator[Symbol]:
        return iter({symbol: None for monomial in self.terms for symbol in monomial})

    def common_divisor(self, merges: frozenset[Symbol] = frozenset()) -> int:
        """Of all that it can add to the pointers in it. It is itself a choice of each of the `merges`."""

        def of(symbol: Symbol) -> int:
            if symbol in merges:
                return 0
            if symbol.choices and len(merges) < _MAX_MERGES:
                return gcd(*(choice.form.common_divisor(merges | {symbol}) for choice in symbol.choices()))
            return 0 if symbol.is_pointer and not symbol.choices else symbol.step

        # An argument counts as a pointer until it is scaled.
        scaled = (int(by) if abs(by) != 1 or len(x) != 1 else of(x[0]) for x, by in self.terms.items())
        return gcd(*scaled)

    def factor_of(self, symbol: Symbol) -> "Polynomial | None":
        """None unless it is linear in the symbol."""
        having = {x: factor for x, factor in self.terms.items() if symbol in x}
        if any(x.count(symbol) > 1 for x in having):
            return None
        return Polynomial({tuple(other for other in x if other is not symbol): by for x, by in having.items()})
