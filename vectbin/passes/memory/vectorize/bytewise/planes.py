"""Apply a function of a byte to all 16 of a vector, without a load that depends on them.

`vpshufb` looks up 16 entries. An affine function is the XOR of one such table for each nibble. Any other is cut into
rows of 16 entries: each step lowers the indices by 16, and a negative index gives zero, so a lane gets the XOR of all
rows up to its own. The rows are therefore stored as differences. The two halves of 256 entries go side by side.
"""

from collections.abc import Callable, Mapping
from functools import partial

from vectbin.codegen.constants import data, lanes
from vectbin.codegen.inst import Operand
from vectbin.passes.memory.vectorize import choices, routing
from vectbin.passes.memory.vectorize.builder import Deferred, Vector, VectorBuilder
from vectbin.passes.memory.vectorize.bytewise.algebra import IDENTITY, Box, is_affine
from vectbin.passes.memory.vectorize.bytewise.forms import BYTES, as_dwords, byte_in
from vectbin.passes.memory.vectorize.bytewise.layouts import TableLayout
from vectbin.passes.memory.vectorize.xor_forms import Form

_HALF = 128
_SHARED_ROWS = 4
"""Up to here, the lowered indices are worth a register each."""


def with_aes(code: VectorBuilder, mnemonic: str, source: Vector, without: Callable[[], list[Vector]]) -> Vector:
    """An instruction of AES-NI with a key of zero, and code that does the same on a CPU that lacks it."""
    present, operand = code.label(), source.at(128)
    choices.if_aes(code, present)
    return code.arms(without, present, lambda: [code.make(mnemonic, 128, operand, _repeated(0))])[0]


class Shuffler:
    """Its values are for one arm of a branch."""

    def __init__(self, code: VectorBuilder) -> None:
        self._code = code
        self._applied: dict[tuple[Vector, bytes], Vector] = {}
        self._made: dict[tuple[str, Vector, Operand | int], Vector] = {}

    def elements(self, index: Vector, layouts: Mapping[int, TableLayout]) -> dict[int, Form]:
        """For each position in `index` that has a layout."""
        keys = {at: self.apply(layout.key.before, index) for at, layout in layouts.items()}
        boxed = {}
        for box in dict.fromkeys(layout.key.box for layout in layouts.values() if layout.key.box):
            inputs = {at: byte_in(keys[at], at) for at, layout in layouts.items() if layout.key.box == box}
            boxed[box] = self._boxed(box, routing.combine(self._code, *as_dwords(inputs)))

        def part(at: int, box: Box | None, function: bytes) -> Form:
            key, position = (boxed[box], box.sources.index(at)) if box else (keys[at], at)
            return byte_in(self.apply(function, key), position)

        return {at: layout.element(partial(part, at, layout.key.box)) for at, layout in layouts.items()}

    def apply(self, function: bytes, source: Vector) -> Vector:
        """A byte that is past the function's table gives anything."""
        if IDENTITY.startswith(function):
            return source
        if (source, function) not in self._applied:
            how = self._by_nibbles if len(function) > BYTES and is_affine(function) else self._by_rows
            self._applied[source, function] = Deferred(lambda: how(function, source))
        return self._applied[source, function]

    def _boxed(self, box: Box, source: Vector) -> Vector:
        def swept() -> list[Vector]:
            found = Shuffler(self._code).apply(box.table, source)
            return [self._code.make("vpshufb", 128, found, data(bytes(box.sources)))]

        return with_aes(self._code, box.last, source, swept)

    def _by_nibbles(self, function: bytes, source: Vector) -> Vector:
        low = self._once("vpandd", source, _repeated(15)) if len(function) > _HALF else source
        high = self._once("vpandd", self._once("vpsrlw", source, 4), _repeated(15))
        lower, upper = lanes(function[:BYTES], 1), lanes((value ^ function[0] for value in function[::BYTES]), 1)
        return self._code.make("vpxord", 128, self._look_up(lower, low), self._look_up(upper, high))

    def _by_rows(self, function: bytes, source: Vector) -> Vector:
        code, starts = self._code, range(0, min(len(function), _HALF), BYTES)
        rows = lanes((x ^ function[at - BYTES] if at % _HALF >= BYTES else x for at, x in enumerate(function)), 1)
        index = code.make("vpandd", 128, source, _repeated(_HALF - 1)) if len(function) > _HALF else source
        halves = [self._look_up(rows + half, index) for half in range(0, len(function), _HALF)]
        for start in starts[1:]:
            if len(starts) <= _SHARED_ROWS:
                index = self._once("vpsubb", source, _repeated(start))
            else:
                index = code.make("vpsubb", 128, index, _repeated(BYTES))
            found = (self._look_up(rows + (_HALF * half + start), index) for half in range(len(halves)))
            halves = [code.make("vpxord", 128, *pair) for pair in zip(halves, found, strict=True)]
        return code.make("vpblendvb", 128, *halves, source) if halves[1:] else halves[0]

    def _look_up(self, row: Operand, index: Vector) -> Vector:
        indices = index.at(128)  # its code may be yet to come
        return self._code.make("vpshufb", 128, self._code.copy(row), indices)

    def _once(self, name: str, vector: Vector, constant: Operand | int) -> Vector:
        if (name, vector, constant) not in self._made:
            self._made[name, vector, constant] = self._code.make(name, 128, vector, constant)
        return self._made[name, vector, constant]


def _repeated(byte: int) -> Operand:
    return data(bytes([byte]) * BYTES)
