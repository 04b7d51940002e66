"""A watch tells added code that no other thread and no signal handler has run. `stubs/scalar/watch.s` says how."""

from iced_x86 import Code, Instruction

from vectbin.codegen.builder import Builder
from vectbin.codegen.constants import literal
from vectbin.codegen.inst import RAX, RCX, Operand, virtual

BYTES = 48
"""Of the stack, in whole vectors."""
TEST = "unless_undisturbed"
_SIGNATURE = 0x53053053


def start(code: Builder, at: Operand) -> None:
    """It changes the flags."""
    code.tags |= {"alone", "recheck"}
    code.claim(RAX)
    code.claim(RCX)
    code.macro("start_watch", at, literal(_SIGNATURE, 8) + 4)


def unless_undisturbed(code: Builder, at: Operand, otherwise: Operand, *scratch: Operand) -> None:
    """It changes two general registers and the flags."""
    code.tags.add("recheck")
    code.macro(TEST, otherwise, at, *scratch)


def end(code: Builder, at: Operand) -> None:
    code.tags.add("recheck")
    code.macro("end_watch", at, virtual("general"))


def is_test(instruction: Instruction) -> bool:
    """Whether it is the comparison that finds its operands equal while a watch is undisturbed."""
    return (instruction.code, instruction.memory_displacement) == (Code.CMP_RM64_R64, _SIGNATURE)
