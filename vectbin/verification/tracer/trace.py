"""What the observer saw in each thread of a run, and where that differs from a first run."""

from bisect import bisect_right
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vectbin.options import Channels
from vectbin.results.evidence import LeakChannel
from vectbin.verification.tracer import agent
from vectbin.verification.tracer.instrument import masks
from vectbin.verification.tracer.observer import Projection, Words
from vectbin.verification.tracer.ptrace import MapsEntry
from vectbin.verification.tracer.translate import Translator

Numbers = NDArray[np.int64]


class Chunk(NamedTuple):
    """Runs that take the same path are cut into chunks at the same places."""

    blocks: NDArray[np.uint32]
    seen: Words


class LogReader:
    """Turns the logs of its translations into what the observer sees."""

    def __init__(self, channels: Channels) -> None:
        self.translator = Translator(channels)
        self._first_words = np.zeros(0, np.int64)
        self._masks = np.zeros(0, np.uint64)
        self._rule_numbers = np.zeros(0, np.int32)
        self._rules: dict[tuple[Projection, int], int] = {}
        self._observations_read = 0

    def words(self, blocks: NDArray[np.uint32]) -> Numbers:
        """For each word in the records of these blocks, its number in the translator."""
        self._catch_up()
        counts = (blocks & agent.MOST_WORDS).astype(np.int64)
        shifts = self._first_words[blocks >> agent.WORD_BITS] - (np.cumsum(counts) - counts)
        return np.asarray(np.repeat(shifts, counts) + np.arange(counts.sum()))

    def seen(self, blocks: NDArray[np.uint32], recorded: Words) -> Words:
        numbers = self.words(blocks)
        seen = recorded & self._masks[numbers]
        ruled = np.flatnonzero(self._rule_numbers[numbers])
        which = self._rule_numbers[numbers[ruled]]
        rules = list(self._rules)
        for number in np.unique(which):
            (rule, width), starts = rules[number - 1], ruled[which == number]
            places = starts[:, None] + np.arange(width)
            verdicts = rule(seen[places])
            seen[places] = 0
            seen[starts] = verdicts
        return seen

    def site(self, word: int) -> tuple[int, LeakChannel]:
        observations = self.translator.observations
        _, address, observation = observations[bisect_right(observations, word, key=lambda entry: entry[0]) - 1]
        return address, observation.channel

    def _catch_up(self) -> None:
        translator = self.translator
        if new := translator.blocks[len(self._first_words) :]:
            self._first_words = np.append(self._first_words, [block.first_word for block in new])
            self._masks = np.array(translator.masks, np.uint64)
            self._rule_numbers = np.pad(self._rule_numbers, (0, len(self._masks) - len(self._rule_numbers)))
            for word, _, observation in translator.observations[self._observations_read :]:
                if observation.rule:
                    key = observation.rule, sum(len(masks(source)) for source in observation.sources)
                    self._rule_numbers[word] = self._rules.setdefault(key, len(self._rules) + 1)
            self._observations_read = len(translator.observations)


class Trace:
    """A first run keeps all that it sees. A later one is compared with it as it goes, and keeps only the leaks."""

    def __init__(self, reader: LogReader, first: "Trace | None", compared: bool) -> None:
        self.reader = reader
        self.steps = 0
        self.size = 0
        """In bytes."""
        self.leaks: dict[tuple[int, LeakChannel], None] = {}
        self.mappings: list[MapsEntry] = []
        self.blocks: dict[int, None] = {}
        """Those that ran, in the order of their last runs."""
        self._first = first
        self._chunks: list[Chunk] = []
        self._position = 0
        self._last_block: int | None = None
        self._diverged = not compared

    @property
    def addresses(self) -> set[int]:
        """Of every instruction that ran."""
        blocks = self.reader.translator.blocks
        return {at for block in self.blocks for at in blocks[block].addresses}

    def whole(self) -> Chunk:
        """All that a first run saw."""
        chunks = [Chunk(np.zeros(0, np.uint32), np.zeros(0, np.uint64)), *self._chunks]
        return Chunk(np.concatenate([c.blocks for c in chunks]), np.concatenate([c.seen for c in chunks]))

    def add(self, block_log: bytes, word_log: bytes) -> None:
        blocks = np.frombuffer(block_log, np.uint32)
        if not len(blocks):
            return
        self.size += len(block_log) + len(word_log)
        numbers, from_end, counts = np.unique(blocks[::-1] >> agent.WORD_BITS, return_index=True, return_counts=True)
        order = np.argsort(-from_end)
        for number, count in zip(numbers[order].tolist(), counts[order].tolist(), strict=True):
            self.blocks[number] = self.blocks.pop(number, None)
            self.steps += count * len(self.reader.translator.blocks[number].addresses)
        if self._diverged:
            return
        chunk = Chunk(blocks, self.reader.seen(blocks, np.frombuffer(word_log, np.uint64)))
        if self._first is None:
            self._chunks.append(chunk)
        elif self._position < len(self._first._chunks):
            self._compare(chunk, self._first._chunks[self._position])
        else:
            self._diverge(int(blocks[0]), None)
        self._position += 1

    def finish(self) -> None:
        """Once, when the run is over."""
        if self._first and not self._diverged and self._position < len(self._first._chunks):
            self._diverge(int(self._first._chunks[self._position].blocks[0]), None)

    def _compare(self, mine: Chunk, theirs: Chunk) -> None:
        shared = min(len(mine.blocks), len(theirs.blocks))
        unequal = np.flatnonzero(mine.blocks[:shared] != theirs.blocks[:shared])
        shared = int(unequal[0]) if len(unequal) else shared
        words = int((mine.blocks[:shared] & agent.MOST_WORDS).sum())
        different = np.flatnonzero(mine.seen[:words] != theirs.seen[:words])
        if len(different):
            numbers, firsts = np.unique(self.reader.words(mine.blocks[:shared])[different], return_index=True)
            self.leaks |= dict.fromkeys(map(self.reader.site, numbers[np.argsort(firsts)].tolist()))
        if shared:
            self._last_block = int(mine.blocks[shared - 1])
        if after := [int(chunk.blocks[shared]) for chunk in (mine, theirs) if shared < len(chunk.blocks)]:
            self._diverge(after[0], after[1] if len(after) > 1 else None)

    def _diverge(self, one: int, other: int | None) -> None:
        """The runs are out of step from these blocks on, so what follows is left to `rejoin`."""

        def addresses(block: int) -> tuple[int, ...]:
            return self.reader.translator.blocks[block >> agent.WORD_BITS].addresses

        # A repeated string instruction is two blocks at one address.
        repeated = other is not None and addresses(one) == addresses(other)
        culprit = addresses(one)[0] if repeated or self._last_block is None else addresses(self._last_block)[-1]
        self.leaks[culprit, "branch"] = None
        self._diverged = True


class Recording:
    """One run: a trace for each thread, in the order in which they were first recorded."""

    def __init__(self, first: "Recording | None" = None, compared: bool = True) -> None:
        """Each trace is compared with the one in its position in `first`. Without `compared` it only counts blocks."""
        self.traces: list[Trace] = []
        self._first, self._compared = first, compared

    def new_trace(self, reader: LogReader) -> Trace:
        earlier = self._first.traces[len(self.traces) :] if self._first else []
        first = earlier[0] if earlier and earlier[0].reader is reader else None
        self.traces.append(Trace(reader, first, self._compared))
        return self.traces[-1]

    @property
    def has_the_same_threads(self) -> bool:
        """As the first run, if this is a later one."""
        return [trace.reader for trace in self.traces] == [trace.reader for trace in (self._first or self).traces]

    @property
    def steps(self) -> int:
        return sum(trace.steps for trace in self.traces)

    @property
    def addresses(self) -> set[int]:
        return set[int]().union(*(trace.addresses for trace in self.traces))
