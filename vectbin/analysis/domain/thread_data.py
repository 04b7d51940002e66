"""Where the file's thread-local variables are, under each of the ABI's ways to find one."""

from vectbin.analysis.domain import roots
from vectbin.analysis.domain.intervals import Range
from vectbin.analysis.domain.roots import OWN_BLOCK, THREAD, Kind, Root
from vectbin.analysis.domain.values import Part
from vectbin.elf.headers import PT_TLS
from vectbin.elf.image import Image

KINDS = (Kind.THREAD_DATA, Kind.THREAD_DISTANCE)
_PROGRAM_BLOCK = 1 << 20
"""The room that a library leaves for the block of a program that is analysed with it."""


class ThreadData:
    def __init__(self, image: Image) -> None:
        self._image, block = image, image.headers.program(PT_TLS)
        self._below = block.size + -(block.address + block.size) % max(block.alignment, 1) if block else 0
        """How far below the thread pointer the block starts, if the file is the program."""
        if not image.is_program and any(file.is_program for file in image.files):
            self._below += _PROGRAM_BLOCK
        self._sizes = {OWN_BLOCK: block.size if block else 0}
        for slot in image.relocations.values():
            if slot.thread_local and slot.thread_local.symbol is not None:
                self._sizes[slot.thread_local.symbol] = slot.size

    def distance(self, slot: int, form: str) -> Part | None:
        """What a slot of this form holds, or what a call of it returns."""
        relocation = self._image.relocations.get(slot)
        if relocation is None or (variable := relocation.thread_local) is None or variable.form != form:
            return None
        key = OWN_BLOCK if variable.symbol is None else variable.symbol
        return Root(Kind.THREAD_DISTANCE, key), Range(variable.addend, variable.addend, 0)

    def address(self, pair: int | None) -> Part | None:
        """What `__tls_get_addr` returns for the two slots at an address."""
        if pair is None or (module := self.distance(pair, "module")) is None:
            return None
        root, found = module[0], self.distance(pair + 8, "offset")
        if root.key == OWN_BLOCK and not self._image.has_relocation(pair + 8, pair + 16):
            offset = module[1].low + int.from_bytes(self._image.read(pair + 8, 8), "little", signed=True)
            found = root, Range(offset, offset, 0)
        return (Root(Kind.THREAD_DATA, root.key), found[1]) if found and found[0] == root else None

    def bytes_of(self, root: Root) -> range:
        """The offsets from a root that every thread may read and write."""
        if root == THREAD and self._image.is_program:
            return range(-self._below, 0)
        return range(self._sizes[root.key] if root.kind is Kind.THREAD_DATA else 0)

    def from_pointer(self, root: Root, reach: Range) -> Range:
        """As offsets from the thread pointer, were the file the program. To taint, all of them are one object."""
        start = max(root.key, 0) - self._below
        if roots.is_bounded(reach):
            return roots.shifted(reach, Range(start, start, 0))
        return roots.offsets(start + max(reach.low, 0), roots.FAR, 1)
