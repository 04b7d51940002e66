"""Know a secret again by its bytes, where the host has it by a way that does not come from the named place.

It may have made a copy before the first call, or read its key again. So all its memory is searched for what the first
calls of a named function took. Each call from outside also searches what its arguments lead to, for the secrets that
earlier ones left there.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from vectbin.learning import shadow
from vectbin.learning.places import address_of
from vectbin.learning.shadow import stretches
from vectbin.learning.watch import NEVER_AGAIN, Call
from vectbin.policy.model import Argument
from vectbin.support.grouping import grouped
from vectbin.verification.tracer import agent
from vectbin.verification.tracer.ptrace import MapsEntry, Registers, Tracee

_EVERY_CALL = 64
"""After so many calls of a function, only one in so many is searched."""
_FIRST_KEYS, _LONGEST_KEY, _LARGEST_MAPPING = 16, 256, 1 << 26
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
        words = np.frombuffer(self.data, np.uint64)
        self.is_address = np.repeat((words >= _FIRST_HIGH) & (words < _END), _WORD)
        """The zeros at the top of one match those before a secret."""

    def mark(self, copies: Mask) -> None:
        """But not in constants, since a test key may well be the start of a table."""
        found = stretches((copies & ~self.is_secret & ~self.is_address).tobytes())
        mappings = [mapping for mapping in (self._thread.mappings() if found else ()) if mapping.writable]
        for first, stop in found:
            start = self._starts[first // _TILE] + first % _TILE
            if mapping := next((mapping for mapping in mappings if mapping.start <= start < mapping.end), None):
                _mark_copy(self._thread, mapping, range(start, start + stop - first))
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
        self._mark(_Memory(thread, arguments))
        return partial(self._on_return, thread, arguments)

    def _mark(self, memory: _Memory) -> None:
        for _ in range(_MOST_GROWTH):
            for width in sorted(self._widths):
                memory.mark(self._copies_in(memory.data, width))
            if not memory.grow():
                break

    def _on_return(self, thread: Tracee, arguments: Sequence[int]) -> None:
        memory = _Memory(thread, [thread.registers().rax, *arguments])
        all(memory.grow() for _ in range(_MOST_GROWTH))
        for first, stop in stretches((memory.is_secret & ~memory.is_address).tobytes()):
            if stop - first >= _SHORT:
                words = _windows(memory.data[first:stop], width := _WORD if stop - first >= _WORD else _SHORT)
                words = words[_variety(words) >= (_LEAST_VARIETY if width == _WORD else _TELLING_VARIETY)]
                self._words[_slots(words)] = words
                self._widths.update([width] * bool(len(words)))
        self._mark(memory)

    def _copies_in(self, data: bytes, width: int) -> Mask:
        words, found = _windows(data, width), np.zeros(len(data), bool)
        for first, stop in stretches(((self._words[_slots(words)] == words) & (words != 0)).tobytes()):
            if stop - first + width > _LONG_MATCH or _variety(words[first:stop]).max() >= _TELLING_VARIETY:
                found[first : stop - 1 + width] = True
        return found


class EarlierCopies:
    """A probe for the named functions, for one run."""

    def __init__(self, secrets: Sequence[Argument]) -> None:
        self._secrets = grouped((secret for secret in secrets if secret.pointee), lambda secret: secret.function)
        self.functions = self._secrets.keys()
        self._calls = Counter[int]()

    def __call__(self, function: int, call: Call) -> tuple[int, Callable[[], None] | None]:
        self._calls[function] += 1
        if self._calls[function] > _FIRST_KEYS:
            return NEVER_AGAIN, None
        return 0, partial(self._search, call.thread, [address_of(x, call) for x in self._secrets[function]])

    @staticmethod
    def _search(thread: Tracee, addresses: Sequence[int]) -> None:
        """Only now is it known how much of each the function has read."""
        held = ((at, stretches(thread.read(shadow.of_address(at), _LONGEST_KEY))) for at in addresses)
        keys = {thread.read(at + first, stop - first) for at, spans in held for first, stop in spans[:1]}
        keys = {key for key in keys if len(set(key)) >= _TELLING_VARIETY}
        for mapping in thread.mappings() if keys else ():
            is_ours = agent.CODE <= mapping.start < agent.HEAP
            if mapping.writable and not is_ours and mapping.end - mapping.start <= _LARGEST_MAPPING:
                data = thread.read(mapping.start, mapping.end - mapping.start)
                for found in (found for key in keys for found in re.finditer(re.escape(key), data)):
                    _mark_copy(thread, mapping, range(mapping.start + found.start(), mapping.start + found.end()))


def _mark_copy(thread: Tracee, mapping: MapsEntry, copy: range) -> None:
    """Among the command's words it is only in doubt, or wide reads of its neighbours would give secret lengths."""
    is_word = mapping.path == "[stack]" and copy.start >= thread.first_word()
    shadow.add(thread, copy, shadow.DOUBT if is_word else shadow.SECRET)


def _windows(data: bytes, width: int) -> Words:
    """The word that starts at each byte."""
    return np.ndarray((len(data) - width + 1,), f"<u{width}", data, strides=(1,)).astype(np.uint64)


def _slots(words: Words) -> Words:
    return words * np.uint64(agent.HASH_FACTOR) >> np.uint64(64 - _TABLE_BITS)


def _variety(words: Words) -> NDArray[np.intp]:
    """How many different bytes each has."""
    ordered = np.sort(np.ascontiguousarray(words).view(np.uint8).reshape(-1, _WORD))
    return np.asarray((ordered[:, 1:] != ordered[:, :-1]).sum(axis=1) + 1)
