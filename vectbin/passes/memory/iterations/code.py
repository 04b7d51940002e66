"""Write the code of a batch: its tests, its vector instructions, and the stores that bring the program up to date.

Each vector waits in a slot of the stack, unless only the next instruction needs it. Sweeps take most of the time, and
most of the registers.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import count, product

from vectbin.codegen.builder import Builder
from vectbin.codegen.constants import lanes
from vectbin.codegen.inst import STUB_BYTES, Operand, general, variable, virtual, xmm
from vectbin.codegen.linear_scan import linear_scan, with_registers
from vectbin.codegen.regalloc import wipe
from vectbin.codegen.relocate import CONDITIONS, pointer_to
from vectbin.codegen.stub import Stub
from vectbin.ir import registers
from vectbin.passes.memory.avx2_sse2.builder import REGISTERS
from vectbin.passes.memory.iterations.lanes import Lanes
from vectbin.passes.memory.iterations.path import Access, Condition
from vectbin.passes.memory.iterations.recurrence import LANES, MAX_SCALAR, Apart, Recurrence
from vectbin.passes.memory.iterations.scalars import SCRATCH, Scalars
from vectbin.passes.memory.iterations.terms import Address, Term, Unsuitable
from vectbin.passes.memory.vectorize import pages
from vectbin.passes.memory.vectorize.borrowing import SETTLE
from vectbin.passes.memory.vectorize.builder import Vector, VectorBuilder
from vectbin.support.graphs import walk

_BITS, _SLOT = 32 * LANES, 4 * LANES
_KEPT_AT = 64
_SLOTS_AT = _KEPT_AT + 16 * len(REGISTERS)
"""The frame has the general scratch registers, the vector ones, and then the slots."""
_MAX_SLOTS = 48
"""With these, it keeps within what added code may take of the stack."""
_MNEMONICS = {"add": "vpaddd", "sub": "vpsubd", "mul": "vpmulld", "and": "vpand", "or": "vpor", "xor": "vpxor"}
_SHIFTS = {"shl": "vpsll", "shr": "vpsrl"}


class _LaneBuilder(VectorBuilder):
    def __init__(self) -> None:
        super().__init__(4, live=0)
        self.whole = _BITS


class BatchCode:
    """Its methods raise Unsuitable or Refusal."""

    def __init__(self, recurrence: Recurrence, live: int) -> None:
        self._recurrence, self._path, self._terms = recurrence, recurrence.path, recurrence.terms
        changed = ((at, term) for at, term in self._path.registers.items() if term is not self._terms.register(at))
        self._registers = {location: term for location, term in changed if live >> location & 1}
        self._frame = self._path.frame()
        self._last = [*(term for _, term in self._frame), *self._registers.values()]
        """What only the last iteration of a batch needs to write."""
        self._lanes, self._code = Lanes(self._terms), _LaneBuilder()
        self._scalars = Scalars(self._code, self._terms, STUB_BYTES)
        self._slots: dict[Term | int, int] = {}
        self._most = 0

    def stub(self, bound: Mapping[str, int], settles: bool) -> Stub:
        """`bound` has the variables that must lead to some functions. `settles` is as in `Abilities`."""
        code, kept = self._code, STUB_BYTES + _KEPT_AT
        for location in SCRATCH:
            code.put("mov", self._scalars.home(location), general(location))
        top, over = code.place(), code.label()
        goes_on = self._test(bound, over)
        code.macro("avx2_keep", kept, len(REGISTERS))
        self._run(goes_on)
        size = _SLOTS_AT + _SLOT * self._most
        if settles:
            code.macro(SETTLE)
            code.tags.add("guard")
        code.macro("avx2_give_back", kept, len(REGISTERS), size - _KEPT_AT)
        code.put("jmp", top)
        code.place(over)
        for location in SCRATCH:
            code.put("mov", general(location), self._scalars.home(location))
        code.add(*wipe(STUB_BYTES, 8 * len(SCRATCH)))
        stub = Builder()
        assigned = linear_scan(code.insts, {}, (), lambda x: REGISTERS if x.kind == "vector" else SCRATCH)
        code.hand_over(with_registers(code.insts, assigned), stub)
        return Stub(stub.insts, reserved=registers.EVERYTHING, stack=size, tags=frozenset(code.tags))

    def _test(self, bound: Mapping[str, int], over: Operand) -> Condition | None:
        """In the program's order, so that nothing is loaded that it would not load.

        Returns the test that is left, if the last iteration ends with one. A batch can run whatever comes of that.
        """
        code, recurrence, later = self._code, self._recurrence, self._recurrence.later
        tests: dict[Condition, tuple[int, int]] = {}
        for n, (test, done) in product(range(LANES), self._path.conditions.items()):
            tests.setdefault(test._replace(left=later(test.left, n), right=later(test.right, n)), (n, done))
        bases = (area.start.base for pair in recurrence.apart() for area in pair)
        recurrence.check_early([*(side for left, right, _ in tests for side in (left, right)), *bases])
        early = list(tests)
        last = early.pop() if early and tests[early[-1]] == (LANES - 1, len(self._path.accesses)) else None
        for condition in early:
            self._unless(condition, over)
        for label, function in bound.items():
            code.add(*pointer_to(pointer := virtual("general"), function))
            code.put("cmp", pointer, variable(label))
            code.put("jne", over)
        for pair in recurrence.apart():
            self._test_apart(pair, over)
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

    def _run(self, goes_on: Condition | None) -> None:
        """If the loop would end with the batch, its last iteration is dropped, and the loop makes it again."""
        code, short, done = self._code, self._code.label(), self._code.label()
        wide = [*(term for _, term in self._recurrence.stores()), *(x for x in self._last if x.size > MAX_SCALAR)]
        self._compute([dword for term in wide for dword in self._lanes.dwords(term)])
        if goes_on:
            self._unless(goes_on, short)
        self._commit(LANES)
        if goes_on:
            code.put("jmp", done)
            code.place(short)
            self._commit(LANES - 1)
            code.place(done)

    def _commit(self, iterations: int) -> None:
        """Everything is read before anything is written."""
        code, recurrence, scalars, stores = self._code, self._recurrence, self._scalars, self._recurrence.stores()
        finals = {term: recurrence.later(term, iterations - 1) for term in self._last if term.size <= MAX_SCALAR}
        early = dict.fromkeys([*finals.values(), *(at.base for at, _ in stores if at.base.size > 1)])
        words = {term: (self._slot(n // 4) + 8 * (n % 4)).at(64) for n, term in enumerate(early)}
        for term, word in words.items():
            code.put("mov", word, scalars.value(term))

        def kept(term: Term) -> Operand:
            code.put("mov", value := virtual("general"), words[term])
            return value

        def final(term: Term) -> Operand:
            return kept(finals[term]) if term in finals else self._from_lane(term, iterations - 1)

        for lane in range(iterations):
            for at, term in stores:
                moved = at.moved(lane * recurrence.stride(at.base))
                target = scalars.address(moved, kept(at.base) if at.base.size > 1 else None)
                code.put("mov", target.at(term.width), self._from_lane(term, lane).at(term.width))
        for at, term in self._frame:
            code.put("mov", scalars.address(at).at(term.width), final(term).at(term.width))
        for location, term in self._registers.items():
            if location in registers.GENERAL:
                code.put("mov", scalars.home(location), final(term))
            else:
                number, half = divmod(location - registers.vector_parts(0)[0], len(registers.vector_parts(0)))
                code.put("pinsrq", xmm(number), final(term), half)  # not VEX, which would clear the upper half

    def _from_lane(self, term: Term, lane: int) -> Operand:
        code, (low, *high), value = self._code, self._lanes.dwords(term), virtual("general")
        code.fetch(value, (self._slot(low) + 4 * lane).at(32))
        if high and high[0].ones:
            code.fetch(upper := virtual("general"), (self._slot(high[0]) + 4 * lane).at(32))
            code.put("shl", upper, 32)
            code.put("or", value, upper)
        return value

    def _slot(self, owner: Term | int) -> Operand:
        if owner not in self._slots:
            taken = set(self._slots.values())
            self._slots[owner] = next(number for number in count() if number not in taken)
            self._most = max(self._most, len(self._slots))
            if self._most > _MAX_SLOTS:
                raise Unsuitable
        return STUB_BYTES + (_SLOTS_AT + _SLOT * self._slots[owner])

    def _compute(self, results: Sequence[Term]) -> None:
        """Leave them in their slots."""
        needed = sorted(walk(results, _operands), key=lambda term: term.serial)
        steps = [term for term in needed if term in results or not self._is_uniform(term)]
        uses = Counter([*results, *(operand for term in steps for operand in _operands(term))])
        held: dict[Term, Vector] = {}
        for term, following in zip(steps, [*steps[1:], None], strict=True):
            if term.kind == "lanes":
                self._gather(term)
                held = {}
                continue
            vector = self._step(term, held)
            for operand in _operands(term):
                uses[operand] -= 1
                if not uses[operand]:
                    self._slots.pop(operand, None)
            if following is None or uses[term] > _operands(following).count(term):
                self._code.put("vmovdqu", self._slot(term), vector.at(_BITS))
            held = {term: vector}

    def _is_uniform(self, term: Term) -> bool:
        """Whether it is the same in all lanes, and so is made anew for each use."""
        return term.kind == "constant" or (
            term.kind == "lanes" and self._recurrence.later(term.args[0], 1) in term.args
        )

    def _gather(self, term: Term) -> None:
        for lane in range(LANES):
            value = self._scalars.value(self._recurrence.later(term.args[0], lane))
            self._code.put("mov", (self._slot(term) + 4 * lane).at(32), value.at(32))

    def _vector(self, held: Mapping[Term, Vector], term: Term) -> Vector:
        code = self._code
        if term in held:
            return held[term]
        if term.kind == "constant":
            return code.make("vmovdqu", _BITS, lanes([term.value] * LANES))
        if not self._is_uniform(term):
            return code.make("vmovdqu", _BITS, self._slot(term))
        (scalar,) = term.args
        if scalar.kind == "load" and scalar.width == 32:
            return code.broadcast(self._scalars.address(Address(scalar.args[0], scalar.value)).at(32), _BITS)
        return code.broadcast(self._scalars.value(scalar).at(32), _BITS)

    def _step(self, term: Term, held: Mapping[Term, Vector]) -> Vector:
        code, vector = self._code, partial(self._vector, held)
        if term.kind == "constant":
            return vector(term)
        if term.kind == "lookup":
            return self._look_up(term, vector(term.args[0]))
        left, right = term.args
        if term.kind in _SHIFTS and right.kind == "constant":
            return code.make(f"{_SHIFTS[term.kind]}d", _BITS, vector(left), min(right.value, 32))
        name = f"{_SHIFTS[term.kind]}vd" if term.kind in _SHIFTS else _MNEMONICS[term.kind]
        return code.make(name, _BITS, vector(left), vector(right))

    def _look_up(self, term: Term, index: Vector) -> Vector:
        code, terms, size = self._code, self._terms, 4 * term.value
        start = terms.address(terms.summands(term.args[1]))
        code.put("lea", table := virtual("general"), self._scalars.address(start))

        def fetch(masked: pages.Masked | None) -> Vector:
            out, *scratch = (code.scratch(_BITS) for _ in range(4))
            counter = virtual("general")
            masks = (masked.needed.register, masked.pages + counter, lanes([])) if masked else ()
            rows = table + counter, counter.at(32), size, lanes([1] * LANES)
            code.macro("avx2_lanes", out, *scratch, index.register, *rows, *masks)
            return code.copy(out)

        if self._recurrence.is_readable(Access(start, size, "lookup")):
            return fetch(None)
        code.tags.add("masked")
        offsets = partial(code.make, "vpslld", _BITS, index, 2)
        return pages.sweep(code, table + 0, size // _SLOT, offsets, [4] * LANES, fetch)


def _operands(term: Term) -> tuple[Term, ...]:
    """Those that are vectors."""
    return () if term.kind == "lanes" else term.args[:1] if term.kind == "lookup" else term.args
