"""Compare the results on thousands of random secrets, enough to meet each entry of a table."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from vectbin.verification import agent, results
from vectbin.verification.failure import Failure
from vectbin.verification.inputs import FILE_DATA, Inputs
from vectbin.verification.script import Scripts, copy, step
from vectbin.verification.subject import Outcome, Subject

_FIRST_RUNS, _MOST_RUNS = 16, 2048
_STEP_BUDGET = 20_000_000
"""Of the original."""
_SECONDS = 2.0
"""Of CPU time, which also covers set-up calls."""
_REGISTERS = ("rax", "rdx", "xmm0")
_ALL_ZEROS, _ALL_ONES = 1, 2


class SideFailed(Exception):
    def __init__(self, subject: Subject, failure: Failure) -> None:
        self.subject, self.failure = subject, failure


class _Batch(NamedTuple):
    hashes: Sequence[int]
    """Of each run's results."""
    last: Outcome
    seconds: float


@dataclass(frozen=True)
class Bulk:
    function: int
    inputs: Inputs
    bits: Mapping[str, int]
    sample: tuple[Outcome, Outcome]
    """Of one call of each file. They are equivalent, so the words in which they differ are addresses."""

    def compare(self, subjects: tuple[Subject, Subject], steps: int) -> tuple[int, str | None]:
        """How many runs agreed, and the first difference. Raises SideFailed."""
        done, runs = 0, _FIRST_RUNS
        for seed in (1, 2):
            batches = [self._run(subject, runs, seed) for subject in subjects]
            hashes = [batch.hashes for batch in batches]
            if hashes[0] != hashes[1]:
                agreed = next(n for n, (one, other) in enumerate(zip(*hashes, strict=True)) if one != other)
                old, new = (self._run(subject, agreed + 1, seed).last for subject in subjects)
                return done + agreed, results.difference(subjects, old, new, self.bits)
            done += runs
            affordable = int(runs * _SECONDS / max(batch.seconds for batch in batches))
            runs = min(_MOST_RUNS - done, _STEP_BUDGET // max(steps, 1), affordable)
        return done, None

    def _run(self, subject: Subject, runs: int, seed: int) -> _Batch:
        with subject.fork() as process:
            scripts = Scripts(process, self.inputs)
            steps = scripts.restore(0), self._vary(scripts, process), scripts.calls(self.function), self._hash(scripts)
            try:
                _, hashes = scripts.run([scripts.script(*steps)] * runs, seed << 56)
            except Failure as failure:
                raise SideFailed(subject, failure) from None
            read, like = process.process.tracee.read, self.sample[0]
            values = {r: int.from_bytes(read(agent.RESULTS + 8 * n, 8), "little") for n, r in enumerate(_REGISTERS)}
            buffers = {
                buffer: read(scripts.places[buffer], len(data))
                for buffer, data in like.buffers.items()
                if buffer != FILE_DATA
            }
            return _Batch(hashes, Outcome(like.registers | values, buffers), process.process.tracee.cpu_seconds())

    def _vary(self, scripts: Scripts, subject: Subject) -> bytes:
        plain = replace(self.inputs, ranges={})
        zeros, ones = (subject.memory(plain, secret) for secret in (_ALL_ZEROS, _ALL_ONES))
        noise, steps = scripts.data(bytes(max(map(len, zeros.values())) + 8)), b""
        for buffer in zeros:
            for secret in re.finditer(rb"[^\0]+", _xor(zeros[buffer], ones[buffer])):
                steps += step(agent.FILL_STEP, noise, (len(secret[0]) + 7) // 8)
                steps += copy(scripts.places[buffer] + secret.start(), noise, len(secret[0]))
        for span, (low, high) in self.inputs.ranges.items():
            if span.stop <= len(zeros.get(span.buffer, b"")):
                steps += step(agent.FILL_STEP, noise, 1, low, high - low + 1)
                steps += copy(scripts.places[span.buffer] + span.start, noise, span.stop - span.start)
        return steps

    def _hash(self, scripts: Scripts) -> bytes:
        old, new = self.sample
        kept, steps = scripts.data(bytes(8 * len(_REGISTERS))), b""
        for position, register in enumerate(_REGISTERS):
            if old.registers[register] == new.registers[register]:
                size = self.bits.get(register, 0).bit_length() // 8
                steps += copy(kept + 8 * position, agent.RESULTS + 8 * position, size)
        steps += step(agent.HASH_STEP, kept, len(_REGISTERS))
        for buffer in filter(None, scripts.places):
            data = old.buffers[buffer]
            # A buffer ends at a page, so its words are counted from there. The bytes before it stay as they are.
            padding = -len(data) % 8
            unlike = bytes(padding) + _xor(data, new.buffers[buffer])
            for same in re.finditer(rb"\0+", unlike):
                start, stop = -(-same.start() // 8), same.end() // 8
                if start < stop:
                    steps += step(agent.HASH_STEP, scripts.places[buffer] - padding + 8 * start, stop - start)
        return steps


def _xor(one: bytes, other: bytes) -> bytes:
    return (int.from_bytes(one) ^ int.from_bytes(other)).to_bytes(len(one))
