"""From an address in a process to one in a file."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from vectbin.elf.headers import PAGE
from vectbin.elf.image import Image
from vectbin.verification.tracer.ptrace import MapsEntry


class AddressMap:
    def __init__(self, image: Image, mappings: Sequence[MapsEntry]) -> None:
        self._image = image
        self._mappings = mappings
        self._path = os.path.realpath(image.path)
        self._starts = {mapping.path: mapping.start for mapping in reversed(mappings)}
        self.is_loaded = self._path in self._starts
        self.bias = self._starts.get(self._path, 0) - (image.segments[0].start & -PAGE)

    def find(self, address: int) -> tuple[str | None, int] | None:
        """The module and the address in it. The module is None for the file under test, and empty for plain memory."""
        if self.is_loaded and self._image.segments[0].start <= address - self.bias <= self._image.segments[-1].end:
            return None, address - self.bias
        for mapping in self._mappings:
            if mapping.start <= address < mapping.end:
                is_file = mapping.path.startswith(("/", "[vdso"))
                return (Path(mapping.path).name, address - self._starts[mapping.path]) if is_file else ("", address)
        return None

    def describe(self, address: int) -> str:
        module, offset = self.find(address) or ("", address)
        if module is None and (function := self.function(offset)):
            return f"{offset:#x} in {function}"
        return f"{module}+{offset:#x}" if module else f"{offset:#x}"

    def function(self, address: int) -> str | None:
        symbols = (symbol for symbol in self._image.symbols if symbol.is_function)
        return next((s.name for s in symbols if s.address <= address < s.address + max(s.size, 1)), None)

    def in_file(self, addresses: Iterable[int]) -> set[int]:
        """The file's own addresses, for those that lie in it."""
        start, end = self._image.segments[0].start, self._image.segments[-1].end
        return {address - self.bias for address in addresses if start <= address - self.bias < end}
