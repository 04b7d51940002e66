"""One call of code that is not analysed, and what is assumed of that code if nothing more is known."""

from dataclasses import dataclass
from functools import cached_property

from vectbin.analysis.domain import roots, values
from vectbin.analysis.domain.cells import WORD
from vectbin.analysis.domain.intervals import Range
from vectbin.analysis.domain.labels import ANY_INPUT, Source, indirect
from vectbin.analysis.domain.memory import FIRST_STACK_ARGUMENT
from vectbin.analysis.domain.roots import FOREIGN, FRAME, Kind, Root
from vectbin.analysis.domain.state import State
from vectbin.analysis.domain.values import Part, Value
from vectbin.analysis.interp import block_moves
from vectbin.analysis.interp.transfer import Executor
from vectbin.ir import registers
from vectbin.ir.registers import ARGUMENTS, FP_STATUS, RAX, RDX

_RESULTS = (RAX, RDX, *registers.vector_parts(0), *registers.vector_parts(1), registers.X87)
_STACK_ARGUMENT_BYTES = 64
ANY_LENGTH = values.unknown(0, 64)


class ExternalCall:
    """Its methods change `state`, from the one before the call to the one after it."""

    def __init__(self, executor: Executor, at: int, state: State, name: str = "") -> None:
        self.executor, self.memory, self.at, self.state, self.name = executor, executor.memory, at, state, name
        self.heap = Root(Kind.HEAP, at)
        """An object that only this call hands out."""

    @cached_property
    def args(self) -> list[Value]:
        return [self.get(location) for location in ARGUMENTS]

    def get(self, location: int) -> Value:
        return self.executor.machine.get(self.state, location)

    def load(self, address: Value, offset: int = 0) -> Value:
        return self.memory.load(self.state.objects, block_moves.plus(address, offset) if offset else address, 8)

    def store(self, address: Value, value: Value, is_sure: bool = False) -> None:
        doubt = None if is_sure and address.place else self.executor.control
        self.memory.store(self.state.objects, address, value.width // 8, value, doubt)

    def read(self, start: Value, length: Value | None = None) -> int:
        """The labels of a block, or with no `length`, of a string."""
        return block_moves.read(self.executor, self.state, start, length).labels

    def fill(self, start: Value, labels: int, length: Value = ANY_LENGTH) -> None:
        block_moves.fill(self.executor, self.state, self.at, start, values.unknown(labels, 8), length)

    def hand_out(self, contents: Value, root: Root | None = None) -> None:
        """Any byte of `root`, which is this call's own object by default, may hold `contents`."""
        self.memory.weak_update(self.state.objects, root or self.heap, -roots.FAR, roots.FAR, contents, True)

    def returns(self, result: Value = ANY_LENGTH, carried: int = 0, others: int = 0) -> None:
        """`carried` has the labels of what was written, and `others` those of the result registers besides `rax`."""
        self.clobber(others)
        self.state.registers[RAX] = result if result.vn else result.numbered((self.at, RAX))
        self.executor.carried[self.at] = carried | result.labels

    def clobber(self, results: int = 0) -> None:
        """Give up the registers that a callee may change. Those that hold results get the labels `results`."""
        self.state.compared = None
        for location in {*self.state.registers, *_RESULTS, *ARGUMENTS} - {FP_STATUS}:
            if registers.CALLER_SAVED >> location & 1:
                value = values.unknown(results if location in _RESULTS else 0, 64)
                self.state.registers[location] = value.numbered((self.at, location))

    def run_unknown_code(
        self,
        locations: tuple[int, ...] = ARGUMENTS,
        in_file: bool = False,
        reads: bool = False,
        only: bool = False,
        shares: bool = False,
        made: int = 0,
    ) -> int:
        """Let it read and write all that `locations` reach. Returns the labels of all that.

        With `in_file`, it may be the file's own, and can read its variables too. With `reads`, it may read input.
        With `only`, it has no stack or vector arguments, and no memory in common with other calls unless it `shares`.
        `made` has the labels of what it may write and return besides, which the call itself does not show.
        """
        memory, objects = self.memory, self.state.objects
        shown, reached = self.reached(locations, only)
        if in_file:
            shown |= memory.reachable(objects, memory.variables())[0]
        shown |= memory.labels.of(ANY_INPUT) if reads else 0
        foreign = self.heap if only and not shares else FOREIGN
        # What a callback makes of a length is no sign that the caller mixes that length with data.
        learned = shown if self.name else indirect(shown)
        written = values.shuffle(learned | made | self.executor.control, [values.pointer(0, foreign)])
        self.hand_out(written, foreign)
        memory.scatter(objects, [part for part in reached if part[0] != roots.UNKNOWN], 1, written)
        self.clobber(learned | made)
        self.executor.raise_flags(self.state, self.at, shown)
        self.state.registers[RAX] = written.numbered((self.at, RAX))
        self.executor.carried[self.at] = shown | made
        return shown

    def reached(self, locations: tuple[int, ...], only: bool = False) -> tuple[int, list[Part]]:
        """The labels of all that the call may be handed, and the objects that it leads to."""
        args = [self.get(location) for location in locations]
        args += [] if only else stack_arguments(self.executor, self.state) + self._inherited_arguments()
        # Of a vector register that the function has left alone, the first word stands for the rest.
        parts, written = registers.VECTOR_ARGUMENTS, self.state.registers
        vectors = [] if only else [self.get(at) for at in parts if at in written or at in parts[::3]]
        targets = [part for arg in args for part in self.memory.targets(arg)]
        labels, objects = self.memory.reachable(self.state.objects, targets)
        return labels | values.labels_of(args + vectors), objects

    def _inherited_arguments(self) -> list[Value]:
        """The function's own stack arguments, which a tail call passes on."""
        if self.get(registers.RSP).place != (FRAME, 0):
            return []
        offsets = range(FIRST_STACK_ARGUMENT, FIRST_STACK_ARGUMENT + _STACK_ARGUMENT_BYTES, WORD)
        rest = values.unknown(self.memory.labels.of(Source("reach", FRAME, offsets.stop, roots.FAR)), 64)
        return [*(self.memory.read(self.state.objects, FRAME, Range(at, at, 0), WORD) for at in offsets), rest]


@dataclass(frozen=True, kw_only=True)
class ImportModel:
    """What is known of an import. This class itself is for unknown code, and its subclasses know more."""

    reads_input: bool = False
    only_computes: bool = False
    """Whether what it writes and returns as unknown code comes from what it was handed."""
    passes_on: tuple[int, ...] = ()
    """If it runs a function that it is handed, the registers of the arguments that it passes on to that."""
    awaits: bool = True
    """Whether it then branches on that function's result."""
    keeps_apart: bool = False
    """Whether nothing comes back through the call from a function that it is handed."""
    returns_twice: bool = False

    def apply(self, call: ExternalCall) -> int | None:
        """Make the call, and return the labels that it shows an observer. With None it is left to unknown code."""
        return None


def stack_arguments(executor: Executor, state: State) -> list[Value]:
    """All that lies unbroken at the top of the stack. A structure passed by value goes there, whatever its size."""
    place = executor.machine.get(state, registers.RSP).place
    contents = state.objects.get(place[0]) if place else None
    if place is None or contents is None:
        return []
    pushed, end, stop = [], place[1], 0 if place[0] == FRAME else roots.FAR
    stored = [(cell.start, cell.stop, cell.value) for cell in contents.cells(end, stop)]
    stored += [
        (start, update.stop, update.value) for (start, bounded), update in contents.weak_updates.items() if bounded
    ]
    for start, last, value in sorted(stored, key=lambda piece: piece[0]):
        if start > end or start >= stop or value.vn in executor.memory.saved:
            break
        if last > place[1]:
            pushed.append(value)
            end = max(end, last + -last % WORD)
    return pushed
