"""The start, the span and the stride of a secret address, as polynomials in public values."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from math import ceil, floor, gcd
from typing import Literal

from vectbin.analysis.bounds.run_time.elimination import Eliminator
from vectbin.analysis.bounds.run_time.forms import Forms, Moment
from vectbin.analysis.bounds.run_time.growth import Growth, growth
from vectbin.analysis.bounds.run_time.matching import WitnessMatcher
from vectbin.analysis.bounds.run_time.polynomials import Polynomial, Symbol
from vectbin.analysis.bounds.run_time.witnesses import Witness
from vectbin.analysis.bounds.terms import AnalysisRuns
from vectbin.analysis.domain.labels import OverBudget
from vectbin.analysis.domain.place_names import describe_object
from vectbin.analysis.domain.roots import Kind, Root
from vectbin.analysis.domain.values import ValueNumber
from vectbin.ir import clone_ids
from vectbin.ir.instruction import Operation
from vectbin.ir.registers import ARGUMENTS
from vectbin.ir.x86 import LINE
from vectbin.policy.model import OwnedArray, Policy

Needs = Literal["masks", "readable", "writable"]
"""What a sweep must know of its bytes. With masks, nothing."""


@dataclass(frozen=True, eq=False)
class RunTimeExtent:
    """The address is `start` plus at most `span`."""

    moment: Moment
    start: Polynomial
    span: Polynomial
    step: int
    """It is expected to divide every offset."""
    stride: Polynomial | None
    """For the rows of a matrix, of which only one element each is wanted: how far apart they are."""
    witnesses: tuple[Witness, ...] = ()
    """If there are any, the extent is what they cover. The polynomials only describe that."""

    @property
    def is_declared(self) -> bool:
        return any(witness.array for witness in self.witnesses)

    def as_array(self, size: int) -> tuple[int, int, int] | None:
        """If it lies in an array that one argument points to and another counts: those two, and an element's size."""
        last = self.start + self.span
        if floor(last.constant) + size > 0:
            return None  # it goes on past that count, as with a mask
        pointers = [symbol for symbol in last.symbols() if self.start.at((symbol,)) == 1]
        counts = [(x, factor) for x, factor in last.variable.terms.items() if x[0] not in pointers]
        match list(map(_argument, pointers)), counts:
            case [int(pointer)], [((length,), element)] if element >= 1:
                return None if (count := _argument(length)) is None else (pointer, count, ceil(element / size) * size)
        return None


class RunTimeExtents:
    """For the addresses in one function."""

    def __init__(self, views: AnalysisRuns, policy: Policy) -> None:
        self._views = views
        self._declared = [x for x in _owned_arrays(policy) if x.function == views.strict.function.address]
        self._found: dict[tuple[int, Needs], RunTimeExtent | None] = {}

    @cached_property
    def forms(self) -> Forms:
        return Forms(self._views)

    @cached_property
    def eliminator(self) -> Eliminator:
        return Eliminator(self.forms)

    @cached_property
    def witnesses(self) -> WitnessMatcher:
        return WitnessMatcher(self.eliminator, self._declared)

    def of(self, operation: Operation, size: int, needs: Needs) -> RunTimeExtent | None:
        if (key := (operation.address, needs)) not in self._found:
            try:
                self._found[key] = self._find(operation, size, needs)
            except OverBudget:
                self._found[key] = None
        return self._found[key]

    def growth_of(self, operation: Operation) -> Growth | None:
        with suppress(OverBudget):
            if found := self._address(operation):
                return growth(self.eliminator, *found)
        return None

    def _address(self, operation: Operation) -> tuple[Moment, Polynomial] | None:
        moment = self.forms.moments(self.forms.function.block_of[operation.address].address).get(operation.address)
        return moment and (moment, self.forms.of(moment, operation.access.memory[0].address))

    def _find(self, operation: Operation, size: int, needs: Needs) -> RunTimeExtent | None:
        if (at := self._address(operation)) is None:
            return None
        (moment, address), block = at, at[0].block
        bounded = self._by_index(moment, address)
        if (bounded and needs == "masks") or size & size - 1:
            return bounded if needs == "masks" else None
        ranges = self._ranges(block, address, size, bounded)
        matches = (self.witnesses.of(moment, start, stop, size, needs == "writable") for start, stop in ranges)
        found = next(filter(None, matches), None) or self.witnesses.by_samples(moment, needs == "writable")
        if not found:
            return None
        first, step = found[0], gcd(size, *((address - witness.start).common_divisor() for witness in found))
        return RunTimeExtent(moment, first.start, first.stop - first.start - size, step, None, tuple(found))

    def _ranges(
        self, block: int, address: Polynomial, size: int, bounded: RunTimeExtent | None
    ) -> Iterator[tuple[Polynomial, Polynomial | None]]:
        """The bytes that a witness should have. A signed index stays in the array that one shows it to start."""
        secrets = [symbol for symbol in address.symbols() if not self.eliminator.is_public(symbol, block)]
        origin = address.given(dict.fromkeys(secrets, Polynomial.of(0)))
        if bounded:
            stop = bounded.start + bounded.span + size
            yield bounded.start, stop
            if (bounded.start - origin).variable.sign < 0 < (stop - origin).variable.sign:
                yield origin, stop
        else:
            yield (origin, None) if secrets else self._over_loop(block, address, size)

    def _over_loop(self, block: int, address: Polynomial, size: int) -> tuple[Polynomial, Polynomial]:
        """The bytes of a public access, in all iterations of the innermost loop that moves it."""
        loops = (x for x in self.forms.structure.loops() if block in x.blocks)
        moving = (x for x in loops if any(symbol.block in x.blocks for symbol in address.symbols()))
        loop = min(moving, key=lambda x: len(x.blocks), default=None)
        low, high = self.eliminator.over_loop(address, block, loop.head) if loop else (None, None)
        return (low, (high or address) + size) if low else (address, address + size)

    def _by_index(self, moment: Moment, address: Polynomial) -> RunTimeExtent | None:
        block, eliminator = moment.block, self.eliminator
        secrets = [symbol for symbol in address.symbols() if not eliminator.is_public(symbol, block)]
        factors = [factor for symbol in secrets if (factor := address.factor_of(symbol))]
        if not secrets or len(factors) < len(secrets):
            return None
        # The index is bounded by itself, so that its bound is a whole number of steps.
        step = gcd(*(int(x) for factor in factors for x in factor.terms.values()))
        if len(secrets) == 1 and (sign := factors[0].sign):
            part, scale = Polynomial.of(secrets[0]) * sign, factors[0] * sign
        else:
            secret = {x: by / step for x, by in address.terms.items() if any(symbol in secrets for symbol in x)}
            part, scale = Polynomial(secret), Polynomial.of(step)
        if (ends := eliminator.ends(part, block)) is None:
            return None
        low, high = ends
        start, span = address - (part - low) * scale, (high - low) * scale
        if not (_has_pointer(start) and _has_pointer(start + span)) or span.is_at_most_zero:
            return None
        if any(factor.denominator != 1 for factor in low.terms.values()):
            return RunTimeExtent(moment, start, span, 1, None)
        return RunTimeExtent(moment, start, span, step, None if scale.is_constant and step <= LINE else scale)


def _owned_arrays(policy: Policy) -> Iterator[OwnedArray]:
    """Bytes of a fixed length count too. A witness finds them even if a strict run has lost their pointer."""
    yield from policy.owned_arrays
    for place in policy.owned:
        if place.index < len(ARGUMENTS) and not place.path and place.start == 0 and place.stop:
            yield OwnedArray(place.function, place.index, place.stop, None)


def in_words(form: Polynomial) -> str:
    """As in `4*arg2 - 4`."""
    text = ""
    for monomial, factor in sorted(form.terms.items(), key=lambda term: (not term[0], term[1] < 0, abs(term[1]))):
        number = [str(abs(factor))] * (abs(factor) != 1 or not monomial)
        text += f" {'+' if factor > 0 else '-'} {'*'.join([*number, *map(_name, monomial)])}"
    return text.removeprefix(" + ").strip() or "0"


def _name(symbol: Symbol) -> str:
    if symbol.name is None:
        return "(a value)"
    if isinstance(symbol.name, Root):
        return f"{symbol.name.key:#x}" if symbol.name.in_file else describe_object(symbol.name)
    at, which = symbol.name.definition
    if at is not None:
        return f"(a value from {clone_ids.address_of(at):#x})"
    root = Root(Kind.INPUT, which[1], which[0]) if isinstance(which, tuple) else Root(Kind.INPUT, which)
    return describe_object(root).removesuffix("->")


def _argument(symbol: Symbol) -> int | None:
    at, which = symbol.name.definition if isinstance(symbol.name, ValueNumber) else (0, None)
    return ARGUMENTS.index(which) if at is None and which in ARGUMENTS else None


def _has_pointer(form: Polynomial) -> bool:
    return any(symbol.is_pointer and form.at((symbol,)) == 1 for symbol in form.symbols())
