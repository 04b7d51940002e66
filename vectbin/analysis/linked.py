"""Which functions lead to input, and which belong to a C library that is linked into the file."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property

from iced_x86 import Decoder, Mnemonic

from vectbin.analysis import glibc, streams
from vectbin.elf.headers import PT_INTERP
from vectbin.policy.model import Policy
from vectbin.program.recover import Program

_START_UP = bytes.fromhex("31ed4989d15e4889e2")
"""How glibc's entry point begins."""


class Linked:
    def __init__(self, program: Program) -> None:
        self._program = program
        self.is_static = program.image.is_program and program.image.headers.program(PT_INTERP) is None

    @cached_property
    def library(self) -> set[int]:
        """The functions of a linked glibc, less those that are chosen at load time, such as `memcpy`.

        A linker puts them after the program's own, starting with the one that the entry point calls.
        """
        program = self._program
        calls = (one for one in Decoder(64, self._code(self._start_up), ip=self._start_up) if one.is_call_near)
        first = next((call.near_branch_target for call in calls), 0) if self._start_up else 0
        resolvers = (slot.target for slot in program.image.relocations.values() if slot.kind == "ifunc")
        segment = program.image.segment_at(first)  # a hardened file has its copies in another
        if first <= self._start_up or segment is None:
            return set()
        chosen = {address for resolver in resolvers for address, _ in self.mentions(resolver or 0)}
        return {start for start in program.survey.starts if first <= start < segment.end} - chosen

    @cached_property
    def models(self) -> dict[int, str]:
        """Those among them that read, with the import that each is analysed as."""
        return glibc.readers({function: self._code(function) for function in self.library}, self._callers)

    @cached_property
    def readers(self) -> set[int]:
        """The functions from which direct calls lead to input."""
        program = self._program
        imports = (target for target in program.survey.calls if streams.reads_input(program.callee_at(target).name))
        found: set[int] = set()
        level = self._callers([*imports, *self.models])
        # Nearly all of the library may read something, if only for the text of an error message.
        while level := level - found - self.library:
            found |= level
            level = self._callers(level)
        return found

    def hides(self, function: int | None, policy: Policy) -> bool:
        """Whether a function counts as an import. It does wherever the file is analysed as a program."""
        return function in self.library and (
            policy.whole_file or policy.inputs is not None or "main" in map(self._program.name, policy.inferred)
        )

    def mentions(self, function: int) -> Iterator[tuple[int, bool]]:
        """The code outside a function that it goes to, and with True, the addresses that it makes as values."""
        image, code = self._program.image, self._code(function)
        for instruction in Decoder(64, code, ip=function):
            if target := instruction.near_branch_target:
                if self._program.survey.is_code(target) and not function <= target < function + len(code):
                    yield target, False
            elif instruction.is_ip_rel_memory_operand:
                slot = image.relocations.get(instruction.ip_rel_memory_address)
                if instruction.mnemonic == Mnemonic.LEA:
                    yield instruction.ip_rel_memory_address, True
                elif slot and slot.kind != "ifunc" and slot.target is not None:
                    yield slot.target, instruction.mnemonic not in (Mnemonic.CALL, Mnemonic.JMP)
            elif image.fixed_address and (value := glibc.immediate(instruction)) is not None:
                yield value, True

    @cached_property
    def _start_up(self) -> int:
        """By its bytes, since a hardened file has another entry point. 0 if there is none."""
        image = self._program.image
        found = ((start, image.read(start, end - start).find(_START_UP)) for start, end in image.code_ranges)
        return next((start + offset for start, offset in found if offset >= 0), 0) if self.is_static else 0

    def _code(self, function: int) -> bytes:
        image, starts = self._program.image, self._program.survey.starts
        position = bisect_right(starts, function)
        ends = [end for start, end in image.code_ranges if start <= function < end]
        return image.read(function, min(starts[position : position + 1] + ends) - function) if ends else b""

    def _callers(self, targets: Iterable[int]) -> set[int]:
        survey = self._program.survey
        sources = (at for to in targets for at in (*survey.calls.get(to, ()), *survey.jumps.get(to, ())))
        return {survey.start_before(at) or at for at in sources}
