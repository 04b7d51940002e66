"""Many calls in one go, which the agent makes without a stop between them."""

import struct
from array import array
from collections.abc import Sequence

from vectbin.elf.headers import align
from vectbin.verification.inputs.buffers import Inputs
from vectbin.verification.inputs.subject import Subject
from vectbin.verification.tracer import agent

_AREA = 0x20C0_0000_0000
_LEAST_START = 1024


class Scripts:
    """Steps, which stubs/verify/agent.s describes, and their data, for one run in one process."""

    def __init__(self, subject: Subject, inputs: Inputs) -> None:
        self._subject, self._inputs = subject, inputs
        self._area = bytearray()
        self.places = subject.arena.places(inputs)

    def data(self, data: bytes) -> int:
        """Its address."""
        self._area += bytes(-len(self._area) % 64) + data
        return _AREA + len(self._area) - len(data)

    def script(self, *steps: bytes) -> int:
        return self.data(b"".join(steps) + step(agent.END_STEP))

    def restore(self, secret: int, whole: bool = True) -> bytes:
        """The steps that fill every buffer, or only the start of each, which leaves more in the cache."""
        steps = b""
        for buffer, data in self._subject.memory(self._inputs, secret).items():
            data = data if whole else data[: max(self._inputs.extents.get(buffer, 0), _LEAST_START)]
            steps += copy(self.places[buffer], self.data(data), len(data))
        return steps

    def empty_call(self) -> bytes:
        return step(agent.label("nothing"), *[self.places[()]] * agent.MOST_ARGUMENTS)

    def calls(self, function: int) -> bytes:
        """The steps for the set-up calls and the function."""
        steps = b""
        for setup in self._inputs.setups:
            steps += self._call(setup.function, setup.arguments)
            steps += b"" if setup.result is None else copy(self.places[()] + 8 * setup.result, agent.RESULTS, 8)
        return steps + self._call(function, range(agent.MOST_ARGUMENTS))

    def run(self, scripts: Sequence[int], seed: int = 0) -> tuple[Sequence[int], Sequence[int]]:
        """The ticks and the hash of each. Raises Failure."""
        process, size = self._subject.process, 16 * len(scripts)
        schedule, log = self.data(array("Q", [*scripts, 0]).tobytes()), self.data(bytes(size))
        self._subject.prepare(self._inputs)
        agent.reserve(process.tracee, _AREA, align(len(self._area)))
        process.tracee.write(_AREA, self._area)
        process.call(agent.label("run_scripts"), (schedule, log, seed))
        words = array("Q", process.tracee.read(log, size))
        return words[::2], words[1::2]

    def _call(self, function: int | None, arguments: Sequence[int]) -> bytes:
        cells = [*arguments, *[0] * (agent.MOST_ARGUMENTS - len(arguments))]
        return step(self._subject.address(function), *(self.places[()] + 8 * cell for cell in cells))


def step(*words: int) -> bytes:
    return struct.pack(f"<{len(words)}Q", *(word % (1 << 64) for word in words)).ljust(agent.STEP_BYTES, b"\0")


def copy(destination: int, source: int, size: int) -> bytes:
    return step(agent.COPY_STEP, destination, source, size)
