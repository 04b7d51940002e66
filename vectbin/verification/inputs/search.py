"""Choose public inputs on which the original returns, and that between them run most of its code."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import permutations

from vectbin.analysis.models.by_value import Rounding
from vectbin.analysis.models.imports import STAND_INS
from vectbin.verification.inputs.buffers import DEFAULT_NUMBER, ArgSpan, Inputs, NewBuffer, Public
from vectbin.verification.inputs.shapes import CallShape
from vectbin.verification.inputs.subject import Subject
from vectbin.verification.tracer import abi
from vectbin.verification.tracer.address_map import AddressMap
from vectbin.verification.tracer.failure import Failure, TimedOut, TooLong
from vectbin.verification.tracer.trace import Recording

_NUMBERS = (DEFAULT_NUMBER, 1, 0, 8, 32, 64, 128, 256, 10, 24, 5, 12, 14, 67, 192, 2, 3, 4, 6, 7)
"""Lengths in bytes, bits and blocks, round counts and modes."""
_SMALL = (0, 15)
_MOST_NARROWED = 32
_MOST_ATTEMPTS = 400
_MOST_STEPS = 30_000_000
"""In all attempts together. Neither limit is a time, so that two runs choose the same inputs."""
_LARGEST_GUESS = 1 << 24
_MOST_CHOICES, _MOST_FOR_SITES = 4, 12
_C_LIBRARY = re.compile(r"libc[.-]|ld-linux|\[vdso")


@dataclass(frozen=True)
class Attempt:
    inputs: Inputs
    reached: frozenset[int]
    """The file's instructions that ran."""
    steps: int
    compared: abi.Bits
    """The bits of the registers that may hold a result, and not just the scratch of the C library."""
    failure: Failure | None


def choose(original: Subject, function: int, shape: CallShape) -> list[Attempt]:
    """The best first. If no input was found on which the call returns, the one that got furthest."""
    chosen = _Search(original, function, shape).run(shape.inputs)
    if shape.declared_sizes:
        # With an unmapped page behind a declared extent, no length is chosen that goes past it.
        exact = replace(shape.inputs, sizes={**shape.declared_sizes, **shape.inputs.sizes})
        within = _Search(original, function, shape).run(exact)
        if not within[0].failure and _sites(within, shape) >= _sites(chosen, shape):
            return [replace(attempt, inputs=replace(attempt.inputs, sizes=shape.inputs.sizes)) for attempt in within]
    return chosen


def _sites(attempts: list[Attempt], shape: CallShape) -> set[int]:
    return {site for attempt in attempts for site in attempt.reached & shape.sites}


def _leftovers(original: Subject, recording: Recording) -> abi.Bits:
    if not recording.traces:  # a set-up call failed
        return {}
    process, trace, translator = original.process, recording.traces[0], original.process.reader.translator
    places, code = AddressMap(original.image, trace.mappings), list[bytes]()
    imports = ((at, STAND_INS.get(slot.symbol or "")) for at, slot in original.image.own.relocations.items())
    rounding = {process.tracee.word(places.bias + at): model for at, model in imports if isinstance(model, Rounding)}
    since_return = 0
    for addresses in (translator.blocks[block].addresses for block in reversed(trace.blocks)):
        if model := rounding.get(addresses[0]):
            return abi.leftovers(code[:since_return], 0 if model.to_integer else model.width)
        if _C_LIBRARY.match((places.find(addresses[0]) or ("",))[0] or ""):
            slots = (
                at for at, r in original.image.own.relocations.items() if abi.WIDE_RESULT.fullmatch(r.symbol or "")
            )
            wide = {process.tracee.word(places.bias + slot) for slot in slots}
            return {} if wide & recording.addresses else abi.leftovers(code)
        code += (translator.instructions[address] for address in addresses)
        if places.in_file(addresses[:1]):
            since_return = len(code)
    return {}


class _Search:
    def __init__(self, original: Subject, function: int, shape: CallShape) -> None:
        self._original, self._function, self._shape = original, function, shape
        self._attempts = self._steps = 0

    def run(self, start: Inputs) -> list[Attempt]:
        # A large secret count would use up the whole search.
        wide = [span for span in self._shape.indices if span not in start.ranges]
        if wide and isinstance(self._attempt(start, _LARGEST_GUESS).failure, TooLong):
            narrowed = replace(start, ranges={**start.ranges, **dict.fromkeys(wide, _SMALL)})
            start = start if self._attempt(narrowed, _LARGEST_GUESS).failure else narrowed
        best = self._repair(self._attempt(start))
        if best.failure:
            return [best]
        first, working = best, [best]
        while True:
            working += (attempt for attempt in self._each(self._variations(best.inputs)) if not attempt.failure)
            further = max(working, key=lambda attempt: self._gain(attempt, frozenset()))
            if further is best:
                break
            best = further
        chosen, covered = [best], best.reached
        while True:
            extra = max(working, key=lambda attempt: self._gain(attempt, covered))
            sites, instructions = self._gain(extra, covered)
            if not instructions or len(chosen) >= (_MOST_FOR_SITES if sites else _MOST_CHOICES):
                # A length of zero can run all of the file's code, and give an import nothing to do.
                is_longer = first.reached & self._shape.sites and all(first.steps > one.steps for one in chosen)
                return [*chosen, first] if is_longer else chosen
            chosen.append(extra)
            covered |= extra.reached

    def _gain(self, attempt: Attempt, covered: frozenset[int]) -> tuple[int, int]:
        new = attempt.reached - covered
        return len(new & self._shape.sites), len(new)

    def _repair(self, best: Attempt) -> Attempt:
        """Change one thing at a time, for as long as the call gets further."""
        shorter = []
        while best.failure:
            before = best
            for attempt in self._each(self._repairs(best.inputs)):
                # Returning at once, as with a length of zero, is worth less than crashing later.
                if (len(attempt.reached), not attempt.failure) > (len(best.reached), not best.failure):
                    best = attempt
                    if not best.failure:
                        return best
                elif not attempt.failure:
                    shorter.append(attempt)
            if best is before:
                useful = [attempt for attempt in shorter if attempt.reached & self._shape.sites]
                return max(useful, key=lambda attempt: len(attempt.reached), default=best)
        return best

    def _variations(self, inputs: Inputs) -> Iterator[Inputs]:
        arguments = [span for span in self._shape.doubtful if not span.buffer]
        # A length that was taken for a pointer may only make the function return an error.
        yield from (inputs.with_value(s, DEFAULT_NUMBER) for s in arguments if inputs.values.get(s) == NewBuffer())
        # So may a secret argument that is too large.
        wide = (s for s in self._shape.indices if not s.buffer and s not in inputs.ranges and s not in inputs.values)
        yield from (replace(inputs, ranges={**inputs.ranges, span: _SMALL}) for span in wide)
        numbers = [span for span in (*self._shape.numbers, *arguments) if isinstance(inputs.values.get(span), int)]
        yield from (inputs.with_value(s, n) for n in _NUMBERS for s in numbers if self._suits(n, s, inputs))
        yield from (inputs.with_value(s, bounds[-1]) for s, bounds in self._shape.bounds.items() if s in numbers)

    def _repairs(self, inputs: Inputs) -> Iterator[Inputs]:
        spans = (*self._shape.numbers, *self._shape.doubtful)
        pointer = NewBuffer()
        yield from (inputs.with_value(span, pointer) for span in spans if self._suits(pointer, span, inputs))
        for one, other in permutations((span for span in spans if not span.buffer), 2):
            if inputs.values.get(one) == pointer and other in self._shape.numbers:
                yield inputs.with_value(one, DEFAULT_NUMBER).with_value(other, pointer)
        wide = [span for span in self._shape.indices if span not in inputs.ranges]
        yield from (replace(inputs, ranges={**inputs.ranges, span: _SMALL}) for span in wide[:_MOST_NARROWED])
        for number in _NUMBERS:
            yield from (inputs.with_value(span, number) for span in spans if self._suits(number, span, inputs))

    def _each(self, candidates: Iterator[Inputs]) -> Iterator[Attempt]:
        for inputs in candidates:
            if self._attempts >= _MOST_ATTEMPTS or self._steps >= _MOST_STEPS:
                return
            yield self._attempt(inputs, _LARGEST_GUESS)

    def _attempt(self, inputs: Inputs, largest: int = _LARGEST_GUESS << 4) -> Attempt:
        original, recording, failure = self._original, Recording(compared=False), None
        try:
            original.record(self._function, inputs, 0, recording, largest)
        except Failure as caught:
            failure = caught
        self._attempts += _MOST_ATTEMPTS if isinstance(failure, TimedOut) else 1
        self._steps += recording.steps
        addresses = recording.addresses
        if failure and failure.at is not None:
            addresses |= original.process.reader.translator.leading_to(failure.at)
        reached = original.process.places.in_file(addresses)
        compared = abi.compared(inputs.returns, _leftovers(original, recording))
        return Attempt(inputs, frozenset(reached), recording.steps, compared, failure)

    def _suits(self, value: Public, span: ArgSpan, inputs: Inputs) -> bool:
        size, bounds = span.stop - span.start, self._shape.bounds.get(span)
        if value == inputs.values.get(span, None if span.buffer else DEFAULT_NUMBER):
            return False
        return value in (bounds or range(1 << 8 * size)) if isinstance(value, int) else size == 8 and not bounds
