"""From an address in a process to one in a file."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from vectbin.elf.headers import PAGE
from vectbin.elf.image import Image
from vectbin.verification.tracer.ptrace import MapsEntry


class AddressMap:
    def __init__(self, image: Image, mappings: Sequence[MapsEntry]) -> None:
        self._image = image
        self._mappings = mappings
        self._starts = {mapping.path: mapping.start for mapping in reversed(mappings)}
        starts = ((file, self._starts.get(os.path.realpath(file.path))) for file in image.files)
        self._biases = {file: start - (file.segments[0].start & -PAGE) for file, start in starts if start is not None}
        """For each of the image's files that is loaded."""
        self.bias = self._biases.get(image.files[0], 0)

    def in_process(self, address: int) -> int | None:
        """Where an address of the image is, if its file is loaded."""
        bias = self._biases.get(self._image.file_at(address))
        return None if bias is None else bias + address

    def find(self, address: int) -> tuple[str | None, int] | None:
        """The module and the address in it. The module is None for a file under test, and empty for plain memory."""
        for file, bias in self._biases.items():
            if file.segments[0].start <= address - bias <= file.segments[-1].end:
                return None, address - bias
        for mapping in self._mappings:
            if mapping.start <= address < mapping.end:
                is_file = mapping.path.startswith(("/", "[vdso"))
                return (Path(mapping.path).name, address - self._starts[mapping.path]) if is_file else ("", address)
        return None

    def describe(self, address: int) -> str:
        module, offset = self.find(address) or ("", address)
        if module is None and (function := self.function(offset)):
            return f"{self._image.spelled(offset)} in {function}"
        return f"{module}+{offset:#x}" if module else f"{offset:#x}"

    def function(self, address: int) -> str | None:
        symbols = (symbol for symbol in self._image.symbols if symbol.is_function)
        return next((s.name for s in symbols if s.address <= address < s.address + max(s.size, 1)), None)

    def in_file(self, addresses: Collection[int]) -> set[int]:
        """The image's addresses, for those that lie in it."""
        spans = ((file.segments[0].start, file.segments[-1].end, bias) for file, bias in self._biases.items())
        return {address - bias for start, end, bias in spans for address in addresses if start <= address - bias < end}
