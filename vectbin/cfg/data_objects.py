"""Where a table of the file begins and ends: by its symbol, or else by the addresses that the code names around it.

Code also names places inside a table, as when a loop fills it from the middle. A table that is cut short there would
fail its guard and leak, while one that is taken too long only costs time. So not every name counts.
"""

from bisect import bisect_left, bisect_right
from functools import cache, cached_property
from itertools import islice

from iced_x86 import Decoder, Instruction, Mnemonic, RegisterExt

from vectbin.cfg.xrefs import Xrefs
from vectbin.elf.headers import PAGE, SHF_ALLOC
from vectbin.ir import registers
from vectbin.ir.effects import describe

_ALIGNMENT = 16
"""The psABI gives it to every array of at least that many bytes."""
_LOOK_AHEAD = 2000
"""The instructions after a `lea` among which its use is looked for."""
_IN_DATA = -1
"""In place of a function, for an address that the file's data holds."""


class DataObjects:
    def __init__(self, xrefs: Xrefs) -> None:
        self._xrefs, self._image = xrefs, xrefs.image
        self._is_indexed = cache(self._indexes)

    def symbol_at(self, address: int) -> range | None:
        """The bytes of the largest data symbol around an address."""
        spans = (range(s.address, s.address + s.size) for s in self._image.symbols if not s.is_function)
        return max((span for span in spans if address in span), key=len, default=None)

    def around(self, address: int) -> range | None:
        """The bytes of the object that an address is in, and perhaps of its neighbours."""
        if found := self.symbol_at(address):
            return found
        if not (section := self.section_at(address)):
            return None
        symbols = (s.address for s in self._image.symbols if s.size and s.address > address)
        room = range(section.start, min([section.stop, *symbols]))
        first = bisect_right(self._named, address)
        start = address if address % _ALIGNMENT == 0 else self._named[first - 1] if first else room.start
        users = self._users(address) | self._users(start)
        later = self._named[first : bisect_left(self._named, room.stop)]
        stop = next((at for at in later if self._begins_another(at, users)), room.stop)
        return range(max(start, room.start, address - PAGE), stop)

    def named_as(self, name: int, highest: int, bias: int) -> range | None:
        """The bytes of a table that reaches at least to `highest`, and whose name may lie up to `bias` bytes below it.

        Code with fixed addresses folds any bias into the name. Other code seldom does, and the name is then unaligned.
        """
        image, named = self._image.file_at(name), self.around(name)
        if named and named.start == name and not image.fixed_address:
            return range(name, (self.around(highest) or named).stop)
        if named is None or image.in_code(name):
            later = (s.address for s in image.headers.sections if s.flags & SHF_ALLOC and not image.in_code(s.address))
            first = min((at for at in later if name < at <= name + bias), default=None)
            named = self.around(first) if first else named
        if named is None or (segment := image.segment_at(named.start)) is None:
            return None
        end = segment.end if segment.writable else self.section_at(named.start).stop
        found = self.around(max(highest, min(name + bias, end - 1))) or named
        # The name that seems to end it may be such a one, of the next table.
        return range(named.start, max(found.stop, min(found.stop + bias * image.fixed_address, end)))

    def section_at(self, address: int) -> range:
        """Or else the segment. It is empty if the address is not mapped."""
        segment = self._image.segment_at(address)
        if segment is None:
            return range(0)
        sections = self._image.file_at(address).headers.sections
        spans = (range(s.address, s.address + s.size) for s in sections if s.flags & SHF_ALLOC)
        # The section of zeroed thread-local data overlaps those that follow it.
        *_, last = range(segment.start, segment.end), *(span for span in spans if address in span)
        return range(max(last.start, segment.start), min(last.stop, segment.end))

    def _begins_another(self, address: int, users: set[int | None]) -> bool:
        """Code that names a place inside a table names its start too, and does not index from there."""
        if users.isdisjoint(self._users(address)):
            return True
        is_unrolled = any(address - back in self._xrefs.absolute for back in range(1, _ALIGNMENT))
        return not is_unrolled and any(map(self._is_indexed, self._namers(address)))

    @cached_property
    def _named(self) -> list[int]:
        named = self._xrefs.computed | self._xrefs.stored | self._xrefs.absolute.keys()
        return sorted(address for address in named if address % _ALIGNMENT == 0)

    def _namers(self, address: int) -> list[int]:
        return [*self._xrefs.takers.get(address, ()), *self._xrefs.absolute.get(address, ())]

    def _users(self, address: int) -> set[int | None]:
        """The functions that name an address, or one of the few bytes after it."""
        near = range(address, address + _ALIGNMENT)
        users = {self._xrefs.start_before(at) for each in near for at in self._namers(each)}
        return users | ({_IN_DATA} if address in self._xrefs.stored else set())

    def _indexes(self, at: int) -> bool:
        """Whether the address that an instruction names is the base of a scalar load with an index."""
        frame = self._image.frames.at(at)
        code = Decoder(64, self._image.read(at, frame.end - at if frame else PAGE), ip=at)
        first = code.decode()
        if first.mnemonic != Mnemonic.LEA:
            return _is_lookup(first) and not first.memory_base
        held = RegisterExt.full_register(first.op0_register)
        written = registers.bits(field.location for field in registers.fields(held))
        for instruction in islice(code, _LOOK_AHEAD):
            if held in (instruction.memory_base, instruction.memory_index) and _is_lookup(instruction):
                return True
            if describe(instruction).writes & written:
                break
        return False


def _is_lookup(instruction: Instruction) -> bool:
    uses = describe(instruction).memory
    return bool(instruction.memory_index) and any(use.reads and not use.writes and use.size <= 8 for use in uses)
