"""The numbers and pointers that unwind tables are made of."""

from dataclasses import dataclass

from vectbin.elf.headers import Headers
from vectbin.errors import InputError

# DW_EH_PE_*: the low four bits give a format, the next three a base.
ABSOLUTE, ULEB, UDATA4, SLEB, SDATA4 = 0x00, 0x01, 0x03, 0x09, 0x0B
PC_RELATIVE, DATA_RELATIVE, INDIRECT, OMITTED = 0x10, 0x30, 0x80, 0xFF

_SIZES = {0x00: 8, 0x02: 2, 0x03: 4, 0x04: 8, 0x0A: 2, 0x0B: 4, 0x0C: 8}


def corrupt(cause: str) -> InputError:
    return InputError(f"corrupt unwind tables: {cause}")


def size_of(encoding: int) -> int:
    if encoding & 0x0F not in _SIZES:
        raise corrupt(f"unknown pointer encoding {encoding:#x}")
    return _SIZES[encoding & 0x0F]


@dataclass(frozen=True)
class Pointer:
    """An address or, if indirect, the address of a slot that holds one at run time."""

    address: int
    indirect: bool = False

    @property
    def encoding(self) -> int:
        return PC_RELATIVE | SDATA4 | (INDIRECT if self.indirect else 0)


class Cursor:
    """Reads `data[position:end]`, where `data[0]` would be loaded at `bias`."""

    def __init__(self, data: bytes, position: int = 0, end: int | None = None, bias: int = 0) -> None:
        self._data = data
        self._position = position
        self._end = len(data) if end is None else end
        self._bias = bias

    @classmethod
    def at(cls, headers: Headers, address: int) -> "Cursor":
        for load in headers.loads:
            if load.address <= address <= load.address + load.file_size:
                bias = load.address - load.offset
                cursor = cls(headers.data, address - bias, load.offset + load.file_size, bias)
                if not cursor.done:
                    return cursor
        raise corrupt(f"{address:#x} is outside the file")

    @property
    def address(self) -> int:
        return self._position + self._bias

    @property
    def done(self) -> bool:
        return self._position >= self._end

    def split(self, size: int) -> "Cursor":
        """Step over `size` bytes and return a cursor that reads only those."""
        start = self._advance(size)
        return Cursor(self._data, start, start + size, self._bias)

    def take(self, size: int) -> bytes:
        start = self._advance(size)
        return self._data[start : start + size]

    def rest(self) -> bytes:
        return self.take(self._end - self._position)

    def byte(self) -> int:
        return self._data[self._advance(1)]

    def integer(self, size: int, signed: bool = False) -> int:
        return int.from_bytes(self.take(size), "little", signed=signed)

    def uleb(self) -> int:
        return self._leb(signed=False)

    def sleb(self) -> int:
        return self._leb(signed=True)

    def number(self, encoding: int) -> int:
        if encoding & 0x07 == ULEB:
            return self._leb(signed=encoding & 0x0F == SLEB)
        return self.integer(size_of(encoding), signed=bool(encoding & 0x08))

    def location(self, encoding: int, data_base: int | None = None) -> int:
        """An encoded address. Zero stands for null in any base but the data's."""
        field, value = self.address, self.number(encoding)
        base = encoding & 0x70
        if base == DATA_RELATIVE and data_base is not None:
            return data_base + value
        if base not in (ABSOLUTE, PC_RELATIVE):
            raise corrupt(f"unknown pointer encoding {encoding:#x}")
        return (field + value) % (1 << 64) if value and base == PC_RELATIVE else value

    def pointer(self, encoding: int) -> Pointer:
        field, value = self.address, self.location(encoding)
        # A full absolute pointer may be filled in by a relocation, so the field itself serves as the slot.
        if encoding in (0x00, 0x04, 0x0C):
            return Pointer(field, indirect=True)
        return Pointer(value, bool(encoding & INDIRECT))

    def _advance(self, size: int) -> int:
        start = self._position
        if not 0 <= size <= self._end - start:
            raise corrupt(f"the entry at {self.address:#x} is cut short")
        self._position += size
        return start

    def _leb(self, signed: bool) -> int:
        value = 0
        for shift in range(0, 128, 7):
            byte = self.byte()
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value - (0x80 << shift) if signed and byte & 0x40 else value
        raise corrupt(f"the number before {self.address:#x} does not end")


def uleb(value: int) -> bytes:
    out = bytearray()
    while value >= 0x80:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*out, value])


def sleb(value: int) -> bytes:
    out = bytearray()
    while not -0x40 <= value < 0x40:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*out, value & 0x7F])


def relative(target: int, field: int) -> bytes:
    """`target` as a PC_RELATIVE | SDATA4 pointer stored at `field`."""
    return (target - field if target else 0).to_bytes(4, "little", signed=True)
