"""Run single instructions on an abstract state."""

from collections.abc import Hashable, Sequence
from typing import Literal, NamedTuple

from iced_x86 import Mnemonic

from vectbin.analysis.domain import intervals, roots, values
from vectbin.analysis.domain.labels import indirect
from vectbin.analysis.domain.roots import FRAME, NUMBER, THREAD, Kind, Root
from vectbin.analysis.domain.state import AbstractMachine, Compared, State
from vectbin.analysis.domain.strict_memory import StrictMemory
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interp.refine import Guards
from vectbin.analysis.interp.repeats import dependencies
from vectbin.analysis.interp.uses import UseTracker
from vectbin.ir import registers
from vectbin.ir.instruction import Operation
from vectbin.ir.registers import FP_STATUS, RBP, RSP
from vectbin.ir.semantics import BINARY, Comparison, Expr

Channel = Literal["load", "store", "mask", "branch", "division", "call", "unanalysed"]
_MASKING = ("and", "or", "xor")
_OBJECTS = (Kind.FRAME, Kind.STACK, Kind.ALLOCA, Kind.IMAGE, Kind.BOUND, Kind.THREAD, Kind.THREAD_DATA, Kind.HEAP)

_Masked = tuple[int, tuple[values.ValueNumber | None, Expr], values.ValueNumber]
"""The address after a mask, its operands, and the value number of its result."""


class _Step(NamedTuple):
    """An instruction's last. All that it noted still stands, so with the same operands it need not be taken again."""

    operands: list[object]
    results: dict[int, Value]
    """With the flags."""
    compared: Compared | None
    carried: int
    masked: _Masked | None


class Executor:
    def __init__(self, machine: AbstractMachine) -> None:
        self.machine = machine
        self.memory = machine.memory
        self.strict = self.memory if isinstance(self.memory, StrictMemory) else None
        self._immediate = self.memory.constants.immediate
        self.guards = Guards(machine)
        self.use_tracker = UseTracker(machine)
        self.observed: dict[tuple[int, Channel], int] = {}
        """The labels that an observer learns about at each instruction."""
        self.carried: dict[int, int] = {}
        """The labels of what each instruction produces."""
        self.addresses: dict[int, Value] = {}
        """The address of each instruction's first load."""
        self.control = 0
        """The labels of the branches that decide whether the current block runs."""
        self._masked: _Masked | None = None
        """If the last instruction was one."""
        self._steps: dict[int, _Step] = {}
        self._addressed: dict[int, tuple[list[object], list[Value]]] = {}
        """What the addresses of each instruction's loads were last made from, and those addresses."""
        self._aligned: set[Hashable] = set()
        """The definitions that mask a fixed address in the frame."""
        self.decides = False
        """Whether a condition that the ranges settle has that value."""

    def evaluate(self, expr: Expr, state: State, loaded: Sequence[Value] = ()) -> Value:
        op, width = expr.op, expr.width
        if op == "register":
            value = state.registers.get(expr.value) or self.machine.on_entry(expr.value)
            return value if width == value.width else values.truncate(value, width)
        if op == "constant":
            return self._immediate(expr.value, width)
        args, number = expr.args, expr.value
        if op in BINARY:
            left, right = self.evaluate(args[0], state, loaded), self.evaluate(args[1], state, loaded)
            value = values.apply(op, left, right)
            if op == "add" and right.labels and right.pointers and left.pointers:
                self.use_tracker.adds(left, right)
            if width == 64 and op in _MASKING and not value.pointers and not self.strict:
                self.memory.hidden.update(r for r, _ in left.pointers + right.pointers if r.kind in _OBJECTS)
            return value
        if op == "mix":
            return values.unknown(self._labels_of(args, state, loaded), width)
        match op:
            case "load":
                return loaded[number]
            case "zero_extend":
                return values.zero_extend(self.evaluate(args[0], state, loaded), width)
            case "sign_extend":
                return values.sign_extend(self.evaluate(args[0], state, loaded), width)
            case "truncate":
                return values.truncate(self.evaluate(args[0], state, loaded), width)
            case "address":
                return self.memory.constants.address(number)
            case "thread":
                return values.pointer(0, THREAD)
        operands = [self.evaluate(arg, state, loaded) for arg in args]
        labels = values.labels_of(operands)
        if op == "condition":
            self.memory.uses.control |= labels
            labels = indirect(labels)
        if op == "condition" and self.decides:
            for outcome in (0, 1):
                if self.guards.excludes(state, number ^ 1 - outcome):
                    return values.number(labels, width, intervals.exactly(1 - outcome, width))
        if op == "select":
            return self._select(args[0], state, *operands)
        if op == "remainder":
            view = intervals.signed if number else intervals.unsigned
            dividend, divisor = (view(operand.number, operand.width) for operand in operands)
            largest = max(-divisor.low, divisor.high, 1) - 1
            low, high = max(min(dividend.low, 0), -largest), min(max(dividend.high, 0), largest)
            return values.number(labels, width, intervals.make(low, high, 1, width))
        return values.shuffle(labels, operands) if op == "shuffle" else values.unknown(labels, width)

    def _labels_of(self, sources: Sequence[Expr], state: State, loaded: Sequence[Value]) -> int:
        labels, held = 0, state.registers.get
        for source in sources:
            value = held(source.value) if source.op == "register" else None
            if value is None or (value.low and source.width < 64):
                value = self.evaluate(source, state, loaded)
            labels |= value.labels
        return labels

    def load(self, operation: Operation, state: State, forced: Value | None = None) -> list[Value]:
        """The values of an instruction's loads. `forced` replaces the address of the first."""
        loaded: list[Value]
        at, memory, loaded, labels = operation.address, self.memory, [], 0
        addresses = self._load_addresses(operation, state, forced)
        for load, address in zip(operation.semantics.loads, addresses):  # noqa: B905  (the keyword is slow)
            labels |= address.labels
            value = memory.load(state.objects, address, load.size)
            if at in memory.input_loads:
                value = value.tainted(memory.input_loads[at])
            loaded.append(value if value.vn else value.numbered((at, ("load", len(loaded)))))
        if labels:
            self.observed[at, "load"] = labels
        return loaded

    def _load_addresses(self, operation: Operation, state: State, forced: Value | None) -> list[Value]:
        at, loads = operation.address, operation.semantics.loads
        if not loads:
            return []
        operands: list[object] = [loads, forced, *map(state.registers.get, dependencies(operation).addressing)]
        last = self._addressed.get(at)
        if last and last[0] == operands:
            return last[1]
        addresses = [self.evaluate(load.address, state) for load in loads]
        self.addresses[at] = addresses[0] = forced or addresses[0]
        for address in addresses:
            self.use_tracker.accesses(at, address)
        self._addressed[at] = operands, addresses
        return addresses

    def step(self, operation: Operation, state: State, forced: Value | None = None) -> list[Value]:
        """Apply an instruction to `state`, and return what it loaded."""
        semantics, at, held = operation.semantics, operation.address, state.registers
        loaded = self.load(operation, state, forced) if semantics.loads else []
        locations, before = dependencies(operation).operands, self._masked
        if locations is None or (before and before[0] == at):
            self._steps.pop(at, None)
            self._execute(operation, state, loaded)
            return loaded
        operands: list[object] = [semantics, loaded, self.memory.labels.of_slots, *map(held.get, locations)]
        last = self._steps.get(at)
        if last and last.operands == operands:
            self._repeat(operation, last, state)
        else:
            results = self._execute(operation, state, loaded)
            self._steps[at] = values.make(_Step, (operands, results, state.compared, self.carried[at], self._masked))
        return loaded

    def _repeat(self, operation: Operation, step: _Step, state: State) -> None:
        self.carried[operation.address], self._masked = step.carried, step.masked
        if self.strict:
            for location, value in step.results.items():
                self._expose(state, location, value)
        state.registers.update(step.results)
        if operation.semantics.flags:
            state.compared = step.compared

    def _execute(self, operation: Operation, state: State, loaded: Sequence[Value]) -> dict[int, Value]:
        """Returns what it left in the registers and flags."""
        semantics, at = operation.semantics, operation.address
        results: list[Value] = []
        last, made = None, 0
        for write in semantics.writes:
            if write.data is not last:  # the parts of a vector register share one expression
                value = self.evaluate(last := write.data, state, loaded)
                made |= value.labels
            results.append(value)
        masked, self._masked = self._masked, None
        if semantics.flags and last and len(results) == 1 and not loaded and _unextended(last).op == "and":
            self._note_alignment(operation, state, results[0])
            results[0] = self._shared(operation, state, results[0], masked)
            made = results[0].labels
        inputs = 0
        if semantics.flags or semantics.divides:
            inputs = self._labels_of(semantics.inputs, state, loaded)
            if semantics.divides:
                self.observe(operation, "division", inputs)
        if semantics.raises:
            self.raise_flags(state, at, self._labels_of(semantics.inputs, state, loaded))
        if semantics.mask:
            self.observe(operation, "mask", self.evaluate(semantics.mask, state).labels)
        comparison = semantics.comparison
        if comparison and self.strict and operation.instruction.mnemonic in (Mnemonic.TEST, Mnemonic.AND):
            self._note_bits(operation, state, loaded)
        if semantics.flags:
            early = comparison if comparison and not comparison.afterwards else None
            state.compared = early and self._compare(at, early, state, loaded)
        if (inputs or made or (semantics.divides and results)) and not self.strict:
            self.use_tracker.computes(operation, inputs | made, state, loaded)
        stored = self._store(operation, state, loaded) if semantics.stores else 0
        written = {}
        for write, value in zip(semantics.writes, results):  # noqa: B905
            written[write.field.location] = self.write(state, at, write.field, value)
        if semantics.flags:
            value = values.unknown(inputs, 64, (at, "flags"))
            for flag in semantics.flags:
                state.registers[flag] = written[flag] = value
        if comparison and comparison.afterwards:
            state.compared = self._compare(at, comparison, state, loaded)
        self.carried[at] = inputs | made | stored
        return written

    def _note_alignment(self, operation: Operation, state: State, result: Value) -> None:
        """The range of the result would not tell: an aligned array of bounded length can have the same."""
        field, data = operation.semantics.writes[0]
        if data.op == "and" and data.width == 64:
            place = result.pointers and self.evaluate(data.args[0], state).place
            is_fixed = place and place[0].kind in (Kind.FRAME, Kind.STACK)
            (self._aligned.add if is_fixed else self._aligned.discard)((operation.address, field.location))

    def _shared(self, operation: Operation, state: State, result: Value, previous: _Masked | None) -> Value:
        """gcc masks two copies of a value in a row, to test one and use the other. Both get one value number."""
        field, data = operation.semantics.writes[0]
        data = _unextended(data)
        if data.op != "and" or data.args[1].op != "constant" or field.width < 64 or result.vn or result.pointers:
            return result
        masked = (self.evaluate(data.args[0], state).vn, data.args[1])
        self._masked = (operation.end, masked, values.ValueNumber((operation.address, field.location), 64))
        if previous and masked[0] and previous[:2] == (operation.address, masked):
            return next((value for value in state.registers.values() if value.vn == previous[2]), result)
        return result

    def raise_flags(self, state: State, at: int, labels: int) -> None:
        """The floating-point exception flags stay set, so they gather the labels of all that may have set them."""
        if labels := 0 if self.strict else labels | self.control:
            labels |= self.machine.get(state, FP_STATUS).labels
            state.registers[FP_STATUS] = values.unknown(labels, 64).numbered((at, FP_STATUS))

    def write(self, state: State, at: int, field: registers.Field, value: Value) -> Value:
        """Returns the new value of the whole location."""
        location = field.location
        if value.vn is None:
            value = value.numbered((at, location))
        if field.width < 64:
            value = values.insert(self.machine.get(state, location), field.offset, value)
            value = value if value.vn else value._replace(vn=values.ValueNumber((at, ("whole", location)), 64))
        if location == RSP:
            value = self._moved_stack(state, at, value)
        elif self.strict:
            self._expose(state, location, value)
        state.registers[location] = value
        return value

    def _expose(self, state: State, location: int, value: Value) -> None:
        if not (len(value.parts) == 1 and value.parts[0][0] is NUMBER) and location not in (RSP, RBP):
            StrictMemory.expose(state.objects, value)

    def _moved_stack(self, state: State, at: int, value: Value) -> Value:
        moved = self.stack_pointer(value, at)
        if moved is value:
            return value
        root, memory = moved.parts[0][0], self.memory
        if any(other.is_local and not roots.is_bounded(reach) for other, reach in value.parts):
            memory.allocas.add(root)
        old = self.machine.get(state, RSP).place
        if old and (floor := old[1] if old[0] == FRAME else memory.frame_floors.get(old[0])) is not None:
            memory.frame_floors[root] = floor
        # clang works the new stack pointer out in another register, and keeps that as the array's address.
        renamed = state.changed(lambda other: moved.tainted(other.labels) if other.vn == value.vn else other)
        state.registers, state.objects = renamed.registers, renamed.objects
        return moved

    def stack_pointer(self, value: Value, at: int) -> Value:
        """After a realignment or an `alloca`, what lies at the stack pointer is an object of its own."""
        if value.place and value.place[0].is_local:
            return value
        root = Root(Kind.STACK if value.vn and value.vn.definition in self._aligned else Kind.ALLOCA, at)
        return values.pointer(value.labels, root).numbered((at, "stack"))

    def observe(self, operation: Operation, channel: Channel, labels: int) -> None:
        if labels:
            self.observed[operation.address, channel] = labels

    def _compare(self, at: int, comparison: Comparison, state: State, loaded: Sequence[Value]) -> Compared:
        left, right = self.evaluate(comparison.left, state, loaded), self.evaluate(comparison.right, state, loaded)
        if not self.strict:
            self.use_tracker.compares(at, left, right)
        elif left.vn is None and (at, "tested") in self.guards.masked:
            left = left.numbered((at, "tested"))
        return values.make(Compared, (left, right, comparison.result_only))

    def _note_bits(self, operation: Operation, state: State, loaded: Sequence[Value]) -> None:
        """For `(x & 31) < 8 ? t[x & 31] : 0`, gcc tests `x & 24`, and unoptimised code masks `x` a second time."""
        comparison, writes = operation.semantics.comparison, operation.semantics.writes
        assert comparison is not None
        masked, name = (writes[0].data, writes[0].field.location) if writes else (comparison.left, "tested")
        masked = _unextended(masked)
        bits = masked.args[1].value if masked.op == "and" and masked.args[1].op == "constant" else 0
        self.guards.masked.pop((operation.address, name), None)
        if 0 < (lowest := bits & -bits) <= bits < 128 and (bits + lowest).bit_count() == 1:
            low = values.truncate(self.evaluate(masked.args[0], state, loaded), bits.bit_length())
            self.guards.masked |= {(operation.address, name): (low.vn, lowest)} if low.vn else {}

    def _store(self, operation: Operation, state: State, loaded: Sequence[Value]) -> int:
        observed = stored = 0
        stores = operation.semantics.stores
        if len(stores) > 2 and len(operation.access.memory) == 1 and len({store.data for store in stores}) == 1:
            # A wide vector. At a variable offset it is one weak update, and not one for each word.
            whole = stores[0]._replace(size=sum(store.size for store in stores))
            stores = stores if self.evaluate(whole.address, state, loaded).place else (whole,)
        for number, store in enumerate(stores):
            address, value = self.evaluate(store.address, state, loaded), self.evaluate(store.data, state, loaded)
            if value.vn is None:
                value = value.numbered((operation.address, ("store", number)))
            self.use_tracker.accesses(operation.address, address)
            sure = store.certain and address.place is not None
            self.memory.store(state.objects, address, store.size, value, None if sure else self.control)
            observed |= address.labels
            stored |= value.labels
        self.observe(operation, "store", observed)
        return stored

    def _select(self, condition: Expr, state: State, chosen: Value, yes: Value, no: Value) -> Value:
        if self.decides and chosen.number.exact:
            return yes if chosen.number.low else no
        same = (yes.vn is not None and yes.vn == no.vn) or (yes.place is not None and yes.place == no.place)
        if condition.op == "condition" and not same:
            yes = self.guards.refine_value(state, yes, condition.value)
            no = self.guards.refine_value(state, no, condition.value ^ 1)
        either = values.join(yes, no)
        return either if same else either.tainted(chosen.labels)


def _unextended(expr: Expr) -> Expr:
    return expr.args[0] if expr.op == "zero_extend" else expr
