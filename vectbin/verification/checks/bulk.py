"""Compare the results on thousands of random secrets, enough to meet each entry of a table."""

import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from vectbin.verification.checks import equivalence
from vectbin.verification.checks.script import Scripts, copy, step
from vectbin.verification.inputs.buffers import Inputs
from vectbin.verification.inputs.subject import HEAP, CallOutput, Subject
from vectbin.verification.tracer import abi, agent

_FIRST_RUNS, _MOST_RUNS = 16, 2048
_STEP_BUDGET = 20_000_000
"""Of the original."""
_SECONDS = 2.0
"""Of CPU time, which also covers set-up calls."""
_SECONDS_A_THREAD = 0.02
"""The tracer's."""
MOST_HEAP = 1 << 25
"""Once the calls have allocated more, no further ones are made."""
_ALL_ZEROS, _ALL_ONES = 1, 2


class _Batch(NamedTuple):
    hashes: Sequence[int]
    """Of each run's results."""
    last: CallOutput
    seconds: float


@dataclass(frozen=True)
class Bulk:
    function: int
    inputs: Inputs
    bits: abi.Bits
    subjects: tuple[Subject, Subject]
    sample: tuple[CallOutput, CallOutput]
    """Of one call of each file. They are equivalent, so the words in which they differ are addresses."""
    blame: Callable[[Subject], AbstractContextManager[None]]
    """What a run of one file is made within, to turn a Failure into a Stop."""

    def compare(self, steps: int) -> tuple[int, str | None]:
        """How many runs agreed, and the first difference. Raises Stop."""
        subjects, done, runs = self.subjects, 0, _FIRST_RUNS
        for seed in (1, 2):
            batches = [self._run(subject, runs, seed) for subject in subjects]
            hashes = [batch.hashes for batch in batches]
            if hashes[0] != hashes[1]:
                agreed = next(n for n, (one, other) in enumerate(zip(*hashes, strict=True)) if one != other)
                old, new = (self._run(subject, agreed + 1, seed).last for subject in subjects)
                return done + agreed, equivalence.difference(subjects, old, new, self._bits)
            if difference := equivalence.difference(subjects, batches[0].last, batches[1].last, self._bits):
                return done, difference
            done += runs
            affordable = int(runs * _SECONDS / max(batch.seconds for batch in batches))
            fitting = runs * MOST_HEAP // max(len(batches[0].last.memory[HEAP]), 1)
            runs = max(min(_MOST_RUNS - done, _STEP_BUDGET // max(steps, 1), affordable, fitting), 1)
        return done, None

    @property
    def _bits(self) -> abi.Bits:
        """The scripts have their own use for the callee-saved registers."""
        return self.bits | dict.fromkeys(abi.KEPT, 0)

    def _run(self, subject: Subject, runs: int, seed: int) -> _Batch:
        with subject.fork() as forked, self.blame(subject):
            scripts = Scripts(forked, self.inputs)
            steps = scripts.restore(0), self._vary(scripts, forked), scripts.calls(self.function)
            _, hashes = scripts.run([scripts.script(*steps, self._hash(scripts, forked))] * runs, seed << 56)
            seconds = forked.process.tracee.cpu_seconds() + _SECONDS_A_THREAD * forked.process.threads_started
            return _Batch(hashes, forked.outcome(self.inputs), seconds)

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

    def _hash(self, scripts: Scripts, subject: Subject) -> bytes:
        """Of each word that is equal in the sample, or leads to the same place in the file."""
        size = self.subjects[0].image.own.segments[-1].end

        def hashed(address: int, samples: Sequence[bytes], mask: bytes | None = None) -> bytes:
            old, new = (
                np.where((offsets := words - np.uint64(side.process.places.bias)) < size, offsets, words)
                for side, words in zip(self.subjects, map(equivalence.words, samples), strict=True)
            )
            masks = np.where(old == new, equivalence.words(mask) if mask else ~np.uint64(0), np.uint64(0))
            # The bytes before a buffer's first word stay as they are.
            start, base = address - -len(samples[0]) % 8, subject.process.places.bias
            return step(agent.HASH_STEP, start, len(masks), scripts.data(masks.tobytes()), base, size)

        bits = self._bits | dict.fromkeys(("st0", "st1")[self.sample[0].registers["the x87 tag word"].bit_count() :], 0)
        values = [{name: one.registers[name] & mask for name, mask in bits.items()} for one in self.sample]
        steps = hashed(agent.RESULTS, list(map(abi.pack, values)), abi.pack(bits))
        for path, (address, length) in subject.regions(self.inputs).items():
            steps += hashed(address, [one.memory[path] for one in self.sample]) if length else b""
        return steps


def _xor(one: bytes, other: bytes) -> bytes:
    return (int.from_bytes(one) ^ int.from_bytes(other)).to_bytes(len(one))
