"""Know a secret again by its bytes, after code that the run does not follow has copied it.

That code is a large interpreter, a thread that has not called into the files, or the kernel. So each call from outside
searches what its arguments lead to for the secrets that earlier ones left there.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from vectbin.learning import shadow
from vectbin.learning.inputs import runs
from vectbin.verification.tracer import agent
from vectbin.verification.tracer.ptrace import Registers, Tracee

_EVERY_CALL = 64
"""After so many calls of a function, only one in so many is searched."""
_TILE = 1024
_FIRST_TILES, _MOST_TILES = 5, 96
"""Those after each argument, and those in all."""
_FURTHER_TILES, _MOST_GROWTH = 8, 4
"""How many more are read where a secret goes on, and how often."""
_FIELD_BYTES = 256
"""How much of an object is searched for pointers."""
_LOWEST, _FIRST_HIGH, _END = 1 << 16, 1 << 40, 1 << 47
"""Of the addresses. A number in the high part is hardly anything else."""
_TABLE_BITS = 22
_WORD, _SHORT = 8, 4
_LEAST_VARIETY, _TELLING_VARIETY, _LONG_MATCH = 3, 5, 24
"""A word with fewer different bytes says nothing. Without one that has enough, a match must be long."""

Words = NDArray[np.uint64]
Mask = NDArray[np.bool_]


class _Memory:
    """What some pointers lead to, as one array of tiles."""

    def __init__(self, thread: Tracee, pointers: Sequence[int]) -> None:
        self._thread, self._tiles = thread, dict[int, bytes]()
        pending = list(dict.fromkeys(x for x in pointers if _LOWEST <= x < _END))
        seen, first = set(pending), len(pending)
        for number, pointer in enumerate(pending):
            if len(self._tiles) >= _MOST_TILES or number >= 2 * _MOST_TILES:
                break
            data = self._read(pointer & -_TILE, _FIRST_TILES if number < first else 2)
            fields = np.frombuffer(data[pointer % _TILE & -_WORD :][:_FIELD_BYTES], np.uint64)
            pending += (found := [x for x in fields[(fields >= _LOWEST) & (fields < _END)].tolist() if x not in seen])
            seen.update(found)
        self._join()

    def _read(self, start: int, tiles: int) -> bytes:
        data = self._thread.read(start, tiles * _TILE)
        self._tiles |= {start + at: data[at : at + _TILE] for at in range(0, len(data), _TILE)}
        return data

    def _join(self) -> None:
        self._starts = sorted(self._tiles)
        self.data = b"".join(map(self._tiles.__getitem__, self._starts))
        shadows = b"".join(self._thread.read(shadow.of_address(start), _TILE) for start in self._starts)
        self.is_secret = np.frombuffer(shadows, np.uint8) & shadow.SECRET != 0

    def mark(self, copies: Mask) -> None:
        """But not in constants, since a test key may well be the start of a table."""
        found = runs((copies & ~self.is_secret).tobytes(), 0)
        mappings = [mapping for mapping in (self._thread.mappings() if found else ()) if mapping.writable]
        for first, stop in found:
            start = self._starts[first // _TILE] + first % _TILE
            if any(mapping.start <= start < mapping.end for mapping in mappings):
                shadow.add(self._thread, range(start, start + stop - first), shadow.SECRET)
                self.is_secret[first:stop] = True

    def grow(self) -> bool:
        """Over the secrets that may go on past a tile. Returns whether there were any."""
        goes_on, count = self.is_secret.reshape(-1, _TILE)[:, -_FIELD_BYTES:].any(axis=1), len(self._tiles)
        for start in {start + _TILE for start in compress(self._starts, goes_on)} - self._tiles.keys():
            self._read(start, _FURTHER_TILES)
        if len(self._tiles) > count:
            self._join()
        return len(self._tiles) > count


class Copies:
    """For one run. It keeps a hash table of the words that start at each secret byte."""

    def __init__(self) -> None:
        self._words = np.zeros(1 << _TABLE_BITS, np.uint64)
        self._widths = set[int]()
        self._calls = Counter[int]()

    def on_call(self, function: int, thread: Tracee, registers: Registers) -> Callable[[], None] | None:
        """Marks the copies. Returns what to do once the call has returned."""
        self._calls[function] += 1
        if self._calls[function] > _EVERY_CALL and self._calls[function] % _EVERY_CALL:
            return None
        arguments = [getattr(registers, name) for name in ("rdi", "rsi", "rdx", "rcx", "r8", "r9", "rsp")]
        memory = _Memory(thread, arguments)
        for _ in range(_MOST_GROWTH):
            for width in sorted(self._widths):
                memory.mark(self._copies_in(memory.data, width))
            if not memory.grow():
                break
        return partial(self._on_return, thread, arguments)

    def _on_return(self, thread: Tracee, arguments: Sequence[int]) -> None:
        memory = _Memory(thread, [thread.registers().rax, *arguments])
        all(memory.grow() for _ in range(_MOST_GROWTH))
        aligned = np.frombuffer(memory.data, np.uint64)
        is_address = np.repeat((aligned >= _FIRST_HIGH) & (aligned < _END), _WORD)
        for first, stop in runs((memory.is_secret & ~is_address).tobytes(), 0):
            if stop - first >= _SHORT:
                words = _windows(memory.data[first:stop], width := _WORD if stop - first >= _WORD else _SHORT)
                words = words[_variety(words) >= (_LEAST_VARIETY if width == _WORD else _TELLING_VARIETY)]
                self._words[_slots(words)] = words
                self._widths.update([width] * bool(len(words)))

    def _copies_in(self, data: bytes, width: int) -> Mask:
        words, found = _windows(data, width), np.zeros(len(data), bool)
        for first, stop in runs(((self._words[_slots(words)] == words) & (words != 0)).tobytes(), 0):
            if stop - first + width > _LONG_MATCH or _variety(words[first:stop]).max() >= _TELLING_VARIETY:
                found[first : stop - 1 + width] = True
        return found


def _windows(data: bytes, width: int) -> Words:
    """The word that starts at each byte."""
    return np.ndarray((len(data) - width + 1,), f"<u{width}", data, strides=(1,)).astype(np.uint64)


def _slots(words: Words) -> Words:
    return words * np.uint64(agent.HASH_FACTOR) >> np.uint64(64 - _TABLE_BITS)


def _variety(words: Words) -> NDArray[np.intp]:
    """How many different bytes each has."""
    ordered = np.sort(np.ascontiguousarray(words).view(np.uint8).reshape(-1, _WORD))
    return np.asarray((ordered[:, 1:] != ordered[:, :-1]).sum(axis=1) + 1)
