"""Tell which system calls a stretch of code makes, without running it."""

from collections.abc import Container, Iterable, Iterator

from iced_x86 import Instruction, Mnemonic, OpKind, Register, RegisterExt

from vectbin.ir.x86 import WIDE_IMMEDIATES

OPCODE = b"\x0f\x05"
MAP, RANDOM = 9, 318
READS = {
    0: "read",
    MAP: "mmap",
    17: "pread",
    19: "readv",
    45: "recvfrom",
    47: "recvmsg",
    295: "preadv",
    299: "recvmmsg",
    RANDOM: "getrandom",
    327: "preadv2",
}
"""Those that give input, each with the import that has the same arguments."""
OTHER_READS = (70, 191, 192, 193, 243, 250, 278, 310)
"""Those that have no model: `msgrcv`, three `getxattr`, `mq_timedreceive`, `keyctl`, `vmsplice`, `process_vm_readv`."""
FIRST_ARGUMENT = -1
"""In place of a number: what the function was passed in `rdi`."""
_COMPARISONS = (Mnemonic.CMP, Mnemonic.TEST, Mnemonic.PUSH)


def numbers(instructions: Iterable[Instruction], wrappers: Container[int] = ()) -> Iterator[tuple[int, int | None]]:
    """The address and number of each, going by the moves before it in address order. None if they do not tell.

    The `wrappers` are functions that take the number as their first argument.
    """
    held: dict[int, int | None] = {Register.RDI: FIRST_ARGUMENT}
    for one in instructions:
        if one.mnemonic == Mnemonic.SYSCALL:
            yield one.ip, held.pop(Register.RAX, None)
        elif one.near_branch_target in wrappers:
            yield one.ip, held.pop(Register.RDI, None)
        elif one.is_call_near or one.is_call_near_indirect:
            held.pop(Register.RAX, None)
        elif one.op_count and one.op0_kind == OpKind.REGISTER and one.mnemonic not in _COMPARISONS:
            held[RegisterExt.full_register(one.op0_register)] = _result(one, held)


def may_read(number: int | None) -> bool:
    return number is None or number == FIRST_ARGUMENT or number in READS or number in OTHER_READS


def immediate(instruction: Instruction) -> int | None:
    wide = instruction.op1_kind in WIDE_IMMEDIATES
    return int(instruction.immediate(1)) if instruction.op_count == 2 and wide else None


def _result(one: Instruction, held: dict[int, int | None]) -> int | None:
    if one.mnemonic == Mnemonic.XOR and one.op0_register == one.op1_register:
        return 0
    if one.mnemonic != Mnemonic.MOV:
        return None
    return held.get(RegisterExt.full_register(one.op1_register)) if one.op1_kind == OpKind.REGISTER else immediate(one)
