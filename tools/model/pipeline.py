"""Schedule a trace of instructions on a modelled core.

Every branch is predicted, every load hits the first cache and lies within a line. A load waits for an earlier store
to the same stack slot or the same operand. One at a fixed offset from a fresh pointer waits for all other stores
through pointers, which is how one block's output reaches the next.
"""

from collections import defaultdict, deque
from collections.abc import Iterable

from iced_x86 import Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register, RegisterExt

from tools.model.machines import Cost, Machine

_NAMES = {code: name.lower() for name, code in vars(Mnemonic).items() if name.isupper()}
_READS = (OpAccess.READ, OpAccess.COND_READ, OpAccess.READ_WRITE, OpAccess.READ_COND_WRITE, OpAccess.COND_WRITE)
_WRITES = (OpAccess.WRITE, OpAccess.COND_WRITE, OpAccess.READ_WRITE, OpAccess.READ_COND_WRITE)
_VECTOR_CLASSES = {
    "permute": ("perm",),
    "cross": ("align", "inserti", "extracti", "shufi", "pbroadcast", "pmovdb", "pmovzx"),
    "mask": ("ptestm", "pmovd2m", "pcmp"),
    "shuffle": ("pshuf", "punpck", "pinsr"),
    "shift": ("psl", "psr", "pro"),
}
_FLAGS = -1


def cycles(trace: Iterable[Instruction], machine: Machine) -> int:
    core = _Core(machine)
    for instruction in trace:
        core.run(instruction)
    return core.retired[-1]


def _class_of(instruction: Instruction) -> str | None:
    """None for a move that renaming or the load unit takes care of."""
    name = _NAMES[instruction.mnemonic].removeprefix("v")
    named = [instruction.op_register(n) for n in range(instruction.op_count)]
    general = [RegisterExt.is_gpr(register) for register in named if register]
    in_memory = any(instruction.op_kind(n) == OpKind.MEMORY for n in range(instruction.op_count))
    if any(general) and not all(general):
        return {(True, True): "leave", (True, False): "extract", (False, True): "enter", (False, False): "insert"}[
            general[0], name.startswith(("mov", "kmov"))
        ]
    copies = name.startswith(("mov", "pbroadcast")) if in_memory else name in ("mov", "movdqa32") and all(named)
    if copies or name in ("nop", "push", "pop"):
        return None
    if all(general):
        return "multiply" if "mul" in name else "scalar"
    return next((kind for kind, prefixes in _VECTOR_CLASSES.items() if name.startswith(prefixes)), "simple")


class _Core:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.retired = deque([0], maxlen=machine.window)
        self._waiting = deque([0], maxlen=machine.vector_window)
        self._front = 0.0
        self._ready: dict[int, int] = defaultdict(int)
        self._stored: dict[tuple[int, int], int] = defaultdict(int)
        self._output = self._input = self._stack = 0
        self._busy: set[tuple[str, int]] = set()
        self._factory = InstructionInfoFactory()

    def run(self, instruction: Instruction) -> None:
        costs, info, kind = self.machine.costs, self._factory.info(instruction), _class_of(instruction)
        used = [(RegisterExt.full_register(use.register), use.access) for use in info.used_registers()]
        used = [(register, access) for register, access in used if register != Register.RSP]
        vector = any(RegisterExt.is_zmm(register) for register, _ in used)
        wide = any(RegisterExt.is_zmm(instruction.op_register(n)) for n in range(instruction.op_count))
        held = self.machine.pumped if wide else 1
        slots = len(costs[kind].ports) if kind else 1
        self._front = max(self._front + slots / self.machine.width, self.retired[0], self._waiting[0] * vector)
        now = int(self._front)
        start = max([now, *(self._ready[register] for register, access in used if access in _READS)])
        start = max(start, self._ready[_FLAGS] if instruction.rflags_read else 0)
        places = []
        for use in info.used_memory():
            on_stack = use.base == Register.RSP
            place = (use.base, (use.displacement + self._stack * on_stack) % (1 << 64))
            if use.access in _READS:
                earliest = max(now, self._ready[use.base], self._ready[use.index], self._stored[place] * (not vector))
                if use.base != Register.NONE and not on_stack and not use.index and use.displacement < 16:
                    earliest = max(earliest, self._input)
                start = max(start, self._issue(costs["vector_load" if vector else "load"], earliest, held))
            places += [place] * (use.access in _WRITES)
        done = self._issue(costs[kind], start, held) if kind else start
        for place in places:
            self._issue(costs["store"], done, held)
            self._stored[place] = done
            self._output = self._output if place[0] == Register.RSP else max(self._output, done)
        self._ready |= {register: done for register, access in used if access in _WRITES}
        if instruction.rflags_modified:
            self._ready[_FLAGS] = done
        self._move_stack(instruction)
        if vector:
            self._waiting.append(max(start, self._waiting[-1]))
        self.retired.append(max(done, self.retired[-1]))

    def _move_stack(self, instruction: Instruction) -> None:
        self._stack += instruction.stack_pointer_increment
        if instruction.op0_register == Register.RSP and instruction.op1_kind != OpKind.REGISTER:
            sign = {Mnemonic.ADD: 1, Mnemonic.SUB: -1}.get(instruction.mnemonic)
            self._stack += sign * instruction.immediate(1) if sign else instruction.memory_displacement
        if instruction.mnemonic == Mnemonic.RET:
            self._input = self._output

    def _issue(self, cost: Cost, earliest: int, held: int) -> int:
        """When the result is there."""
        for ports in cost.ports:
            while not (port := next((p for p in ports if self._is_free(p, earliest, held)), None)):
                earliest += 1
            self._busy.update((port, earliest + n) for n in range(held))
        return earliest + cost.latency

    def _is_free(self, port: str, start: int, held: int) -> bool:
        return all((port, start + n) not in self._busy for n in range(held))
