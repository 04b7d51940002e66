"""Compute terms for all the iterations of a batch, one in each dword.

Each vector waits in a slot of the stack, unless only the next instruction needs it. Sweeps take most of the time, and
most of the registers.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

from vectbin.codegen.constants import lanes
from vectbin.codegen.inst import virtual
from vectbin.passes.memory.iterations.frame import Frame
from vectbin.passes.memory.iterations.machines import BITS, Machine
from vectbin.passes.memory.iterations.path import Access
from vectbin.passes.memory.iterations.recurrence import LANES, Recurrence
from vectbin.passes.memory.iterations.scalars import Scalars
from vectbin.passes.memory.iterations.terms import Address, Term
from vectbin.passes.memory.vectorize import pages
from vectbin.passes.memory.vectorize.builder import Vector
from vectbin.support.graphs import walk

_MNEMONICS = {"add": "vpaddd", "sub": "vpsubd", "mul": "vpmulld", "and": "vpandd", "or": "vpord", "xor": "vpxord"}
_SHIFTS = {"shl": "vpsll", "shr": "vpsrl"}


class Vectors:
    """Its methods raise Unsuitable."""

    def __init__(self, code: Machine, recurrence: Recurrence, scalars: Scalars, frame: Frame) -> None:
        self._code, self._recurrence, self._terms = code, recurrence, recurrence.terms
        self._scalars, self._frame = scalars, frame

    def compute(self, results: Sequence[Term]) -> None:
        """Leave them in their slots."""
        needed = sorted(walk(results, _operands), key=lambda term: term.serial)
        steps = [term for term in needed if term in results or not self._is_uniform(term)]
        uses = Counter([*results, *(operand for term in steps for operand in _operands(term))])
        held: dict[Term, Vector] = {}
        for term, following in zip(steps, [*steps[1:], None], strict=True):
            if term.kind == "lanes":
                self._gather(term)
                held = {}
                continue
            vector = self._step(term, held)
            for operand in _operands(term):
                uses[operand] -= 1
                if not uses[operand]:
                    self._frame.release(operand)
            if following is None or uses[term] > _operands(following).count(term):
                self._code.put("vmovdqu32", self._frame.slot(term), vector.at(BITS))
            held = {term: vector}

    def _is_uniform(self, term: Term) -> bool:
        """Whether it is the same in all lanes, and so is made anew for each use."""
        return term.kind == "constant" or (
            term.kind == "lanes" and self._recurrence.later(term.args[0], 1) in term.args
        )

    def _gather(self, term: Term) -> None:
        for lane in range(LANES):
            value = self._scalars.value(self._recurrence.later(term.args[0], lane))
            self._code.put("mov", (self._frame.slot(term) + 4 * lane).at(32), value.at(32))

    def _vector(self, held: Mapping[Term, Vector], term: Term) -> Vector:
        code = self._code
        if term in held:
            return held[term]
        if term.kind == "constant":
            return code.make("vmovdqu32", BITS, lanes([term.value] * LANES))
        if not self._is_uniform(term):
            return code.make("vmovdqu32", BITS, self._frame.slot(term))
        (scalar,) = term.args
        if scalar.kind == "load" and scalar.width == 32:
            return code.broadcast(self._scalars.source(Address(scalar.args[0], scalar.value), 4), BITS)
        return code.broadcast(self._scalars.value(scalar).at(32), BITS)

    def _step(self, term: Term, held: Mapping[Term, Vector]) -> Vector:
        code, vector = self._code, partial(self._vector, held)
        if term.kind == "constant":
            return vector(term)
        if term.kind == "lookup":
            return self._look_up(term, vector(term.args[0]))
        left, right = term.args
        if term.kind in _SHIFTS and right.kind == "constant":
            return code.make(f"{_SHIFTS[term.kind]}d", BITS, vector(left), min(right.value, 32))
        name = f"{_SHIFTS[term.kind]}vd" if term.kind in _SHIFTS else _MNEMONICS[term.kind]
        return code.make(name, BITS, vector(left), vector(right))

    def _look_up(self, term: Term, index: Vector) -> Vector:
        code, terms, size = self._code, self._terms, 4 * term.value
        start = terms.address(terms.summands(term.args[1]))
        code.put("lea", table := virtual("general"), self._scalars.address(start))
        fetch = partial(code.sweep, table, size, index)
        if self._recurrence.is_readable(Access(start, size, "lookup")):
            return fetch(None)
        code.tags.add("masked")
        offsets = partial(code.make, "vpslld", BITS, index, 2)
        return pages.sweep(code, table + 0, size // code.step, offsets, [4] * LANES, fetch)


def _operands(term: Term) -> tuple[Term, ...]:
    """Those that are vectors."""
    return () if term.kind == "lanes" else term.args[:1] if term.kind == "lookup" else term.args
