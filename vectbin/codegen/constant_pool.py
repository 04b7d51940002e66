"""Read-only data that stubs refer to. Equal data is stored once."""

from collections.abc import Iterable, Sequence
from hashlib import blake2b

from vectbin.analysis.bounds.extents import LINE


class Pool:
    def __init__(self) -> None:
        self._labels: dict[bytes, str] = {}

    def address(self, data: bytes) -> str:
        """An operand for `data`, which is padded to whole lines unless it is one number."""
        data += bytes(-len(data) % LINE if len(data) > 8 else 0)
        if data not in self._labels:
            # Named by its contents, so that the pools of several workers can be joined.
            self._labels[data] = f".Ldata_{blake2b(data, digest_size=12).hexdigest()}"
        return "rip+" + self._labels[data]

    def add(self, other: "Pool") -> None:
        self._labels |= other._labels

    def number(self, value: int, size: int = 4) -> str:
        return self.address((value % (1 << 8 * size)).to_bytes(size, "little"))

    def lanes(self, values: Sequence[int]) -> str:
        return self.address(b"".join((value % (1 << 32)).to_bytes(4, "little") for value in values))

    def qwords(self, values: Iterable[int]) -> str:
        return self.address(b"".join(value.to_bytes(8, "little", signed=True) for value in values))

    def assembly(self) -> list[str]:
        lines = [".p2align 6"]
        # Longest first, so that every item is aligned without padding.
        for data, label in sorted(self._labels.items(), key=lambda item: -len(item[0])):
            lines.append(f"{label}:")
            lines += [".byte " + ",".join(map(str, data[at : at + LINE])) for at in range(0, len(data), LINE)]
        return lines
