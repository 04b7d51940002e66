"""Vector instructions on values that are assigned once, and the registers that those values get."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from vectbin.codegen.constant_pool import Pool
from vectbin.codegen.stub import Assignment
from vectbin.ir.function import Block
from vectbin.passes.memory.vectorize.flow import Tree
from vectbin.passes.memory.vectorize.words import Step

Operand = Callable[[Assignment], str]


class Crowded(Exception):
    """More values are live than there are registers."""


@dataclass(eq=False)
class Vector:
    is_mask: bool = False
    twins: dict[int, Sequence[int]] = field(default_factory=dict)
    """For some lanes, all that hold the same."""


@dataclass
class Instruction:
    text: str
    """With `{0}` for the number of the result's register, and `{1}` and so on for the inputs.

    It may also name `{operand}`, `{label}` and the general scratch registers `{first}` and `{second}`.
    """
    result: Vector | None
    inputs: tuple[Vector, ...]
    in_place: bool = False
    """The result takes the register of the first input."""
    operand: Operand | None = None
    reads: int = 0
    """The program's registers that it reads."""
    masked: bool = False
    """It loads under a secret mask."""


_COPY = Instruction("vmovdqa32 zmm{0}, zmm{1}", None, ())


@dataclass
class Placed:
    """The code before one instruction of the program."""

    instructions: list[tuple[Instruction, tuple[int, ...]]] = field(default_factory=list)
    """With the numbers of their registers."""
    numbers: dict[Vector, int] = field(default_factory=dict)


class Code:
    """For one tree."""

    def __init__(self, tree: Tree, pool: Pool) -> None:
        self.tree, self.pool = tree, pool
        self.before: dict[Step, list[Instruction]] = defaultdict(list)
        self.step = tree.steps[tree.root][0]
        """Where instructions are added."""

    def add(self, text: str, *inputs: Vector, **details: Any) -> Vector:
        """The `details` are further fields of the instruction."""
        result = Vector(is_mask=" k{0}" in text)
        self.before[self.step].append(Instruction(text, result, inputs, **details))
        return result

    def scalar(self, text: str, operand: Operand | None = None, reads: int = 0) -> None:
        """Code on public values. It may change the flags, so they must be dead."""
        self.before[self.step].append(Instruction(text, None, (), operand=operand, reads=reads))

    def either(self, jump: str, usual: Callable[[], Vector], otherwise: Callable[[], Vector]) -> Vector:
        """What `otherwise` computes if the conditional `jump` is taken, and what `usual` does if not.

        Registers are assigned as if both ran in turn, so neither may use a value that the other makes.
        """
        label = f"{{label}}_{len(self.before[self.step])}"
        self.scalar(f"{jump} {label}_other")
        result = usual()
        self.scalar(f"jmp {label}_done; {label}_other:")
        joined = self.add("vmovdqa32 zmm{0}, zmm{2}", result, otherwise(), in_place=True)
        self.scalar(f"{label}_done:")
        return joined

    def lanes(self, values: Sequence[int]) -> str:
        """A memory operand with these dwords in its first lanes."""
        return f"[{self.pool.lanes([*values, *[0] * (16 - len(values))])}]"

    def load(self, operand: str, kind: str = "zmm") -> Vector:
        return self.add(f"vmovdqa32 {kind}{{0}}, {operand}")

    def allocate(self, vectors: Sequence[int], masks: Sequence[int]) -> dict[Step, Placed]:
        """Drop what nothing uses, and number the rest. Raises Crowded."""
        entering, dying = self._lifetimes()
        placed: dict[Step, Placed] = defaultdict(Placed)
        start: dict[Block, Mapping[Vector, int]] = {self.tree.root: {}}
        for block, steps in self.tree.steps.items():
            held = {value: number for value, number in start[block].items() if value in entering[block]}
            for step in steps:
                if held and not step.position:
                    placed[step].numbers |= held
                for instruction in self.before.get(step, ()):
                    if id(instruction) in dying:
                        bank = masks if instruction.result and instruction.result.is_mask else vectors
                        _place(instruction, dying[id(instruction)], held, bank, placed[step])
            start |= dict.fromkeys(self.tree.children[block], held)
        return dict(placed)

    def _lifetimes(self) -> tuple[dict[Block, set[Vector]], dict[int, set[Vector]]]:
        """The values that each block is entered with, and those that each needed instruction is the last to use."""
        entering: dict[Block, set[Vector]] = {}
        dying = {}
        for block, steps in reversed(self.tree.steps.items()):
            live = entering[block] = {value for child in self.tree.children[block] for value in entering[child]}
            for instruction in (each for step in reversed(steps) for each in reversed(self.before.get(step, ()))):
                if instruction.result is None or instruction.result in live:
                    live.discard(instruction.result)
                    dying[id(instruction)] = set(instruction.inputs) - live
                    live.update(instruction.inputs)
        return entering, dying


def _place(
    instruction: Instruction, dying: set[Vector], held: dict[Vector, int], bank: Sequence[int], at: Placed
) -> None:
    result, inputs = instruction.result, [held[value] for value in instruction.inputs]
    at.numbers |= dict(zip(instruction.inputs, inputs, strict=True))
    copied = instruction.in_place and instruction.inputs[0] not in dying
    busy = {
        n for value, n in held.items() if result and value.is_mask == result.is_mask and (copied or value not in dying)
    }
    for value in dying:
        del held[value]
    number = inputs[0] if instruction.in_place and not copied else next((n for n in bank if n not in busy), None)
    if number is None:
        raise Crowded
    if result:
        held[result] = at.numbers[result] = number
    if copied:
        at.instructions.append((_COPY, (number, inputs[0])))
    if instruction.text:
        at.instructions.append((instruction, (number, *inputs)))


def kind_for(lanes: int) -> str:
    """The narrowest register with that many dwords."""
    return "xmm" if lanes <= 4 else "ymm" if lanes <= 8 else "zmm"
