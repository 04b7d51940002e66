"""Which functions lead to input, and which belong to a C library that is linked into the file."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain

from iced_x86 import Decoder, Mnemonic

from vectbin.analysis.models import glibc, musl, streams, syscalls
from vectbin.analysis.models.imports import model_of
from vectbin.cfg.recover import Program
from vectbin.elf.headers import PT_INTERP
from vectbin.policy.model import Policy

_STREAM_BUFFERS = re.compile(r"_ZSt(3|4w)cin|_ZNSt3__1(3|4w)cinE|.*(basic_i?fstream|basic_filebuf|stdio_filebuf).*")
_USED_WITHIN = ("mmap", "syscall", "getrandom", *streams.ENVIRONMENT)
_ENDBR64 = 4
"""Its length. It may precede the jump in a PLT entry."""
_BUFFER_METHODS = (0x40, 0x48, 0x50)
"""Where the table of a `std::streambuf` has `xsgetn`, `underflow` and `uflow`."""


class LinkedLibc:
    def __init__(self, program: Program) -> None:
        self._program = program
        self.is_static = program.image.is_program and program.image.headers.program(PT_INTERP) is None

    @cached_property
    def library(self) -> set[int]:
        """The functions of a linked C library that count as imports. Those that only compute, as `memcpy`, do not."""
        if self._musl:
            return self._musl.hidden
        resolvers = (slot.target for slot in self._program.image.relocations.values() if slot.kind == "ifunc")
        starts = {start for start in self._program.xrefs.starts if start in self.extent}
        return starts and starts - {address for resolver in resolvers for address, _ in self.mentions(resolver or 0)}

    @cached_property
    def models(self) -> dict[int, str]:
        """Those among them that read, with the import that each is analysed as."""
        if self._musl:
            return self._musl.models
        return glibc.readers({function: self._code(function) for function in self.library}, self._callers)

    @cached_property
    def readers(self) -> set[int]:
        """The functions from which direct calls lead to input."""
        # Nearly all of glibc may read something, if only for the text of an error message.
        wanted = [function for function, name in self.models.items() if name not in _USED_WITHIN]
        found = set(self._musl.readers) if self._musl else self._callers(wanted) & self.library
        level = self._callers([*found, *self.models]) | set(map(self._function_at, self.raw_reads))
        for at, stubs in self._reading_uses.items():
            level |= self._callers(stubs) or {self._function_at(at)}
        while level := {function for function in level - found if function not in self.extent}:
            found |= level
            level = self._callers(level)
        return found

    @cached_property
    def raw_reads(self) -> dict[int, int | None]:
        """The system calls outside a linked library that may read, by address, with their number."""
        image = self._program.image
        found: dict[int, int | None] = {}
        for start, end in image.code_ranges:
            matches = re.finditer(syscalls.OPCODE, image.read(start, end - start))
            for function in {max(self._function_at(start + match.start()), start) for match in matches}:
                if function not in self.extent:
                    found |= dict(syscalls.numbers(Decoder(64, self._code(function), ip=function)))
        return {at: number for at, number in found.items() if syscalls.may_read(number)}

    def hides(self, function: int | None, policy: Policy) -> bool:
        """Whether a function counts as an import. It does wherever the file is analysed as a program."""
        return function in self.library and self._is_whole(policy)

    def may_read_through(self, slot: int | None, policy: Policy) -> bool:
        """Whether a call through an unknown pointer may read input. `slot` is the pointer's offset in its table."""
        if not (policy.inputs or (self._program.image.is_program and self._is_whole(policy))):
            return False
        return self._points_to_reader or (self._has_stream_buffers and slot in (None, *_BUFFER_METHODS))

    def mentions(self, function: int) -> Iterator[tuple[int, bool]]:
        """The code outside a function that it goes to, and with True, the addresses that it makes as values."""
        image, code = self._program.image, self._code(function)
        for instruction in Decoder(64, code, ip=function):
            if target := instruction.near_branch_target:
                if self._program.xrefs.is_code(target) and not function <= target < function + len(code):
                    yield target, False
            elif instruction.is_ip_rel_memory_operand:
                slot = image.relocations.get(instruction.ip_rel_memory_address)
                if instruction.mnemonic == Mnemonic.LEA:
                    yield instruction.ip_rel_memory_address, True
                elif slot and slot.kind != "ifunc" and slot.target is not None:
                    yield slot.target, instruction.mnemonic not in (Mnemonic.CALL, Mnemonic.JMP)
            elif image.fixed_address and (value := syscalls.immediate(instruction)) is not None:
                yield value, True

    def _is_whole(self, policy: Policy) -> bool:
        return policy.whole_file or policy.inputs is not None or "main" in map(self._program.name, policy.inferred)

    @cached_property
    def extent(self) -> range:
        """A linker puts the C library after the program's own code, starting with what the entry point calls."""
        if start_up := self._find(glibc.START_UP):
            calls = (one for one in Decoder(64, self._code(start_up), ip=start_up) if one.is_call_near)
            first = next((call.near_branch_target for call in calls), 0)
        else:
            start_up = self._find(musl.START_UP)
            first = start_up and musl.first_function(self._program, start_up)
        segment = self._program.image.segment_at(first)  # a hardened file has its copies in another
        return range(first, segment.end) if segment and first > start_up else range(0)

    @cached_property
    def _musl(self) -> musl.Library | None:
        if not self.extent or self._find(glibc.START_UP):
            return None
        return musl.Library(self._program, (start for start in self._program.xrefs.starts if start in self.extent))

    @cached_property
    def _reading_slots(self) -> list[int]:
        slots = self._program.image.relocations.items()
        return [at for at, slot in slots if slot.target is None and model_of(slot.symbol).reads_input]

    @cached_property
    def _reading_uses(self) -> dict[int, list[int]]:
        """The instructions that use those slots, each with the start of the PLT entry that it is in, if any."""
        program = self._program
        users = (at for slot in self._reading_slots for at, _ in program.xrefs.slot_users.get(slot, ()))
        return {at: [x for x in (at, at - _ENDBR64) if model_of(program.callee_at(x).name).reads_input] for at in users}

    def _holds(self, address: int) -> bool:
        """Whether the low half of an address stands anywhere in the loaded file."""
        image, pattern = self._program.image, (address & 0xFFFFFFFF).to_bytes(4, "little")
        return any(
            pattern in image.read(one.start, min(one.end - one.start, len(image.data))) for one in image.segments
        )

    @cached_property
    def _points_to_reader(self) -> bool:
        """Whether the file has the address of a function that reads as a value, other than that of `main`."""
        program, users = self._program, self._program.xrefs.slot_users
        taken = self.readers & program.xrefs.taken - self.library - set(program.image.initializers)
        if any(program.may_be_function(function) and program.name(function) != "main" for function in taken):
            return True
        if program.image.fixed_address and any(map(self._holds, chain(*self._reading_uses.values()))):
            return True  # such a program takes an import's PLT entry for its address
        if any(slot not in users or not all(calls for _, calls in users[slot]) for slot in self._reading_slots):
            return True
        # Without unwind entries or relocations, such a function only shows as code that no known function has.
        return any(program.function(self._function_at(at)).operation_at(at) is None for at in self.raw_reads)

    @cached_property
    def _has_stream_buffers(self) -> bool:
        image = self._program.image
        names = (*(slot.symbol for slot in image.relocations.values()), *(symbol.name for symbol in image.symbols))
        return any(_STREAM_BUFFERS.fullmatch(name) for name in names if name)

    def _find(self, start_up: bytes) -> int:
        """The start-up code, by its bytes, since a hardened file has another entry point. 0 if there is none."""
        image = self._program.image
        ranges = image.code_ranges if self.is_static else ()
        found = ((start, image.read(start, end - start).find(start_up)) for start, end in ranges)
        return next((start + offset for start, offset in found if offset >= 0), 0)

    def _code(self, function: int) -> bytes:
        image, starts = self._program.image, self._program.xrefs.starts
        position = bisect_right(starts, function)
        ends = [end for start, end in image.code_ranges if start <= function < end]
        return image.read(function, min(starts[position : position + 1] + ends) - function) if ends else b""

    def _function_at(self, address: int) -> int:
        return self._program.xrefs.start_before(address) or address

    @cached_property
    def _slots(self) -> dict[int | None, list[int]]:
        """The relocated words that the code reads, by the address that they hold."""
        found = defaultdict(list)
        for slot in self._program.xrefs.slot_users:
            found[self._program.image.relocations[slot].target].append(slot)
        return found

    def _callers(self, targets: Iterable[int]) -> set[int]:
        xrefs, sources = self._program.xrefs, []
        for to in targets:
            sources += [*xrefs.calls.get(to, ()), *xrefs.jumps.get(to, ())]
            sources += [at for slot in self._slots.get(to, ()) for at, _ in xrefs.slot_users[slot]]
        return set(map(self._function_at, sources))
