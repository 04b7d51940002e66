"""Follow registers and stack slots as forms through a tree of blocks, each entered only from its parent."""

from collections.abc import Iterable, Mapping

from vectbin.analysis.domain.state import State
from vectbin.analysis.domain.strict_memory import is_exposed
from vectbin.analysis.interp.fixpoint import Interpreter
from vectbin.codegen import operands
from vectbin.ir import registers
from vectbin.ir.function import Block
from vectbin.ir.instruction import Operation
from vectbin.ir.semantics import Expr, leaves
from vectbin.passes.memory.vectorize import words, xor_forms
from vectbin.passes.memory.vectorize.candidates import Candidate
from vectbin.passes.memory.vectorize.held import HeldForms, slot_at
from vectbin.passes.memory.vectorize.linear import Evaluator, NotLinear, has_plain_operand, is_plain
from vectbin.passes.memory.vectorize.words import Element, Recipe, Slot, TreeStep, Word
from vectbin.passes.memory.vectorize.xor_forms import Form

_GENERAL = registers.bits(registers.GENERAL)
_FEW = 2
"""Words that are better combined in the vector than before they enter it."""
_MAX_AGE = 3
"""In levels of lookups. A value that draws on older ones would keep too many vectors alive."""


class Tree:
    def __init__(
        self,
        root: Block,
        children: Mapping[Block, list[Block]],
        candidates: Mapping[int, Candidate],
        live: Mapping[int, int],
        run: Interpreter,
    ) -> None:
        """`run` is a strict run of the function."""
        self.root, self.children = root, children
        self.steps: dict[Block, list[TreeStep]] = {}
        """A block comes before its children."""
        self.ends: dict[Block, HeldForms] = {}
        self.elements: list[Element] = []
        self.uses: list[Form] = []
        """All values made from elements that must be exact: indices, and whatever other code gets to see."""
        self.disjoint: list[tuple[Form, Form]] = []
        self._candidates, self._live, self._run = candidates, live, run
        pending: list[tuple[Block, TreeStep | None, HeldForms]] = [
            (root, None, HeldForms({at: Word(64, 0, entered=at).form for at in registers.GENERAL}))
        ]
        while pending:
            block, previous, held = pending.pop()
            self._held = self.ends[block] = HeldForms(held.registers, dict(held.slots), held.intact)
            self._follow(block, previous)
            pending += [(child, self.steps[block][-1], self._held) for child in children[block]]

    def _follow(self, block: Block, step: TreeStep | None) -> None:
        inside = {child.address for child in self.children[block]}
        leaving = {to: self._live.get(to, registers.EVERYTHING) for to in block.edges}
        live = [*(self._live[operation.address] for operation in block.operations), xor_forms.union(leaving.values())]
        steps = self.steps[block] = []
        self._retired = 0
        for position, (_, state) in enumerate(self._run.replay(block)):
            step = TreeStep(block, position, step, step.time + 1 if step else 0, live[position], self._held.registers)
            steps.append(step)
            if step.leaves:
                self._show_registers(step.live)
            self._step(step, state, live[position + 1])
        self._show_registers(xor_forms.union(needed for to, needed in leaving.items() if to not in inside))
        self._settle(steps[-1])

    def _settle(self, last: TreeStep) -> None:
        """What scalar code alone has made from several words is passed on as one."""
        held = self._held
        for at in registers.members(last.live & _GENERAL & ~last.operation.access.writes):
            made_of = list(xor_forms.owners(held.registers[at]))
            if len(made_of) > _FEW and not any(words.is_computed(word) or word.entered is not None for word in made_of):
                new = _word_for(held.registers[at], last)
                held.registers, last.registers = held.registers | {at: new}, last.registers | {at: new}

    def _show(self, parts: Iterable[Form]) -> None:
        self.uses += [form for form in parts if words.elements_of(form)]

    def _show_registers(self, locations: int) -> None:
        self._show(self._held.registers[at] for at in registers.members(locations & _GENERAL))

    def _step(self, step: TreeStep, state: State, live_after: int) -> None:
        operation, held = step.operation, self._held
        semantics, access = operation.semantics, operation.access
        candidate = self._candidates.get(operation.address)
        loads = [self._look_up(step, candidate)] if candidate else self._load(step, state)
        if not candidate:
            addresses = leaves(*(use.address for use in access.memory))
            self._show_registers(registers.bits(leaf.value for leaf in addresses if leaf.op == "register"))
        evaluator, after = Evaluator(held.registers, loads), dict(held.registers)
        stored: list[Form | None]
        try:
            if not is_plain(operation, live_after) or not (semantics.writes or semantics.stores):
                raise NotLinear
            results = [evaluator.result(write.data) for write in semantics.writes]
            stored = [evaluator.result(store.data) for store in semantics.stores]
        except NotLinear:
            stored = [None] * len(semantics.stores)
            self._opaque(step, evaluator, after, operands.data_registers(operation) if candidate else access.reads)
        else:
            for ((location, offset, width), _), result in zip(semantics.writes, results, strict=True):
                kept = xor_forms.masked(after[location], ~((1 << width) - 1 << offset))
                after[location] = xor_forms.xor(kept, xor_forms.shifted(result, offset))
            self._show(form for form in stored if form)
            self.disjoint += evaluator.disjoint
            step.removable = True
        # A load stays, since it may be there to fault; but a lookup's is replaced anyway, and the stack is mapped.
        safe = not access.memory or bool(candidate) or (not semantics.stores and bool(self._slot(operation, state)))
        step.removable &= safe and not semantics.stores and not access.writes & registers.FLAGS & live_after
        step.removable &= bool(access.results) and not operands.uses_stack_pointer(operation)
        held.registers = after
        for store, form in zip(semantics.stores, stored, strict=True):
            address = self._run.executor.evaluate(store.address, state)
            held.store(address, store.size, form if store.certain else None, is_exposed(state.objects))
        if operation.instruction.is_string_instruction or operation.is_fence:
            held.forget()

    def _opaque(self, step: TreeStep, evaluator: Evaluator, after: dict[int, Form], reads: int) -> None:
        """The instruction makes new words out of exact operands."""
        operation = step.operation
        inputs = [*evaluator.loads, *(self._held.registers[at] for at in registers.members(reads & _GENERAL))]
        self._show(inputs)
        level, writes = words.level_of(*inputs), operation.semantics.writes
        recipe: Recipe | None = None
        if len(writes) == 1 and not operation.semantics.stores and is_plain(operation, 0):
            evaluator.disjoint = []
            recipe = evaluator.recipe(operation)
        if recipe:
            fresh = any(words.is_computed(w) and w.level == level for w in xor_forms.owners(recipe.left, recipe.right))
            step.removable = True
            recipe = recipe if fresh else None
        narrow = {w.field.location for w in writes if w.field.width == 64 and _is_dword(w.data)}
        for at in registers.members(operation.access.writes & _GENERAL):
            after[at] = Word(32 if at in narrow or recipe else 64, step.time + 1, level, recipe=recipe).form

    def _look_up(self, step: TreeStep, candidate: Candidate) -> Form:
        level = words.level_of(self._index(candidate)) + 1
        if level != self._retired:
            self._retire(step, level - 1)
        self._retired, index = level, self._index(candidate)
        self._show([index])
        element = Element(8 * candidate.lookup.size, step.time, level, candidate=candidate, step=step, index=index)
        self.elements.append(element)
        return element.form

    def _index(self, candidate: Candidate) -> Form:
        cut = candidate.field
        source = xor_forms.shifted(self._held.registers[candidate.location], -32 * cut.high, 32)
        return xor_forms.masked(xor_forms.rotated(source, -cut.rotation), cut.mask & (1 << candidate.bits) - 1)

    def _retire(self, step: TreeStep, level: int) -> None:
        """Leave values from before the lookups of `level` to scalar code, which has had time to finish them.

        Otherwise the two halves of a Feistel network would each be a longer XOR after every round.
        """

        def is_old(form: Form) -> bool:
            made_of = list(xor_forms.owners(form))
            levels: list[int] = [word.level for word in made_of if words.is_computed(word)]
            if not levels:
                carried = not level and any(word.entered is not None for word in made_of)
                return len(made_of) > (1 if level else _FEW) and not carried
            return max(levels) < level or min(levels) < level - _MAX_AGE

        held = self._held
        for at in registers.members(step.live & _GENERAL):
            if is_old(form := held.registers[at]):
                self._show([form])
                held.registers = step.registers = held.registers | {at: _word_for(form, step)}
        held.slots |= {slot: None for slot, form in held.slots.items() if form and is_old(form)}

    def _slot(self, operation: Operation, state: State) -> Slot | None:
        loads = operation.semantics.loads
        return slot_at(self._run.executor.evaluate(loads[0].address, state)) if loads else None

    def _load(self, step: TreeStep, state: State) -> list[Form]:
        operation, held = step.operation, self._held
        loads = operation.semantics.loads
        if len(loads) != 1 or loads[0].size not in (1, 2, 4, 8) or not has_plain_operand(operation):
            return []
        size, slot = loads[0].size, self._slot(operation, state)
        if slot and (known := held.read(slot, size)) is not None:
            return [known]
        step.loaded = word = Word(8 * size, step.time)
        if slot:
            word.entered = slot if held.is_as_entered(slot, size) else None
            held.write(slot, size, word.form)
        return [word.form]


def _word_for(form: Form, step: TreeStep) -> Form:
    """A new word that stands for what a register holds before a step."""
    return Word(64 if xor_forms.ones(form) >> 32 else 32, step.time, words.level_of(form)).form


def _is_dword(data: Expr) -> bool:
    return data.op == "zero_extend" and data.args[0].width <= 32
