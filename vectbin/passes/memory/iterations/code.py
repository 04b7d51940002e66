"""Write the code of a batch: its tests, its vector instructions, and what brings the program up to date."""

from collections.abc import Mapping
from itertools import product

from vectbin.codegen import watch
from vectbin.codegen.builder import Builder
from vectbin.codegen.inst import Operand, general, variable, virtual, xmm
from vectbin.codegen.linear_scan import linear_scan, with_registers
from vectbin.codegen.regalloc import wipe
from vectbin.codegen.relocate import CONDITIONS, pointer_to
from vectbin.codegen.stub import Stub
from vectbin.ir import registers
from vectbin.passes.memory.iterations.frame import Frame
from vectbin.passes.memory.iterations.lanes import Lanes
from vectbin.passes.memory.iterations.machines import Machine
from vectbin.passes.memory.iterations.path import Condition
from vectbin.passes.memory.iterations.recurrence import LANES, MAX_SCALAR, Apart, Recurrence
from vectbin.passes.memory.iterations.scalars import SCRATCH
from vectbin.passes.memory.iterations.snapshot import Snapshot
from vectbin.passes.memory.iterations.terms import Address, Term
from vectbin.passes.memory.iterations.vectors import Vectors

_TRIES = 2
"""After so many batches in a row that were cut short, the loop runs one by one."""


class BatchCode:
    """Its methods raise Unsuitable or Refusal."""

    def __init__(self, code: Machine, recurrence: Recurrence, live: int) -> None:
        self._code, self._recurrence, self._path, self._terms = code, recurrence, recurrence.path, recurrence.terms
        changed = ((at, term) for at, term in self._path.registers.items() if term is not self._terms.register(at))
        self._registers = {location: term for location, term in changed if live >> location & 1}
        self._locals = self._path.frame()
        self._finals = [*(term for _, term in self._locals), *self._registers.values()]
        """What an iteration leaves in the stack and the registers."""
        self._is_watched = recurrence.has_shared_tables()
        """A table is too large to copy, and only its contents could tell whether it has changed."""
        self._lanes = Lanes(self._terms)
        self._scalars = Snapshot(code, recurrence, Frame.saved, Frame.snapshot)
        self._frame = Frame(self._scalars.size, code.kept_bytes)

    def stub(self, bound: Mapping[str, int]) -> Stub:
        """`bound` has the variables that must lead to some functions."""
        code, frame = self._code, self._frame
        for location in SCRATCH:
            code.put("mov", self._scalars.home(location), general(location))
        code.put("mov", frame.tries, _TRIES)
        top, over = code.place(), code.label()
        goes_on = self._test(bound, over)
        self._scalars.take()
        if self._is_watched:
            watch.start(code, frame.watch)
            self._unless_undisturbed(over)
        code.enter(frame)
        self._run(goes_on)
        if self._is_watched:
            watch.end(code, frame.watch)
        code.leave(frame)
        code.put("sub", frame.tries, 1)
        code.put("jne", top)
        code.place(over)
        for location in SCRATCH:
            code.put("mov", general(location), self._scalars.home(location))
        code.add(*wipe(frame.saved, 8 * len(SCRATCH)), *wipe(frame.snapshot, self._scalars.size))
        stub = Builder()
        assigned = linear_scan(code.insts, {}, (), lambda x: code.choices.get(str(x.kind), SCRATCH))
        code.hand_over(with_registers(code.insts, assigned), stub)
        return Stub(stub.insts, reserved=registers.EVERYTHING, stack=frame.size, tags=frozenset(code.tags))

    def _test(self, bound: Mapping[str, int], over: Operand) -> Condition | None:
        """In the program's order, so that nothing is loaded that it would not load.

        Returns the test that is left, if the last iteration ends with one. A batch can run whatever comes of that.
        """
        code, recurrence, later = self._code, self._recurrence, self._recurrence.later
        for label, function in bound.items():
            code.add(*pointer_to(pointer := virtual("general"), function))
            code.put("cmp", pointer, variable(label))
            code.put("jne", over)
        tests: dict[Condition | Apart, tuple[int, float]] = {x: (0, x.position + 0.5) for x in recurrence.apart()}
        last = None
        for n, (test, done) in product(range(LANES), self._path.conditions.items()):
            moved = test._replace(left=later(test.left, n), right=later(test.right, n))
            is_last = (n, done, test) == (LANES - 1, len(self._path.accesses), next(reversed(self._path.conditions)))
            if is_last and moved not in tests:
                last = test
            else:
                tests.setdefault(moved, (n, done))
        for each in sorted(tests, key=tests.__getitem__):
            if isinstance(each, Apart):
                self._test_apart(each, over)
            else:
                self._unless(each, over)
        return last

    def _unless(self, condition: Condition, label: Operand) -> None:
        self._code.put("cmp", *(self._scalars.value(side).at(side.width) for side in condition[:2]))
        self._code.put(f"j{CONDITIONS[condition.code ^ 1]}", label)

    def _test_apart(self, pair: Apart, over: Operand) -> None:
        code, (written, other), same = self._code, pair, self._code.label()
        distance = self._scalars.value(self._terms.at(written.start))
        code.put("sub", distance, self._scalars.value(self._terms.at(other.start)))
        if pair.may_coincide:
            code.put("je", same)
        code.put("add", distance, written.size - 1)
        code.put("cmp", distance, written.size + other.size - 1)
        code.put("jb", over)
        code.place(same)

    def _unless_undisturbed(self, label: Operand) -> None:
        watch.unless_undisturbed(self._code, self._frame.watch, label, virtual("general"), virtual("general"))

    def _run(self, goes_on: Condition | None) -> None:
        """If the loop would end with the batch, its last iteration is dropped, and the loop makes it again."""
        code, done = self._code, self._code.label()
        wide = [*(term for _, term in self._recurrence.stores()), *(x for x in self._finals if x.size > MAX_SCALAR)]
        vectors = Vectors(code, self._recurrence, self._scalars, self._frame)
        vectors.compute([dword for term in wide for dword in self._lanes.dwords(term)])
        for lane in range(LANES):
            self._scalars.committed = lane
            if goes_on and lane == LANES - 1:
                self._unless(goes_on, done)
            self._scalars.unless_current(done)
            if self._is_watched:
                self._unless_undisturbed(done)
            self._commit(lane)
        code.put("mov", self._frame.tries, _TRIES + 1)
        code.place(done)

    def _commit(self, lane: int) -> None:
        """Everything is read before anything is written."""
        code, scalars, stores = self._code, self._scalars, self._recurrence.stores()
        small = [term for term in self._finals if term.size <= MAX_SCALAR]
        early = dict.fromkeys([*small, *(at.base for at, _ in stores if at.base.size > 1)])
        words = {term: (self._frame.slot(n // 4) + 8 * (n % 4)).at(64) for n, term in enumerate(early)}
        for term, word in words.items():
            code.put("mov", word, scalars.value(term))

        def kept(term: Term) -> Operand:
            code.put("mov", value := virtual("general"), words[term])
            return value

        def final(term: Term) -> Operand:
            return kept(term) if term in words else self._from_lane(term, lane)

        def store(at: Address, value: Operand) -> None:
            code.put("mov", scalars.address(at, kept(at.base) if at.base.size > 1 else None).at(value.width), value)
            scalars.note_store(at, value)

        for at, term in stores:
            store(at, self._from_lane(term, lane).at(term.width))
        for at, term in self._locals:
            store(at, final(term).at(term.width))
        for location, term in self._registers.items():
            if location in registers.GENERAL:
                code.put("mov", scalars.home(location), final(term))
            else:
                number, half = divmod(location - registers.vector_parts(0)[0], len(registers.vector_parts(0)))
                value = final(term)
                for quarter in range(4):
                    code.put("pinsrw", xmm(number), value.at(32), 4 * half + quarter)  # VEX would clear more
                    code.put("shr", value, 16)

    def _from_lane(self, term: Term, lane: int) -> Operand:
        code, (low, *high), value = self._code, self._lanes.dwords(term), virtual("general")
        code.fetch(value, (self._frame.slot(low) + 4 * lane).at(32))
        if high and high[0].ones:
            code.fetch(upper := virtual("general"), (self._frame.slot(high[0]) + 4 * lane).at(32))
            code.put("shl", upper, 32)
            code.put("or", value, upper)
        return value
