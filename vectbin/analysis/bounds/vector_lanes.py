"""The range of the elements that vector code stores in a local array, such as indices that were reduced ahead of use.

The interpreter knows nothing of lanes. Code that treats them all alike is run here on every value of one lane instead.
The range is a guess all the same, since an element may be read that was never written, so it needs a guard.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property, reduce
from typing import NamedTuple

from iced_x86 import OpKind, RegisterExt

from vectbin.analysis.domain import intervals, roots
from vectbin.analysis.domain.intervals import Range
from vectbin.analysis.domain.state import State
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interp.fixpoint import Interpreter
from vectbin.ir import registers
from vectbin.ir.function import Ending
from vectbin.ir.instruction import Operation
from vectbin.ir.semantics import leaves, signed

_WIDTHS = {"b": 8, "w": 16, "d": 32}
_MOVE = re.compile(r"v?mov(dq[au]|[au]ps)")
_WIDENING = re.compile(r"v?(?:punpck[lh]|pmovzx)(bw|wd|bd)")
_ARITHMETIC = re.compile(r"v?p(add|sub|srl|sll|mull|mulhu|mulh|minu)([bwd])")
_OPERATORS: dict[str, Callable[[int, int, int], int]] = {
    "add": lambda a, b, _: a + b,
    "sub": lambda a, b, _: a - b,
    "srl": lambda a, b, _: a >> b,
    "sll": lambda a, b, _: a << b,
    "mull": lambda a, b, _: a * b,
    "mulhu": lambda a, b, width: a * b >> width,
    "mulh": lambda a, b, width: signed(a, width) * signed(b, width) >> width,
    "minu": lambda a, b, _: min(a, b),
}


class _Lanes(NamedTuple):
    """What every lane of a vector holds."""

    width: int
    numbers: Sequence[int]
    """For each value of a lane of the input, or just one for a constant."""
    input: tuple[object, ...] = ()
    """The address that it was loaded from, and how its lanes have moved since."""


class _Unknown(Exception):
    pass


class StoredLanes:
    def __init__(self, run: Interpreter) -> None:
        self._run, self._result = run, cache(self._computed)

    def range_at(self, address: Value, width: int) -> Range | None:
        """Of the numbers that a load from a local array finds, if vectors fill it."""
        root, offsets = address.parts[0]
        if (
            not root.is_local
            or not roots.is_bounded(offsets)
            or width not in _WIDTHS.values()
            or 8 * offsets.step != width
        ):
            return None
        try:
            stores = list(self._stores(address))
            if not any(op.access.memory[0].size >= 16 for op, _ in stores):
                return None
            found = (self._stored(operation, state, width) for operation, state in stores)
            return reduce(lambda a, b: intervals.join(a, b, width), found)
        except _Unknown:
            return None

    @cached_property
    def _steps(self) -> dict[Operation, State]:
        blocks = (self._run.function.blocks[at] for at in self._run.entering)
        return {operation: state for block in blocks for operation, state in self._run.replay(block)}

    def _stores(self, address: Value) -> Iterator[tuple[Operation, State]]:
        (root, reach), run = address.parts[0], self._run
        for operation, state in self._steps.items():
            block = run.function.block_of[operation.address]
            passed = registers.ARGUMENTS if block.ending is Ending.CALL and operation is block.operations[-1] else ()
            if any(other == root for at in passed for other, _ in run.machine.get(state, at).parts):
                raise _Unknown
            for use in (use for use in operation.access.memory if use.writes):
                near = (x for other, x in run.executor.evaluate(use.address, state).parts if other == root)
                if any(x.low < reach.high + reach.step and reach.low < x.high + use.size for x in near):
                    yield operation, state

    def _stored(self, operation: Operation, state: State, width: int) -> Range:
        stores = operation.semantics.stores
        if len(stores) == 1 and stores[0].data.width == width:
            return self._run.executor.evaluate(stores[0].data, state, self._run.loaded(operation, state)).number
        if not _MOVE.fullmatch(operation.text.split()[0]):
            raise _Unknown
        numbers = self._operand(operation, 1, width).numbers
        return intervals.make(min(numbers), max(numbers), 1, width)

    def _operand(self, operation: Operation, number: int, width: int) -> _Lanes:
        instruction = operation.instruction
        if instruction.op_kind(number) == OpKind.IMMEDIATE8:
            return _Lanes(width, [instruction.immediate8])
        if instruction.op_kind(number) == OpKind.MEMORY:
            return self._loaded(operation, width)
        if not RegisterExt.is_vector_register(instruction.op_register(number)):
            raise _Unknown
        location = registers.fields(instruction.op_register(number))[0].location
        block = self._run.function.block_of[operation.address].operations
        writers = [op for op in block[: block.index(operation)] if op.access.writes >> location & 1][-1:]
        writers = writers or [op for op in self._steps if op.access.writes >> location & 1]
        if len(writers) != 1 or (writers[0] in block and block.index(writers[0]) >= block.index(operation)):
            raise _Unknown
        return self._result(writers[0], width)

    def _loaded(self, operation: Operation, width: int) -> _Lanes:
        use, image = operation.access.memory[0], self._run.machine.memory.image
        at = self._run.executor.evaluate(use.address, self._steps[operation]).file_address
        if at is not None and image.is_read_only(at, at + use.size):
            data = image.read(at, use.size)
            if data != data[: width // 8] * (8 * use.size // width):
                raise _Unknown
            return _Lanes(width, [int.from_bytes(data[: width // 8], "little")])
        names = (self._run.executor.evaluate(leaf, self._steps[operation]).vn for leaf in leaves(use.address))
        # Dwords are too many to try, so they may only be masked and shifted, which these two show the ends of.
        return _Lanes(width, range(1 << width) if width <= 16 else [0, (1 << width) - 1], (use.address, *names))

    def _computed(self, operation: Operation, width: int) -> _Lanes:
        instruction, name = operation.instruction, operation.text.split()[0]
        first, last = instruction.op_count - 2, instruction.op_count - 1
        if instruction.op_mask or instruction.op_count < 2:
            raise _Unknown
        if _MOVE.fullmatch(name):
            return self._operand(operation, last, width)
        if name in ("pxor", "vpxor", "xorps") and instruction.op_register(first) == instruction.op_register(last):
            return _Lanes(width, [0])
        if (match := _WIDENING.fullmatch(name)) and _WIDTHS[match[1][1]] == width:
            narrow, is_unpack = _WIDTHS[match[1][0]], "unpck" in name
            if is_unpack and list(self._operand(operation, last, narrow).numbers) != [0]:
                raise _Unknown
            lanes = self._operand(operation, first if is_unpack else last, narrow)
            return _Lanes(width, lanes.numbers, lanes.input and (*lanes.input, name))
        if name in ("psrldq", "vpsrldq") and instruction.immediate8 == 8:  # to widen the upper half
            lanes = self._operand(operation, first, width)
            return lanes._replace(input=lanes.input and (*lanes.input, name))
        match = _ARITHMETIC.fullmatch(name)
        if not (match and _WIDTHS[match[2]] == width) and name not in ("pand", "vpand"):
            raise _Unknown
        left, right = self._operand(operation, first, width), self._operand(operation, last, width)
        wide = left if left.input else right
        is_monotone = not match or match[1] in ("srl", "minu")
        if (left.input and right.input and left.input != right.input) or (len(wide.numbers) == 2 and not is_monotone):
            raise _Unknown
        if match and match[1] in ("srl", "sll") and instruction.op_kind(last) != OpKind.IMMEDIATE8:
            raise _Unknown
        apply = _OPERATORS[match[1]] if match else lambda a, b, _: a & b
        sides = (x.numbers if x.input else [*x.numbers] * len(wide.numbers) for x in (left, right))
        return _Lanes(width, [apply(a, b, width) % (1 << width) for a, b in zip(*sides, strict=True)], wide.input)
