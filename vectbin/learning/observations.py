"""What the runs of the commands showed, by the image's addresses."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from vectbin.verification.tracer import agent
from vectbin.verification.tracer.trace import LogReader, Trace

_BLOCK_STEPS = 10
"""What it costs to go from one block to the next, in instructions."""
_LEAVES_LOADER = b"\x41\xff\xe3"
"""`jmp r11`, by which glibc goes on with a call that it has just bound."""

Ends = Sequence[tuple[int | None, int | None]]
"""The image's addresses of each block's first and last instruction."""


@dataclass
class Observations:
    loaded: set[str] = field(default_factory=set)
    """The labels of the files."""
    started: dict[int, int] = field(default_factory=dict)
    """The blocks that ran, and within how many steps of a thread each first did."""
    last_news: int = 0
    """The same for the last instruction that came to meet a secret."""
    went: dict[int, set[int | str | None]] = field(default_factory=lambda: defaultdict(set))
    """Where each block's last instruction led: into the files, to an import, or with None to other code."""
    called_from_outside: set[int] = field(default_factory=set)
    computing: set[int] = field(default_factory=set)
    """The instructions that computed with a secret."""
    showing: set[int] = field(default_factory=set)
    """Those that showed one to an observer, or that called other code which did."""
    busy: set[int] = field(default_factory=set)
    """The calls during which a secret was met."""
    doubting: set[int] = field(default_factory=set)
    """The loads that found `shadow.DOUBT`, and left it."""
    called_in_doubt: set[int] = field(default_factory=set)
    """The functions that the host called after a secret had decided something in it."""
    has_met_secret: bool = False
    called_unseen: set[int] = field(default_factory=set)
    """Those of `called_from_outside` that may have been handed a secret which the run had lost sight of."""
    is_whole: bool = True
    """False if the files ran natively for a part of a run, since it only repeated itself."""
    offsets: dict[int, int] = field(default_factory=lambda: defaultdict(int))
    """For each probed access with a secret address that ran often, the bits that were ever set in its index."""
    repeats: Counter[tuple[int, int | None]] = field(default_factory=Counter)
    """For each branch that showed a secret and each of its targets, how often it went there in a row, at most."""

    def note_call(self, function: int, is_unseen: bool) -> None:
        self.called_from_outside.add(function)
        if is_unseen:
            self.called_unseen.add(function)


class Path(Trace):
    """One thread's way through the blocks, of which only the distinct steps are kept."""

    def __init__(self, reader: LogReader, ends: Ends, imports: dict[int, str], seen: Observations) -> None:
        """`imports` are by their addresses in the process."""
        super().__init__(reader, None, compared=False)
        self._ends, self._imports, self._seen = ends, imports, seen
        self._last: int | None = None
        self._steps: set[int] = set()
        self._sizes, self._is_own = np.zeros(0), np.zeros(0, bool)
        self.steps_outside = 0
        """Since it was last in the files, roughly."""
        self.is_blind = False
        """Whether the run has lost sight of the secret in its process."""

    def cut(self) -> None:
        """The next block does not follow from the last."""
        self._last = None

    def add(self, block_log: bytes, word_log: bytes) -> None:
        numbers = np.frombuffer(block_log, np.uint32).astype(np.int64) >> agent.WORD_BITS
        if not len(numbers):
            return
        blocks = self.reader.translator.blocks
        new = blocks[len(self._sizes) :]
        self._sizes = np.append(self._sizes, [len(x.addresses) + _BLOCK_STEPS for x in new])
        self._is_own = np.append(self._is_own, [first is not None for first, _ in self._ends[len(self._is_own) :]])
        self.steps += (steps_here := int(self._sizes[numbers].sum()))
        self.steps_outside = 0 if self._is_own[numbers].any() else self.steps_outside + steps_here
        numbers = numbers if self._last is None else np.concatenate(([self._last], numbers))
        self._note(None, int(numbers[0]))
        self._last = int(numbers[-1])
        ordered = np.sort(numbers[:-1] << 32 | numbers[1:])  # three times as fast as np.unique
        steps = set(ordered[np.diff(ordered, prepend=-1) != 0].tolist())
        for step in steps if self.is_blind else steps - self._steps:
            self._note(*divmod(step, 1 << 32))
        self._steps |= steps
        self._count_repeats(numbers, {step >> 32 for step in steps})

    def _note(self, before: int | None, after: int) -> None:
        blocks, seen = self.reader.translator.blocks, self._seen
        source = None if before is None else self._ends[before][1]
        start = blocks[after].addresses[0]
        if (target := self._ends[after][0]) is not None:
            seen.started.setdefault(target, self.steps)
        if source is not None:
            seen.went[source].add(self._imports.get(start) if target is None else target)
        elif before is not None and target is not None and not self._leaves_loader(before):
            seen.note_call(target, self.is_blind)

    def _leaves_loader(self, block: int) -> bool:
        translator = self.reader.translator
        return translator.instructions[translator.blocks[block].addresses[-1]] == _LEAVES_LOADER

    def _count_repeats(self, numbers: NDArray[np.int64], present: set[int]) -> None:
        seen, endings = self._seen, defaultdict(list)
        for number in present:
            if (at := self._ends[number][1]) in seen.showing and at is not None:
                endings[at].append(number)
        for at, ending_there in endings.items():
            following = numbers[1:][np.isin(numbers[:-1], ending_there)]
            turns = np.concatenate(([-1], np.flatnonzero(np.diff(following)), [len(following) - 1]))
            lengths, targets = np.diff(turns), following[turns[1:]]
            for target in np.unique(targets).tolist() if len(following) else ():
                way = at, self._ends[target][0]
                seen.repeats[way] = max(seen.repeats[way], int(lengths[targets == target].max()))
