"""Change what a command's system calls ask of the kernel, and what they are told."""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from vectbin.verification.tracer.ptrace import ARGUMENTS, NO_SYSTEM_CALL, Registers, Tracee

_PRCTL, _SET_DUMPABLE = 157, 4


@dataclass
class SystemCall:
    """One that a thread is about to make. The thread gets back its registers and its bytes when the call returns."""

    thread: Tracee
    registers: Registers
    process: int
    """The ID of the thread's process."""
    is_recorded: bool = False
    _borrowed: list[tuple[int, bytes]] = field(default_factory=list)
    _afterwards: list[Callable[[int], int | None]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.number: int = self.registers.orig_rax
        self.arguments: list[int] = [getattr(self.registers, name) for name in ARGUMENTS]

    def replace(self, position: int, value: int) -> None:
        setattr(self.registers, ARGUMENTS[position], value)
        self.thread.set_registers(self.registers)
        self.then(lambda _: None)

    def borrow(self, address: int, data: bytes) -> bool:
        """Put the data there while the call lasts, if that is mapped."""
        old = self.thread.read(address, len(data))
        if len(old) == len(data):
            self.thread.write(address, data)
            self._borrowed.append((address, old))
        return len(old) == len(data)

    def skip(self, result: int) -> None:
        """With no call number the kernel leaves rax alone."""
        self.registers.orig_rax, self.registers.rax = NO_SYSTEM_CALL, result
        self.thread.set_registers(self.registers)

    def then(self, action: Callable[[int], int | None]) -> None:
        """The action gets the kernel's result, and may give another."""
        self._afterwards.append(action)

    def finish(self, registers: Registers) -> None:
        for address, old in self._borrowed:
            self.thread.write(address, old)
        for action in self._afterwards:
            if (result := action(ctypes.c_int64(registers.rax).value)) is not None:
                registers.rax = result
        if self._afterwards:
            for name, value in zip(ARGUMENTS, self.arguments, strict=True):
                setattr(registers, name, value)
            self.thread.set_registers(registers)


class Interceptor:
    """For one run. This one changes nothing."""

    def on_fork(self, parent: int, child: int) -> None:
        """Both are processes."""

    def on_exec(self, thread: Tracee) -> None:
        """Before the program's first instruction."""

    def on_call(self, call: SystemCall) -> None:
        pass

    def on_fault(self, thread: Tracee, process: int) -> bool:
        """Whether it has stood in for the instruction that raised SIGSEGV."""
        return False


class Dumpable(Interceptor):
    """Only a privileged tracer can read a process that is not dumpable. The host has turned off core files anyway."""

    def on_call(self, call: SystemCall) -> None:
        if turns_off_dumping(call.number, call.arguments):
            call.skip(0)


def turns_off_dumping(number: int, arguments: Sequence[int]) -> bool:
    return number == _PRCTL and (arguments[0] & 0xFFFFFFFF, arguments[1]) == (_SET_DUMPABLE, 0)


def auxiliary_vector(thread: Tracee) -> dict[int, int]:
    """The address of each entry, by its type, in a process that has just been given its program."""
    at = thread.registers().rsp
    at += 8 * (thread.word(at) + 2)
    while thread.word(at):  # the environment
        at += 8
    found = {}
    while kind := thread.word(at + 8):
        found[kind] = at + 8
        at += 16
    return found
