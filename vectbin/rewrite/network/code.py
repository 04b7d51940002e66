"""Vector instructions on values that are assigned once, and the registers that those values get."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from vectbin.program.function import Block
from vectbin.rewrite.network.flow import Tree
from vectbin.rewrite.network.words import Step
from vectbin.rewrite.pool import Pool
from vectbin.rewrite.stub import Assignment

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
    """With `{0}` for the number of the result's register, `{1}` and so on for the inputs, and `{operand}`."""
    result: Vector | None
    inputs: tuple[Vector, ...]
    in_place: bool = False
    """The result takes the register of the first input."""
    operand: Operand | None = None
    reads: int = 0
    """The program's registers in that operand."""


@dataclass
class Placed:
    """The code before one instruction of the program."""

    lines: list[tuple[str, Operand | None]] = field(default_factory=list)
    numbers: dict[Vector, int] = field(default_factory=dict)

    def render(self, assigned: Assignment) -> list[str]:
        return [text.replace("@", operand(assigned)) if operand else text for text, operand in self.lines]


class Code:
    """For one tree."""

    def __init__(self, tree: Tree, pool: Pool) -> None:
        self.tree, self.pool = tree, pool
        self.before: dict[Step, list[Instruction]] = defaultdict(list)
        self.step = tree.steps[tree.root][0]
        """Where `add` puts instructions."""

    def add(
        self, text: str, *inputs: Vector, in_place: bool = False, operand: Operand | None = None, reads: int = 0
    ) -> Vector:
        result = Vector(is_mask=" k{0}" in text)
        self.before[self.step].append(Instruction(text, result, inputs, in_place, operand, reads))
        return result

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
        at.lines.append((f"vmovdqa32 zmm{number}, zmm{inputs[0]}", None))
    if instruction.text:
        at.lines.append((instruction.text.format(number, *inputs, operand="@"), instruction.operand))


def kind_for(lanes: int) -> str:
    """The narrowest register with that many dwords."""
    return "xmm" if lanes <= 4 else "ymm" if lanes <= 8 else "zmm"
