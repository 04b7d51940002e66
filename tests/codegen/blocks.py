"""Random blocks with stubs, and a machine that follows where each value is while their allocated code runs.

A stub is made of `def R, N`, which puts the value N in a register, and `use R, N`, which expects to find it there.
"""

from dataclasses import dataclass, replace
from functools import reduce
from operator import or_

from vectbin.codegen.builder import Builder
from vectbin.codegen.inst import RSP, Operand, inst, virtual
from vectbin.codegen.regalloc import Allocator, Point
from vectbin.codegen.stub import Stub
from vectbin.ir import registers
from vectbin.ir.registers import RED_ZONE, members, vector_bits

GENERAL = registers.bits(registers.GENERAL)
VECTORS = sum(map(vector_bits, range(32)))
MASKS = registers.bits(map(registers.mask_register, range(8)))
FRAME = registers.bits((registers.RSP, registers.RBP))
SSE = 0xFFFF
_MOVES = ("mov", "movq", "vmovq", "movdqu", "vmovdqu", "vmovdqu64", "vmovdqa64", "kmovq")


@dataclass
class Step:
    """One of the program's instructions, and the stub before it."""

    reads: int
    writes: int
    stub: Stub | None = None


@dataclass
class Block:
    steps: list[Step]
    live_out: int
    free: int = 0

    def expanded(self):
        """The instructions before each step that has a stub."""
        places = [n for n, step in enumerate(self.steps) if step.stub]
        points = []
        for first, last in zip(places, [*places[1:], len(self.steps)], strict=True):
            touched = reduce(or_, (step.reads | step.writes for step in self.steps[first : last + 1]))
            points.append(Point(f"p{first}", [self.steps[first].stub], touched=touched))
        allocator = Allocator(self.free)
        code = ([x for piece in pieces for x in piece.insts] for pieces in allocator.expand(points))
        return dict(zip(places, code, strict=True)), allocator.clearing()


def values(scratch, loop=None):
    """Each of the `scratch` is defined and used at the given times. The times in `loop` come twice."""
    code = Builder()
    events = [(start, "def", x) for x, start, _ in scratch] + [(end, "use", x) for x, _, end in scratch]
    if loop:
        top = code.label()
        events += [(loop[0], ":", top), (loop[1], "again", top)]
    for _, name, operand in sorted(events, key=lambda event: event[0]):
        code.put(name, operand, *[operand.number] * (name in ("def", "use")))
    return code


def blind(slot, register, helper):
    return [inst("blind", slot), *([inst("def", helper, 1)] if helper else [])]


def random_block(chance, with_spares):
    def some(share, count=32):
        generals = (1 << n for n in registers.GENERAL)
        vectors = (vector_bits(n, chance.choice((2, 3))) for n in range(count))
        return sum(bits for bits in (*generals, *vectors) if chance.random() < share) & ~FRAME

    free = 0 if with_spares else chance.choice((0, registers.AVX512_ONLY, sum(map(vector_bits, range(28, 32)))))
    steps = [Step(some(0.08) & ~free, some(0.04) & ~free) for _ in range(chance.randint(1, 8))]
    live = live_out = (some(chance.choice((0.5, 0.9, 1))) | chance.choice((0, VECTORS)) | MASKS | FRAME) & ~free
    for step in reversed(steps):
        live = live & ~step.writes | step.reads
        if step is steps[0] or chance.random() < 0.7:
            step.stub = _random_stub(chance, live, step.reads | step.writes, with_spares)
    return Block(steps, live_out, free)


def _random_stub(chance, live, touched, with_spares):
    bits = chance.choice((128, 256, 512)) if with_spares else 512
    kinds = [("general", 0)] * 2 + [("vector", (1 << 32) - 1 if bits == 512 and with_spares else SSE)]
    kinds += [] if with_spares else [("vector", 0), ("mask", 0)]
    scratch = []
    for kind, allowed in chance.choices(kinds, k=chance.randint(1, 6)):
        register = virtual(kind, allowed)
        scratch.append((register.at(bits) if kind == "vector" else register, *sorted(chance.random() for _ in "ab")))
    stub = values(scratch, chance.choice((None, sorted(chance.random() for _ in "ab")))).stub(live | touched, touched)
    if not with_spares:
        return stub
    # VEX cannot save all of a register, so its stubs are for code that leaves the top half alone.
    return replace(stub, spare=stub.dead & VECTORS, vector_bits=bits, blind=chance.choice((None, blind)))


class Machine:
    """A location holds a name for the program's value, a number for a stub's, or 0 once it is wiped."""

    def __init__(self):
        self.state = {location: f"first {location}" for location in range(registers.COUNT)}
        self.lowered, self.faults, self.blinded = 0, [], set()

    def expect(self, locations, expected, when):
        wrong = (n for n in members(locations) if self.state[n] != expected[n])
        self.faults += [f"the program's location {n} is lost {when}" for n in wrong]

    def run(self, insts):
        position, labels = 0, {}
        while position < len(insts):
            name, operands = insts[position][:2]
            position += 1
            if name == ":":
                labels[operands[0]] = position
            elif name == "again":
                position = labels.pop(operands[0], position)
            else:
                self._execute(name, *operands)

    def _execute(self, name, target, *sources):
        if name == "lea":
            self.lowered -= sources[0].number
        elif name == "blind":
            self.blinded.update(self._places(target, 64))
        elif name == "use":
            if self._read(target, target.width) != [sources[0].number] * len(self._places(target, target.width)):
                self.faults.append("a stub's value is lost")
        elif name in ("def", "pxor", "vpxor", "vpxord", "kxorw"):
            self._write(target, target.width, [sources[0].number * (name == "def")] * 8, name.startswith("v"))
        else:
            assert name in _MOVES
            width = 64 if name.endswith("q") or name == "mov" else max(target.width, sources[0].width)
            self._write(target, width, self._read(sources[0], width), name.startswith("v"))

    def _places(self, operand: Operand, width):
        """A vector register has three: two qwords and the rest. So has its slot."""
        count = min(width // 64, 3)
        if operand.kind == "memory":
            assert operand.base == RSP
            if not 0 <= operand.number <= self.lowered - RED_ZONE - width // 8:
                self.faults.append("a slot lies outside the stub's stack")
            return [("stack", operand.number - self.lowered + 8 * n) for n in range(count)]
        return list(members(operand.locations))[:count]

    def _read(self, operand, width):
        return [operand.number] if operand.kind == "number" else [self.state[x] for x in self._places(operand, width)]

    def _write(self, operand, width, parts, clears_upper):
        if operand.kind == "vector":
            self.state |= dict.fromkeys(self._places(operand, 512 if clears_upper else 128), 0)
        self.state |= dict(zip(self._places(operand, width), parts, strict=False))


def faults(block, code, clearing=()):
    """All that goes wrong when the block runs with this code before its steps."""
    machine = Machine()
    expected = dict(machine.state)
    for position, step in enumerate(block.steps):
        machine.run(code.get(position, ()))
        machine.faults += ["the stack pointer is lost"] * bool(machine.lowered)
        machine.expect(step.reads, expected, f"at step {position}")
        for state in (machine.state, expected):
            state |= dict.fromkeys(members(step.writes), f"from step {position}")
    machine.expect(block.live_out, expected, "at the end")
    machine.run(clearing)

    slots = {place for place, value in machine.state.items() if isinstance(place, tuple) and value}
    blinded = {("stack", offset + 8 * n) for _, offset in machine.blinded for n in range(3)}
    machine.faults += ["a slot is neither wiped nor blinded"] * bool(slots - blinded)
    has_spares = block.steps[0].stub.spare is not None
    scratch = sum(vector_bits(n, 2) for n in range(32)) if has_spares else block.free
    left = [n for n in members(scratch) if machine.state[n] not in (0, expected[n])]
    return machine.faults + [f"location {n} is not wiped" for n in left]
