"""The tables of functions in a file's data: descriptors, vtables and arrays to dispatch through."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property

from vectbin.cfg.data_objects import DataObjects
from vectbin.cfg.xrefs import Xrefs

_WORD = 8
_LONGEST_DESCRIPTOR = 512
_LONGEST_ARRAY = 1 << 14
_VTABLE, _VTABLE_HEADER = "_ZTV", 16
"""The C++ ABI's prefix, and how far past such a symbol its objects point."""


class PointerTables:
    def __init__(self, xrefs: Xrefs, objects: DataObjects, is_function_start: Callable[[int], bool]) -> None:
        self._xrefs, self._image, self._objects, self._is_start = xrefs, xrefs.image, objects, is_function_start
        self.column, self.functions_in = cache(self._column), cache(self._functions_in)
        self.matching = cache(self._matching)

    def target(self, slot: int) -> int | None:
        """The address in the file that a word starts as."""
        if relocation := self._image.relocations.get(slot):
            return relocation.target if relocation.kind != "ifunc" else None
        word = int.from_bytes(self._image.read(slot, _WORD), "little") if self._image.fixed_address else 0
        return word if word and self._image.segment_at(word) else None

    def is_function(self, address: int | None) -> bool:
        return address is not None and self._xrefs.is_code(address) and self._is_start(address)

    def follow(self, address: int, offsets: Iterable[int]) -> int | None:
        """Where the pointers at these offsets lead from an address, one after the other."""
        for offset in offsets:
            if (target := self.target(address + offset)) is None:
                return None
            address = target
        return address

    def _matching(self, offsets: tuple[int, ...]) -> set[int]:
        """The functions to which these offsets lead from the start of any table."""
        within = (start for start in self._starts if start + offsets[0] < self._end(start))
        return {to for start in within if (to := self.follow(start, offsets)) and self.is_function(to)}

    def listing(self, function: int) -> list[int]:
        """The tables that a function is in."""
        return self._listings.get(function, [])

    def _functions_in(self, start: int) -> dict[int, int]:
        """By their offsets in the table."""
        if self._image.in_code(start) or not self._image.segment_at(start):
            return {}
        held = {slot - start: self.target(slot) for slot in range(start, self._end(start), _WORD)}
        return {at: to for at, to in held.items() if to and self.is_function(to) and not self._is_linkers(start + at)}

    def _column(self, first: int, step: int) -> range | None:
        """The words of an array that are like its first one, if that is a function or a table of them.

        A `step` of less than a word is not known. The array goes on for as long as its words are alike or null, so
        it may take in a neighbour.
        """
        if first % _WORD or not (kind := self._kind(first)) or kind == "other":
            return None
        named = self._objects.around(first) or range(first, first + _WORD)
        limit = min((self._objects.symbol_at(first) or self._objects.section_at(first)).stop, first + _LONGEST_ARRAY)
        if step % _WORD or not step:
            kinds = [self._kind(slot) for slot in range(first, min(named.stop, limit), _WORD)]
            step = _WORD * next(n for n in range(1, len(kinds) + 2) if _repeats(kinds, n))
        unlike = (slot for slot in range(first, limit, step) if self._kind(slot) not in (kind, None))
        return range(first, next(unlike, limit), step)

    def _kind(self, slot: int) -> str | None:
        """None for a null word, which may be of any kind."""
        if (target := self.target(slot)) is not None:
            return "function" if self.is_function(target) else "table" if self.functions_in(target) else "other"
        if relocation := self._image.relocations.get(slot):
            return "other" if relocation.kind == "other" else "function"
        return "other" if any(self._image.read(slot, _WORD)) else None

    def _is_linkers(self, slot: int) -> bool:
        """Code that calls through a word by its own address takes it for a variable or an entry of the GOT."""
        return any(calls for _, calls in self._xrefs.slot_users.get(slot, ()))

    def _end(self, start: int) -> int:
        later = self._starts[(after := bisect_right(self._starts, start)) : after + 1]
        return min(*later, start + _LONGEST_DESCRIPTOR, self._objects.section_at(start).stop)

    @cached_property
    def _starts(self) -> list[int]:
        named = self._xrefs.computed | self._xrefs.stored | self._xrefs.absolute.keys()
        for symbol in self._image.symbols:
            if symbol.size and not symbol.is_function:
                named.add(symbol.address + _VTABLE_HEADER * symbol.name.startswith(_VTABLE))
        return sorted(at for at in named if at % _WORD == 0 and not self._image.in_code(at))

    @cached_property
    def _listings(self) -> dict[int, list[int]]:
        found = defaultdict(list)
        for start in self._starts:
            for function in set(self.functions_in(start).values()):
                found[function].append(start)
        return found


def _repeats(kinds: Sequence[str | None], period: int) -> bool:
    return all(len(set(kinds[at::period]) - {None}) < 2 for at in range(period))
