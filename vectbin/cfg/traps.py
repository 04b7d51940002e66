"""Handlers of instructions that are no calls, which a signal handler that throws can reach.

GCC makes them under `-fnon-call-exceptions`, and no table says so. The personality routine takes any address in a
call-site range, but an ordinary range also spans the code between two calls, where its handler cannot run. So the ends
of the ranges decide. GCC's are instructions that may throw, and LLVM's ranges start with a call's arguments.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from iced_x86 import Decoder, Instruction, Mnemonic, OpKind, Register

from vectbin.elf.image import Image
from vectbin.elf.unwind.lsda import CallSite
from vectbin.elf.unwind.reader import UnwindFrame
from vectbin.elf.unwind.row import RSP
from vectbin.errors import InputError

_ARITHMETIC = re.compile(
    r"I?DIV|UD2|V?(ADD|SUB|MUL|DIV|SQRT|MIN|MAX|U?COMI|CMP|ROUND)[SP][SD]|V?CVT\w+|VFN?M\w+"
    r"|FI?(ADD|SUB|MUL|DIV|U?COM|IST|SQRT)\w*"
)
_RAISING = {code for name, code in vars(Mnemonic).items() if _ARITHMETIC.fullmatch(name)}
_SHORT_RANGE = 64


def trap_handler(image: Image, address: int) -> int | None:
    """Where the function resumes if the instruction at `address` traps."""
    frame = image.frames.at(address)
    return _handlers(image, frame).get(address) if frame and frame.lsda_address else None


@lru_cache(maxsize=256)
def _handlers(image: Image, frame: UnwindFrame) -> dict[int, int]:
    ranges = [(site, site.pad, code) for site, code in _ranges(image, frame) if site.pad is not None]
    starts = [code[0] for *_, code in ranges if not _is_call(code[0])]
    is_llvm = not all(_may_trap(frame, start) for start in starts)
    is_shown = (bool(starts) and not is_llvm) or any(
        _may_trap(frame, code[-1]) or not any(map(_is_call, code)) for *_, code in ranges
    )
    # If calls bound every range, either is possible. A `catch` is then taken to be for the code between them too, and
    # a cleanup if another range of the file shows the option.
    return {
        instruction.ip: pad
        for site, pad, code in ranges
        for instruction in code
        if _may_trap(frame, instruction) or (instruction is code[-1] and not any(map(_is_call, code)))
        if is_shown or (not is_llvm and (site.action or _has_range_of_traps(image)))
    }


@lru_cache(maxsize=4)
def _has_range_of_traps(image: Image) -> bool:
    for frame in image.frames:
        with suppress(InputError):  # a table that is damaged matters only if its function does
            for _, code in _ranges(image, frame, _SHORT_RANGE):
                if not any(map(_is_call, code)) and _may_trap(frame, code[0]) and _may_trap(frame, code[-1]):
                    return True
    return False


def _ranges(image: Image, frame: UnwindFrame, limit: int = 1 << 32) -> Iterator[tuple[CallSite, list[Instruction]]]:
    """None for a copy, whose ranges end in added code and so tell nothing."""
    is_copy = image.hardened and frame.start >= max(x.start for x in image.segments if x.executable)
    for site in frame.exceptions.sites if frame.exceptions and not is_copy else ():
        size = min(site.end, frame.end) - site.start
        if 0 < size <= limit and (code := list(Decoder(64, image.read(site.start, size), ip=site.start))):
            yield site, code


def _is_call(instruction: Instruction) -> bool:
    return bool(instruction.mnemonic == Mnemonic.CALL)


def _may_trap(frame: UnwindFrame, instruction: Instruction) -> bool:
    """The compiler knows that its own variables can be accessed."""
    if instruction.mnemonic in _RAISING or instruction.is_string_instruction:
        return True
    if instruction.mnemonic in (Mnemonic.CALL, Mnemonic.JMP, Mnemonic.LEA, Mnemonic.NOP):
        return False
    if all(instruction.op_kind(n) != OpKind.MEMORY for n in range(instruction.op_count)):
        return False
    has_frame_pointer = frame.state_at(instruction.ip).cfa_register != RSP
    own = (Register.RIP, Register.RSP, *[Register.RBP] * has_frame_pointer)
    return bool(instruction.memory_index != Register.NONE or instruction.memory_base not in own)
