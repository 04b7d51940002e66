"""Where a tree has more values than there are registers, those that are needed last wait on the stack.

This is Belady's rule. A value is stored where it is made, which comes before every place that may load it, and a copy
that was loaded serves only up to the next label. So it does not matter which arm of a branch has run.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import count
from math import inf

from vectbin.codegen.inst import SCOPE_BYTES, Inst, Operand, virtual
from vectbin.ir.function import Block
from vectbin.passes.memory.vectorize.builder import COPY, TreeBuilder, is_value

_HOME = "home"
"""No instruction: the value with the second operand's number has been written, to the first operand."""
_SLOT = "slot"
"""No instruction: the first operand is loaded with the value that has the second one's number."""


def spill(code: TreeBuilder, registers: int, start: int) -> int:
    """Returns the bytes that it takes of the stack scope, from `start` on."""
    tree, entering, spiller = code.tree, code.drop_dead(), _Spiller(registers)
    held: dict[Block, dict[int, Operand]] = {tree.root: {}}
    for block, steps in tree.steps.items():
        leaving = {number for child in tree.children[block] for number in entering[child]}
        lists = [code.before[step] for step in steps if step in code.before]
        spiller.run(lists, {n: value for n, value in held[block].items() if n in entering[block]}, leaving)
        held |= dict.fromkeys(tree.children[block], spiller.held)
    size = max((spiller.widths[number] // 8 for number in spiller.loaded), default=0)
    slots: dict[Block, dict[int, int]] = {tree.root: {}}
    most = 0
    for block, steps in tree.steps.items():
        taken = {number: slot for number, slot in slots[block].items() if number in entering[block]}
        lists = [code.before[step] for step in steps if step in code.before]
        last = {x.operands[1].number: x for insts in lists for x in insts if x.name == _SLOT}
        leaving = {number for child in tree.children[block] for number in entering[child]}
        for insts in lists:
            old, insts[:] = list(insts), []
            for inst in old:
                if inst.name not in (_HOME, _SLOT):
                    insts.append(inst)
                elif (number := inst.operands[1].number) in spiller.loaded:
                    slot = taken.setdefault(number, next(n for n in count() if n not in taken.values()))
                    operands = inst.operands[0].at(spiller.widths[number]), SCOPE_BYTES + (start + size * slot)
                    is_load, most = inst.name == _SLOT, max(most, slot + 1)
                    insts.append(Inst("vmovdqu", operands if is_load else operands[::-1], defines=is_load))
                    if inst is last.get(number) and number not in leaving:
                        del taken[number]
        slots |= dict.fromkeys(tree.children[block], taken)
    return size * most


class _Spiller:
    def __init__(self, registers: int) -> None:
        self._registers = registers
        self.held: dict[int, Operand] = {}
        """For each value that is in a register, that virtual one: its own, or a copy."""
        self.loaded: set[int] = set()
        self.widths: dict[int, int] = {}
        self._uses: dict[int, list[float]] = {}

    def run(self, lists: list[list[Inst]], held: dict[int, Operand], leaving: Collection[int]) -> None:
        """Rewrite the code of one block."""
        self.held, self._uses = held, defaultdict(list, {number: [inf] for number in leaving})
        for position, inst in reversed(list(enumerate(inst for insts in lists for inst in insts))):
            for number in _values(inst):
                self._uses[number].append(position)
        for insts in lists:
            insts[:] = [new for inst in insts for new in self._rewritten(inst)]

    def _rewritten(self, inst: Inst) -> Iterator[Inst]:
        if inst.name == ":":
            self.held = {number: value for number, value in self.held.items() if value.number == number}
        named, first = _values(inst), inst.operands[0]
        result = first.number if is_value(first) else None
        is_new = result is not None and (inst.defines or (inst.name == COPY and result not in self.held))
        reads = [number for number in named if number != result or not is_new]
        for number in (number for number in reads if number not in self.held):
            self._make_room(reads)
            self.held[number] = virtual("vector")
            self.loaded.add(number)
            yield Inst(_SLOT, (self.held[number], Operand("number", number=number)))
        names = {number: self.held[number].number for number in reads}
        for number in named:
            self._uses[number].pop()
        for number in (number for number in reads if not self._uses[number]):
            del self.held[number]
        if result is not None and is_new:
            self._make_room(())
            self.held[result] = first if inst.defines else virtual("vector")
            names[result] = self.held[result].number
            self.widths[result] = first.width
        inst = inst.changed(lambda x: x._replace(number=names[x.number]) if is_value(x) else x)
        yield inst._replace(defines=is_new)
        if result is not None:
            yield Inst(_HOME, (inst.operands[0], Operand("number", number=result)))

    def _make_room(self, kept: Collection[int]) -> None:
        if len(self.held) == self._registers:
            del self.held[max((number for number in self.held if number not in kept), key=self._next_use)]

    def _next_use(self, number: int) -> float:
        return self._uses[number][-1]


def _values(inst: Inst) -> list[int]:
    return list(dict.fromkeys(register.number for register in inst.registers() if is_value(register)))
