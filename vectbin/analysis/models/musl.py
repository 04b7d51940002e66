"""Recognise a linked musl without symbols, and its functions that read, starting from the layout of `FILE`."""

from collections.abc import Iterable

from iced_x86 import Instruction, Mnemonic, Register

from vectbin.analysis.models import glibc, syscalls
from vectbin.cfg.recover import Program
from vectbin.ir.function import Function
from vectbin.ir.registers import RCX, RDI, RDX, RSI
from vectbin.support.graphs import walk

START_UP = bytes.fromhex("4831ed4889e7488d35")
_READ_METHOD = 0x40
_SCAN_LIMITS = {0xB8, 0xC0}
"""The fields with which the number parsers count the characters of a stream, which may stand for a string."""
_SMALL = 32
"""In instructions."""
_ERROR_TAIL = 64
"""In bytes: the code that sets `errno`, which counts as part of a wrapper if nothing calls it."""


def first_function(program: Program, start_up: int) -> int:
    """The first that `__libc_start_main` calls, which the start-up code reaches by a call and a jump. 0 if none."""
    address = start_up
    for mnemonic in (Mnemonic.CALL, Mnemonic.JMP, Mnemonic.CALL):
        for _ in range(_SMALL):
            operation = program.operation(address)
            address = operation.end
            if operation.target:
                break
        if not operation.target or (mnemonic != operation.instruction.mnemonic != Mnemonic.CALL):
            return 0
        address = operation.target
    return address


class Library:
    def __init__(self, program: Program, starts: Iterable[int]) -> None:
        self._functions = {start: program.function(start) for start in starts}
        self._code = {start: _instructions(function) for start, function in self._functions.items()}
        self._callees = {
            start: {block.callee.address for block in function.blocks.values() if block.callee}
            for start, function in self._functions.items()
        }
        self._numbers = {start: {n for _, n in syscalls.numbers(code)} for start, code in self._code.items()}

        fillers = {start for start, code in self._code.items() if any(map(_calls_read_method, code))}
        self.models = {start: "fread" for start in fillers if self._takes(start, RCX)}
        """The functions that are analysed as an import, and its name."""
        underflows = {start for start in fillers - self.models.keys() if not self._takes(start, RSI)}
        takers = self._above(underflows)
        parsers = {start for start in takers if {one.memory_displacement for one in self._code[start]} >= _SCAN_LIMITS}
        lines = (start for start in takers - parsers if self._takes(start, RDX))
        self.models |= {start: "getdelim" if self._takes(start, RCX) else "fgets" for start in lines}
        getters = (start for start in takers - parsers - self.models.keys() if self._returns_a_byte(start))
        self.models |= {start: "getc" if self._takes(start, RDI) else "getchar" for start in getters}
        self.models |= dict.fromkeys(underflows, "__uflow")
        self.models |= {start: name for start in self._code if (name := glibc.wrapped(self._code[start], _ERROR_TAIL))}
        self.models |= {start: "getenv" for start, code in self._code.items() if glibc.is_getenv(code)}

        wrappers = {start for start, name in self.models.items() if name == "syscall"}
        wrappers |= {start for start in self._above(wrappers) if len(self._code[start]) == 1}
        self.models |= dict.fromkeys(wrappers, "syscall")

        # `strtol` shares the parsers with `scanf`, but only `scanf` prepares a real stream as an underflow does.
        prepare = {callee for start in underflows for callee in self._callees[start] if callee in self._code}
        asked = {start: {n for _, n in syscalls.numbers(code, wrappers)} for start, code in self._code.items()}
        level = fillers | self._above(prepare) | {start for start in asked if any(map(_reads, asked[start]))}
        skipped = parsers | wrappers
        self.readers = set(walk(level - skipped, lambda start: self._above([start]) - skipped))
        """Those that may read input."""
        self.hidden = {start for start in self._code if start not in takers and not self._is_plain(start)}
        """Those that count as imports. The rest are analysed as the program's own code."""
        self.hidden |= self.models.keys()

    def _above(self, functions: Iterable[int | None]) -> set[int]:
        wanted = set(functions)
        return {start for start, callees in self._callees.items() if callees & wanted}

    def _takes(self, start: int, register: int) -> bool:
        return glibc.uses(self._code[start], register)

    def _returns_a_byte(self, start: int) -> bool:
        """Rather than storing some."""
        stores = (store for operation in self._functions[start].operations() for store in operation.semantics.stores)
        return not self._takes(start, RSI) and all(store.size > 1 for store in stores)

    def _is_plain(self, start: int) -> bool:
        """Whether it computes without calls, as `memcpy` does, or only passes its arguments on."""
        code = self._code[start]
        if self._numbers[start] or any(one.is_call_near_indirect for one in code):
            return False
        loops = any(start <= one.near_branch_target <= one.ip for one in code)
        return not self._callees[start] or (len(code) <= _SMALL and not loops)


def _instructions(function: Function) -> list[Instruction]:
    """In address order, from the entry on."""
    operations = sorted(function.operations(), key=lambda operation: operation.address < function.address)
    return [operation.instruction for operation in operations]


def _calls_read_method(one: Instruction) -> bool:
    is_field = one.memory_base not in (Register.NONE, Register.RSP, Register.RIP)
    return one.is_call_near_indirect and is_field and one.memory_displacement == _READ_METHOD


def _reads(number: int | None) -> bool:
    """Inside the library, a mapping is the allocator's, or holds a locale or a time zone."""
    return syscalls.may_read(number) and number != syscalls.MAP
