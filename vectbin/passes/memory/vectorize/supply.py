"""Turn forms of the program's words into vectors: from earlier vectors where possible, else from scalar code."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice, takewhile
from typing import NamedTuple

from vectbin.codegen import constants
from vectbin.codegen.decode import address_of
from vectbin.codegen.inst import Operand, general
from vectbin.ir import registers
from vectbin.passes.memory.aliases import orders_memory
from vectbin.passes.memory.vectorize import routing, xor_forms
from vectbin.passes.memory.vectorize.builder import TreeBuilder, Vector, width_for
from vectbin.passes.memory.vectorize.words import Element, TreeStep, Word
from vectbin.passes.memory.vectorize.xor_forms import DWORD, Dword, Form

_QUARTER = range(4)
_SHIFTS = {"vprolvd": ("vpsllvd", "vpsrlvd"), "vprorvd": ("vpsrlvd", "vpsllvd")}
_MAX_WAIT = 48
"""In instructions."""


class _Capture(NamedTuple):
    """Where scalar code has a word."""

    step: TreeStep
    word: Word
    operand: Operand


@dataclass
class Supply:
    """At one point of a tree."""

    code: TreeBuilder
    known: dict[Dword, Form] = field(default_factory=dict)
    """The dwords that are in vectors, as forms of their lanes."""
    order: list[Vector] = field(default_factory=list)
    """Those vectors, earliest first."""

    def branch(self) -> "Supply":
        return Supply(self.code, dict(self.known), list(self.order))

    def vector(self, lanes: Sequence[Form], cares: Sequence[int], level: int, start: Sequence[Form] = ()) -> Vector:
        """The XOR of forms of words and, with `start`, of vectors. Lookups of `level` are the last to be ready."""
        for word in xor_forms.owners(*lanes):
            if self._is_cooked(word, level) and (word, 0) not in self.known:
                self._cook(word, level)
        scalar = [w for w in xor_forms.owners(*lanes) if not isinstance(w, Element) and not self._is_cooked(w, level)]
        high = {word for form in lanes for (word, number), _ in form if number}
        entered = self._enter([self._find(word, word in high) for word in scalar], len(lanes))
        routed = [xor_forms.substituted(form, lambda unit: entered.get(unit) or self.known[unit]) for form in lanes]
        routed = [xor_forms.xor(*pair) for pair in zip(routed, start, strict=True)] if start else routed
        return routing.combine(self.code, routed, cares, self.order)

    @staticmethod
    def _is_cooked(word: Word, level: int) -> bool:
        """An older word has had time to go through scalar code, which spares the vector units."""
        return word.recipe is not None and word.level >= level

    def _cook(self, word: Word, level: int) -> None:
        assert word.recipe is not None
        mnemonic, *operands = word.recipe
        sides = (self.vector([form] * 4, [DWORD] * 4, level) for form in operands)
        if mnemonic in _SHIFTS and self.code.is_narrow:
            result = _rotated(self.code, mnemonic, *sides)
        else:
            result = self.code.make(mnemonic, 128, *sides)
        result.twins = dict.fromkeys(_QUARTER, _QUARTER)
        self.known[word, 0] = xor_forms.dword(result, 0)
        self.order.append(result)

    def _find(self, word: Word, wide: bool) -> _Capture:
        """The last place that has the word, so that no vector register waits for long."""
        width = 64 if wide else 32
        low = (1 << min(word.width, width)) - 1
        wanted = xor_forms.masked(word.form, low)
        key = next(iter(wanted))
        # A load straight into a vector is cheaper than a move from a register, and worth a short wait.
        near = takewhile(self._may_wait_over, islice(self.code.step.backwards(), _MAX_WAIT))
        recent = any(step.loaded is word for step in near)
        for step in self.code.step.backwards():
            if step.loaded is word:
                return _Capture(step, word, address_of(step.operation.instruction).at(min(width, word.width)))
            for at, form in () if recent else step.registers.items():
                if (
                    key in form
                    and step.live >> at & 1
                    and at != registers.RSP
                    and xor_forms.masked(form, low) == wanted
                ):
                    return _Capture(step, word, general(at, width))
        raise Unavailable

    def _may_wait_over(self, step: TreeStep) -> bool:
        """Borrowed registers cannot be held over a prologue's `mov rbp, rsp`."""
        return not (self.code.is_narrow and orders_memory(step.operation))

    def _enter(self, captures: list[_Capture], lanes: int) -> dict[Dword, Form]:
        """Put the words into vectors, up to four dwords in each."""
        code, now = self.code, self.code.step
        packs: list[list[tuple[_Capture, int]]] = []
        used = 4
        for capture in sorted(captures, key=lambda capture: capture.step.time):
            used += used % 2 * (capture.operand.width == 64)
            if used == 4:
                packs.append([])
                used = 0
            packs[-1].append((capture, used))
            used += 2 if capture.operand.width == 64 else 1
        entered: dict[Dword, Form] = {}
        for pack in packs:
            vector = None
            for capture, slot in pack:
                code.step = capture.step
                vector = (
                    _broadcast(code, capture.operand, lanes)
                    if len(pack) == 1
                    else code.insert(vector, slot, capture.operand)
                )
            for capture, slot in pack:
                entered |= {
                    (capture.word, n): xor_forms.dword(vector, slot + n)
                    for n in range(1 + (capture.operand.width == 64))
                }
        code.step = now
        return entered


class Unavailable(Exception):
    """No register that a stub may read holds a word."""


def _rotated(code: TreeBuilder, mnemonic: str, value: Vector, by: Vector) -> Vector:
    count = code.make("vpandd", 128, by, constants.lanes([31] * 4))
    rest = code.make("vpsubd", 128, code.copy(constants.lanes([32] * 4)), count)
    halves = (code.make(shift, 128, value, n) for shift, n in zip(_SHIFTS[mnemonic], (count, rest), strict=True))
    return code.make("vpord", 128, *halves)


def _broadcast(code: TreeBuilder, word: Operand, lanes: int) -> Vector:
    """From memory this takes no vector unit, and from a register it saves a shuffle."""
    if lanes == 1 or word.width < 32:
        return code.insert(None, 0, word)
    vector, period = code.broadcast(word, width_for(lanes)), word.width // 32
    vector.twins = {first: range(first, max(lanes, 4), period) for first in range(period)}
    return vector
