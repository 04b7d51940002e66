"""Follow registers and stack slots as forms through a tree of blocks, each entered only from its parent."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from vectbin.analysis import roots
from vectbin.analysis.interpret import Interpreter
from vectbin.analysis.state import State
from vectbin.analysis.strict_memory import is_exposed, is_off_stack
from vectbin.program import registers
from vectbin.program.access import memory_operand
from vectbin.program.function import Block
from vectbin.program.operation import Flow, Operation
from vectbin.program.semantics import Expr, leaves
from vectbin.rewrite import holders, operands
from vectbin.rewrite.network import forms, words
from vectbin.rewrite.network.forms import Form
from vectbin.rewrite.network.linear import Evaluator, NotLinear
from vectbin.rewrite.network.probes import Probe
from vectbin.rewrite.network.words import Element, Recipe, Slot, Step, Word
from vectbin.rewrite.stub import Refusal

_GENERAL = registers.bits(registers.GENERAL)
_MAX_AGE = 3
"""In levels of lookups. A value that draws on older ones would keep too many vectors alive."""


@dataclass
class Held:
    """What is where, at one point."""

    registers: dict[int, Form]
    slots: dict[Slot, Form | None] = field(default_factory=dict)
    """None for a byte that has changed in an unknown way."""
    intact: bool = True
    """Whether the other bytes are as they were when the tree started."""

    def read(self, start: Slot, size: int) -> Form | None:
        known = [self.slots.get((start[0], start[1] + byte)) for byte in range(size)]
        parts = [forms.shifted(part, 8 * byte) for byte, part in enumerate(known) if part is not None]
        return forms.xor(*parts) if len(parts) == size else None

    def write(self, start: Slot, size: int, form: Form | None) -> None:
        for byte in range(size):
            self.slots[start[0], start[1] + byte] = None if form is None else forms.shifted(form, -8 * byte, 8)


class Tree:
    def __init__(
        self,
        root: Block,
        children: Mapping[Block, list[Block]],
        probes: Mapping[int, Probe],
        live: Mapping[int, int],
        run: Interpreter,
    ) -> None:
        """`run` is a strict run of the function."""
        self.root, self.children = root, children
        self.steps: dict[Block, list[Step]] = {}
        """A block comes before its children."""
        self.ends: dict[Block, Held] = {}
        self.elements: list[Element] = []
        self.uses: list[Form] = []
        """All values made from elements that must be exact: indices, and whatever other code gets to see."""
        self.disjoint: list[tuple[Form, Form]] = []
        self._probes, self._live, self._run = probes, live, run
        pending: list[tuple[Block, Step | None, Held]] = [
            (root, None, Held({at: Word(64, 0, entered=at).form for at in registers.GENERAL}))
        ]
        while pending:
            block, previous, held = pending.pop()
            self._held = self.ends[block] = Held(held.registers, dict(held.slots), held.intact)
            self._follow(block, previous)
            pending += [(child, self.steps[block][-1], self._held) for child in children[block]]

    def _follow(self, block: Block, step: Step | None) -> None:
        inside = {child.address for child in self.children[block]}
        leaving = {to: self._live.get(to, registers.EVERYTHING) for to in block.edges}
        live = [*(self._live[operation.address] for operation in block.operations), forms.union(leaving.values())]
        steps = self.steps[block] = []
        self._retired = 0
        for position, (_, state) in enumerate(self._run.replay(block)):
            step = Step(block, position, step, step.time + 1 if step else 0, live[position], self._held.registers)
            steps.append(step)
            if step.leaves:
                self._show_registers(step.live)
            self._step(step, state, live[position + 1])
        self._show_registers(forms.union(needed for to, needed in leaving.items() if to not in inside))

    def _show(self, parts: Iterable[Form]) -> None:
        self.uses += [form for form in parts if words.elements_of(form)]

    def _show_registers(self, locations: int) -> None:
        self._show(self._held.registers[at] for at in registers.members(locations & _GENERAL))

    def _step(self, step: Step, state: State, live_after: int) -> None:
        operation, held = step.operation, self._held
        semantics, access = operation.semantics, operation.access
        probe = self._probes.get(operation.address)
        loads = [self._look_up(step, probe)] if probe else self._load(step, state)
        if not probe:
            addresses = leaves(*(use.address for use in access.memory))
            self._show_registers(registers.bits(leaf.value for leaf in addresses if leaf.op == "register"))
        evaluator, after = Evaluator(held.registers, loads), dict(held.registers)
        stored: list[Form | None]
        try:
            if not _is_plain(operation, live_after):
                raise NotLinear
            results = [evaluator.result(write.data) for write in semantics.writes]
            stored = [evaluator.result(store.data) for store in semantics.stores]
        except NotLinear:
            stored = [None] * len(semantics.stores)
            self._opaque(step, evaluator, after, operands.data_registers(operation) if probe else access.reads)
        else:
            for ((location, offset, width), _), result in zip(semantics.writes, results, strict=True):
                kept = forms.masked(after[location], ~((1 << width) - 1 << offset))
                after[location] = forms.xor(kept, forms.shifted(result, offset))
            self._show(form for form in stored if form)
            self.disjoint += evaluator.disjoint
            step.removable = True
        # A load stays, since it may be there to fault; but a lookup's is replaced anyway, and the stack is mapped.
        safe = not access.memory or bool(probe) or (not semantics.stores and bool(self._slot(operation, state)))
        step.removable &= safe and not semantics.stores and not access.writes & registers.FLAGS & live_after
        step.removable &= bool(access.results) and not operands.uses_stack_pointer(operation)
        held.registers = after
        self._store(operation, state, stored)

    def _opaque(self, step: Step, evaluator: Evaluator, after: dict[int, Form], reads: int) -> None:
        """The instruction makes new words out of exact operands."""
        operation = step.operation
        inputs = [*evaluator.loads, *(self._held.registers[at] for at in registers.members(reads & _GENERAL))]
        self._show(inputs)
        level, writes = words.level_of(*inputs), operation.semantics.writes
        recipe: Recipe | None = None
        if len(writes) == 1 and not operation.semantics.stores and _is_plain(operation, 0):
            evaluator.disjoint = []
            recipe = evaluator.recipe(operation)
        if recipe:
            fresh = any(words.is_computed(w) and w.level == level for w in forms.owners(recipe.left, recipe.right))
            step.removable = True
            recipe = recipe if fresh else None
        narrow = {w.field.location for w in writes if w.field.width == 64 and _is_dword(w.data)}
        for at in registers.members(operation.access.writes & _GENERAL):
            after[at] = Word(32 if at in narrow or recipe else 64, step.time + 1, level, recipe=recipe).form

    def _look_up(self, step: Step, probe: Probe) -> Form:
        level = words.level_of(self._index(probe)) + 1
        if level != self._retired:
            self._retire(step, level - 1)
        self._retired, index = level, self._index(probe)
        self._show([index])
        element = Element(8 * probe.lookup.size, step.time, level, probe=probe, step=step, index=index)
        self.elements.append(element)
        return element.form

    def _index(self, probe: Probe) -> Form:
        cut = probe.field
        source = forms.shifted(self._held.registers[probe.location], -32 * cut.high, 32)
        return forms.masked(forms.rotated(source, -cut.rotation), cut.mask & (1 << probe.bits) - 1)

    def _retire(self, step: Step, level: int) -> None:
        """Leave values from before the lookups of `level` to scalar code, which has had time to finish them.

        Otherwise the two halves of a Feistel network would each be a longer XOR after every round.
        """

        def is_old(form: Form) -> bool:
            made_of = list(forms.owners(form))
            levels: list[int] = [word.level for word in made_of if words.is_computed(word)]
            if not levels:
                return level > 0 and len(made_of) > 1
            return max(levels) < level or min(levels) < level - _MAX_AGE

        held = self._held
        for at in registers.members(step.live & _GENERAL):
            if is_old(form := held.registers[at]):
                self._show([form])
                new = Word(64 if forms.ones(form) >> 32 else 32, step.time, words.level_of(form))
                held.registers = step.registers = held.registers | {at: new.form}
        held.slots |= {slot: None for slot, form in held.slots.items() if form and is_old(form)}

    def _slot(self, operation: Operation, state: State) -> Slot | None:
        return self._local(operation.semantics.loads[0].address, state) if operation.semantics.loads else None

    def _local(self, address: Expr, state: State) -> Slot | None:
        place = self._run.executor.evaluate(address, state).place
        return place if place and place[0].is_local else None

    def _load(self, step: Step, state: State) -> list[Form]:
        operation, held = step.operation, self._held
        loads = operation.semantics.loads
        if len(loads) != 1 or loads[0].size not in (1, 2, 4, 8) or not _has_plain_operand(operation):
            return []
        size, slot = loads[0].size, self._slot(operation, state)
        if slot and (known := held.read(slot, size)) is not None:
            return [known]
        step.loaded = word = Word(8 * size, step.time)
        if slot:
            if (
                held.intact
                and slot[0] == roots.FRAME
                and not any((slot[0], slot[1] + byte) in held.slots for byte in range(size))
            ):
                word.entered = slot
            held.write(slot, size, word.form)
        return [word.form]

    def _store(self, operation: Operation, state: State, stored: list[Form | None]) -> None:
        held = self._held
        anything = operation.instruction.is_string_instruction or operation.is_fence
        for store, form in zip(operation.semantics.stores, stored, strict=True):
            parts = self._run.executor.evaluate(store.address, state).parts
            slot = self._local(store.address, state)
            if slot and all(root == slot[0] for root, _ in held.slots):
                held.write(slot, store.size, form if store.certain else None)
            elif not parts or any(root.is_local for root, _ in parts):
                anything = True
            elif is_exposed(state.objects):
                anything |= not all(is_off_stack(*part) for part in parts)
            held.intact &= slot is None or slot[0] == roots.FRAME
        if anything:
            held.slots, held.intact = {}, False


def _is_plain(operation: Operation, live_after: int) -> bool:
    """Whether its expressions say all that matters about it."""
    access = operation.access
    touched = access.reads | access.writes
    flags = access.writes & live_after & registers.FLAGS
    ordinary = operation.flow is Flow.NEXT and not operation.instruction.is_string_instruction
    loads = not operation.semantics.loads or _has_plain_operand(operation)
    exact = not operation.semantics.divides and not operation.instruction.has_lock_prefix
    return ordinary and loads and exact and not flags and not touched & ~(_GENERAL | registers.FLAGS)


def _has_plain_operand(operation: Operation) -> bool:
    try:
        holders.check_plain_address(operation)
    except Refusal:
        return False
    memory = operation.access.memory
    return memory_operand(operation.instruction) is not None and len(memory) == 1 and memory[0].certain


def _is_dword(data: Expr) -> bool:
    return data.op == "zero_extend" and data.args[0].width <= 32
