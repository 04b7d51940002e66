"""Vector instructions on values that are assigned once, which may live from one block of a tree into the next."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from vectbin.codegen import watch
from vectbin.codegen.builder import Builder
from vectbin.codegen.inst import HAS_AES, Inst, Operand, RegisterKind, as_operands, symbol, virtual
from vectbin.codegen.linear_scan import Assignment, linear_scan
from vectbin.ir import registers
from vectbin.ir.function import Block
from vectbin.passes.memory.vectorize.flow import Tree
from vectbin.passes.memory.vectorize.words import TreeStep

USE = "use"
"""No instruction: it keeps a value until here, or sets a register aside from here on."""
COPY = "vmovdqa32"
_AVX2_NAMES = {"vmovdqa32": "vmovdqa", "vmovdqu32": "vmovdqu", "vpandd": "vpand", "vpord": "vpor", "vpxord": "vpxor"}


@dataclass(eq=False)
class Vector:
    """In a vector or a mask register."""

    register: Operand
    twins: dict[int, Sequence[int]] = field(default_factory=dict)
    """For some lanes, all that hold the same."""

    def at(self, width: int) -> Operand:
        return self.register.at(width) if self.register.kind == "vector" else self.register


class Deferred(Vector):
    """Its code is written where it is first used, so that it takes no register until then."""

    def __init__(self, make: Callable[[], Vector], twins: Mapping[int, Sequence[int]] = {}) -> None:
        self._make, self.twins = make, dict(twins)

    @cached_property
    def register(self) -> Operand:  # type: ignore[override]
        return self._make().register


_Source = Vector | Operand | int


class VectorBuilder(Builder):
    """Scalar code in it works on public values. It may change the flags, so they must be dead.

    Instructions go by their names in AVX-512, even if the target `is_narrow`.
    """

    def __init__(self, lanes: int, live: int) -> None:
        """`lanes` is the number of dwords in a vector that passes from one batch to another."""
        super().__init__()
        self.lanes, self.whole, self.is_narrow, self._live = lanes, 32 * lanes, lanes == 4, live
        self.under_secret_masks: set[int] = set()
        """The virtual registers that are loaded so."""

    @property
    def has_flags(self) -> bool:
        """Whether they are dead."""
        return not self._live & registers.FLAGS

    def copy(self, source: Vector | Operand) -> Vector:
        return self.make(COPY, self.whole, source)

    def make(
        self, name: str, width: int, *sources: _Source, mask: Vector | None = None, kind: RegisterKind = "vector"
    ) -> Vector:
        """A new value. Each `Vector` is taken at the `width`. Under a `mask`, a load leaves the other lanes zero."""
        result, zeroing = Vector(virtual(kind)), mask is not None and len(sources) == 1
        self.add(_inst(name, width, (result, *sources), mask)._replace(defines=True, zeroing=zeroing))
        return result

    def scratch(self, width: int) -> Operand:
        """A register for the next macro to work in."""
        self.add(Inst(USE, (register := virtual("vector").at(width),), defines=True))
        return register

    def update(self, name: str, width: int, first: Vector, *sources: _Source, mask: Vector | None = None) -> Vector:
        """The same for an instruction that reads its destination, which starts as `first`."""
        result = self.copy(first)
        self.add(_inst(name, width, (result, *sources), mask))
        return result

    def insert(self, into: Vector | None, slot: int, word: Operand) -> Vector:
        """With a word of the program's from a dword on, and else as `into`, or zero."""
        result = self.copy(into) if into else Vector(virtual("vector"))
        operands = as_operands((result.at(self.whole), slot, word.width // 8, word))
        self.add(Inst("enter_word", operands, is_macro=True, defines=not into))
        return result

    def broadcast(self, word: Operand, width: int) -> Vector:
        """Of a dword or a qword of the program's."""
        source = self.insert(None, 0, word).at(128) if word.is_register and self.is_narrow else word
        return self.make(f"vpbroadcast{'q' if word.width == 64 else 'd'}", width, source)

    def arms(
        self, first: Callable[[], list[Vector]], label: Operand, second: Callable[[], list[Vector]]
    ) -> list[Vector]:
        """What `second` computes if earlier code has jumped to `label`, and what `first` does if not.

        Registers are assigned as if both ran in turn, so neither may use a value that the other makes.
        """
        results, done = [self.copy(vector) for vector in first()], self.label()
        self.put("jmp", done)
        self.place(label)
        for result, vector in zip(results, second(), strict=True):
            self.put(COPY, result.at(self.whole), vector.at(self.whole))
        self.place(done)
        return results

    def hand_over(self, insts: Sequence[Inst], stub: Builder) -> None:
        """Add some of its code to a stub, once the vector registers are real."""
        names = _AVX2_NAMES if self.is_narrow else {}
        stub.add(*(inst._replace(name=names.get(inst.name, inst.name)) for inst in insts if inst.name != USE))
        if any(HAS_AES in inst.operands for inst in insts):
            stub.tags.add("aes")
        if any(inst.name.startswith("vgf2p8") for inst in insts):
            stub.tags.add("gfni")
        if any(inst.name == watch.TEST for inst in insts):
            stub.tags.add("recheck")


class TreeBuilder(VectorBuilder):
    def __init__(self, tree: Tree, lanes: int) -> None:
        super().__init__(lanes, registers.EVERYTHING)
        self.tree, self.step = tree, tree.steps[tree.root][0]
        """`step` is where instructions are added."""
        self.before: dict[TreeStep, list[Inst]] = defaultdict(list)
        self.compared: dict[TreeStep, set[tuple[int, bytes]]] = defaultdict(set)
        """The writable tables that a step's code takes to have been compared: their addresses and contents."""

    @property
    def has_flags(self) -> bool:
        return not self.step.live & registers.FLAGS

    def add(self, *insts: Inst) -> None:
        self.before[self.step] += insts

    def keep_until(self, step: TreeStep, vector: Vector) -> None:
        self.before[step].append(Inst(USE, (symbol(""), vector.register)))

    def allocate(self, choices: Mapping[str, Iterable[int]]) -> dict[Block, Assignment]:
        """Assign the kinds of register in `choices`. Raises Refusal."""
        entering, assigned = self.drop_dead(), dict[Block, Assignment]()
        start: dict[Block, Assignment] = {self.tree.root: {}}
        for block, steps in self.tree.steps.items():
            insts, children = [x for step in steps for x in self.before.get(step, ())], self.tree.children[block]
            held = {number: register for number, register in start[block].items() if number in entering[block]}
            leaving = {number for child in children for number in entering[child]}
            assigned[block] = linear_scan(insts, held, leaving, lambda x: choices.get(str(x.kind), [x.number]))
            start |= dict.fromkeys(children, assigned[block])
        return assigned

    def drop_dead(self) -> dict[Block, set[int]]:
        """Drop what nothing uses. Returns the values that each block is entered with."""
        entering: dict[Block, set[int]] = {}
        for block, steps in reversed(self.tree.steps.items()):
            live = entering[block] = {number for child in self.tree.children[block] for number in entering[child]}
            for step in filter(self.before.__contains__, reversed(steps)):
                self.before[step] = needed(self.before[step], live)
        return entering


def needed(insts: Sequence[Inst], live: set[int]) -> list[Inst]:
    """Without what nothing uses. `live` has the values that are used after them, and gets those used before."""
    kept = []
    for inst in reversed(insts):
        result = inst.operands[0]
        if not is_value(result) or result.number in live:
            kept.append(inst)
            live.update(register.number for register in inst.registers() if is_value(register))
            live.difference_update([result.number] * inst.defines)
    return kept[::-1]


def is_handed_over(inst: Inst) -> bool:
    """Whether `keep_until` added it. It comes last at its step, and has what the program's instruction takes."""
    return inst.name == USE and not inst.defines


def is_value(operand: Operand) -> bool:
    return operand.is_virtual and operand.kind != "general"


def _inst(name: str, width: int, sources: Sequence[_Source], mask: Vector | None) -> Inst:
    operands = as_operands(source.at(width) if isinstance(source, Vector) else source for source in sources)
    return Inst(name, operands, mask.register if mask else None)


def width_for(lanes: int) -> int:
    """That of the narrowest register with so many dwords."""
    return 128 if lanes <= 4 else 256 if lanes <= 8 else 512
