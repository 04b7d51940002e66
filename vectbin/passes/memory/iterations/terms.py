"""Values as terms over the state at the head of a loop. Equal terms are one object."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Literal, NamedTuple

from vectbin.ir import semantics
from vectbin.ir.semantics import Operator

Kind = Operator | Literal["lookup", "lanes"]
"""A `register`, a `load` and an `address` are as in `Expr`, but see `Terms`. `lanes` has a term in each iteration."""
_COMMUTING = ("add", "mul", "and", "or", "xor")
_HUGE = 1 << 16


class Unsuitable(Exception):
    """The loop does something that a batch cannot."""


@dataclass(frozen=True, eq=False)
class Term:
    kind: Kind
    width: int
    args: tuple["Term", ...]
    value: int
    serial: int
    """Greater than those of its arguments."""
    ones: int
    """The bits that may be set."""
    size: int
    """Its nodes, if it is written as a tree. A lookup counts as huge."""


class Address(NamedTuple):
    base: Term
    offset: int

    def moved(self, by: int) -> "Address":
        return Address(self.base, self.offset + by)


def mask(width: int) -> int:
    return (1 << width) - 1


def words_of(offsets: Iterable[int]) -> Iterator[tuple[int, int]]:
    """Bytes in rising order, as the offsets and sizes of words of 1, 2, 4 or 8."""
    for _, members in groupby(enumerate(offsets), lambda numbered: numbered[1] - numbered[0]):
        run = [offset for _, offset in members]
        while run:
            length = min(1 << len(run).bit_length() - 1, 8)
            yield run[0], length
            del run[:length]


def parts_of(term: Term) -> Iterator[Term]:
    """Of a small term, and itself."""
    for arg in term.args:
        yield from parts_of(arg)
    yield term


class Terms:
    """Makes them, simplified."""

    def __init__(self, is_fixed: bool) -> None:
        """`is_fixed` is whether the file is always loaded at one address."""
        self.all: dict[tuple[Kind, int, tuple[Term, ...], int], Term] = {}
        self.file = self.constant(0) if is_fixed else self.make("address", 64)

    def make(self, kind: Kind, width: int, args: tuple[Term, ...] = (), value: int = 0) -> Term:
        key = kind, width, args, value
        if key not in self.all:
            ones = value if kind == "constant" else _ones(kind, width, args) & mask(width)
            size = _HUGE if kind == "lookup" else min(1 + sum(arg.size for arg in args), _HUGE)
            self.all[key] = Term(*key, len(self.all), ones, size)
        return self.all[key] if self.all[key].ones or kind == "constant" else self.constant(0, width)

    def constant(self, value: int, width: int = 64) -> Term:
        return self.make("constant", width, value=value & mask(width))

    def register(self, location: int) -> Term:
        return self.make("register", 64, value=location)

    def load(self, address: Address, size: int) -> Term:
        """What those bytes hold at the head."""
        return self.make("load", 8 * size, (address.base,), address.offset)

    def at(self, address: Address) -> Term:
        return self.apply("add", address.base, address.offset)

    def apply(self, kind: Kind, left: Term, right: Term | int) -> Term:
        """One of `semantics.BINARY`."""
        width = left.width
        right = self.constant(right, width) if isinstance(right, int) else right
        if left.kind == "constant" and kind in _COMMUTING:
            left, right = right, left
        if right.kind != "constant":
            is_none = left is right and kind in ("sub", "xor")
            return self.constant(0, width) if is_none else self.make(kind, width, (left, right))
        if left.kind == "constant":
            return self.constant(semantics.compute(kind, width, left.value, right.value), width)  # type: ignore[arg-type]
        if kind == "sub":
            return self.apply("add", left, -right.value)
        if kind == left.kind == "add" and left.args[1].kind == "constant":
            return self.apply("add", left.args[0], left.args[1].value + right.value)
        if (kind == "and" and not left.ones & ~right.value) or (kind not in ("and", "mul") and not right.value):
            return left
        return self.make(kind, width, (left, right))

    def resize(self, term: Term, width: int) -> Term:
        """Truncate or zero-extend."""
        if term.width == width:
            return term
        if term.kind == "constant":
            return self.constant(term.value, width)
        first = term.args[0] if term.args else term
        is_lossless = term.kind == "truncate" and first.ones == term.ones
        if term.kind == "zero_extend" or is_lossless or (term.kind == "truncate" and width < term.width):
            return self.resize(first, width)
        if width > term.width:
            return self.make("zero_extend", width, (term,))
        if term.kind == "or" and not first.ones & mask(width):
            return self.resize(term.args[1], width)
        is_shifted = term.kind == "shr" and term.args[1].kind == "constant"
        loaded, skipped = (first, term.args[1].value) if is_shifted else (term, 0)
        if loaded.kind == "load" and not skipped % 8 and skipped + width <= loaded.width:
            return self.load(Address(loaded.args[0], loaded.value + skipped // 8), width // 8)
        return self.make("truncate", width, (term,))

    def sign_extend(self, term: Term, width: int) -> Term:
        if term.kind == "constant":
            return self.constant(semantics.signed(term.value, term.width), width)
        return self.make("sign_extend", width, (term,)) if term.ones >> term.width - 1 else self.resize(term, width)

    def bits(self, term: Term, first: int, width: int) -> Term:
        return self.resize(self.apply("shr", term, first), width)

    def rebuilt(self, term: Term, args: list[Term]) -> Term:
        """The same operator on other arguments."""
        if term.kind in semantics.BINARY:
            return self.apply(term.kind, *args)
        return (self.sign_extend if term.kind == "sign_extend" else self.resize)(args[0], term.width)

    def summands(self, term: Term, factor: int = 1) -> dict[Term, int]:
        """A term of 64 bits as a sum of multiples of others. A number in it is a multiple of the constant 1."""
        first, last = (term.args[0], term.args[-1]) if term.args else (term, term)
        if term.kind == "constant":
            parts = [{self.constant(1): factor * term.value}]
        elif term.kind in ("add", "sub"):
            parts = [self.summands(first, factor), self.summands(last, factor if term.kind == "add" else -factor)]
        elif term.kind in ("shl", "mul") and last.kind == "constant":
            parts = [self.summands(first, factor << last.value if term.kind == "shl" else factor * last.value)]
        elif term.kind == "zero_extend" and first.kind == "add" and _never_wraps(first):
            parts = [self.summands(self.resize(arg, 64), factor) for arg in first.args]
        else:
            parts = [{term: factor}]
        sums = {x: semantics.signed(sum(part.get(x, 0) for part in parts), 64) for part in parts for x in part}
        return {x: by for x, by in sums.items() if by}

    def address(self, summands: dict[Term, int]) -> Address:
        """Sums that differ by a constant get the same base."""
        base = self.constant(0)
        for term in sorted(summands.keys() - {self.constant(1)}, key=lambda x: x.serial):
            base = self.apply("add", base, term if summands[term] == 1 else self.apply("mul", term, summands[term]))
        return Address(base, summands.get(self.constant(1), 0))


def _never_wraps(addition: Term) -> bool:
    left, right = addition.args
    return right.kind == "constant" and left.ones + right.value <= mask(addition.width)


def _ones(kind: Kind, width: int, args: tuple[Term, ...]) -> int:
    first, last = (args[0], args[-1]) if args else (None, None)
    if first is None or last is None:
        return -1
    match kind:
        case "and":
            return first.ones & last.ones
        case "or" | "xor":
            return first.ones | last.ones
        case "add":
            return mask((first.ones + last.ones).bit_length())
        case "shl" | "shr" if last.kind == "constant":
            return semantics.compute(kind, width, first.ones, last.value)
        case "shr":
            return mask(first.ones.bit_length())
        case "zero_extend" | "truncate" | "lanes":
            return first.ones
    return -1
