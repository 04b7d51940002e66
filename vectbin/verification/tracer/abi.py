"""The registers that a caller can read after a call, and the bits of them that may be a result."""

import re
from collections.abc import Iterable
from typing import Literal

from iced_x86 import Decoder, Instruction, MemorySizeExt, Mnemonic, Register, RegisterExt

from vectbin.ir.x86 import WRITES
from vectbin.verification.tracer.observer import INFO

Returns = Literal["void", "int", "long", "float", "double"]
Bits = dict[str, int]

KEPT = ("rbx", "rbp", "r12", "r13", "r14", "r15")
_FXSAVE = 192
_LAYOUT = {
    "rax": (0, 8),
    "rdx": (8, 8),
    **{name: (16 + 8 * number, 8) for number, name in enumerate((*KEPT, "rsp"))},
    "the direction flag": (73, 1),
    "errno": (80, 4),
    "xmm0": (128, 64),
    "xmm1": (_FXSAVE + 176, 8),
    "the x87 control word": (_FXSAVE, 2),
    "the x87 status word": (_FXSAVE + 2, 2),
    "the x87 tag word": (_FXSAVE + 4, 1),
    "mxcsr": (_FXSAVE + 24, 4),
    "st0": (_FXSAVE + 32, 10),
    "st1": (_FXSAVE + 48, 10),
}
"""Where `keep_results` in stubs/verify/agent.s puts each, and its bytes. xmm0 includes the rest of ymm0 and zmm0."""
SIZE = _FXSAVE + 192
_ALL = {name: (1 << 8 * size) - 1 for name, (_, size) in _LAYOUT.items()}
_SCRATCH = {Register.RDX: "rdx", Register.ZMM0: "xmm0", Register.ZMM1: "xmm1"}
RESULTS = ("rax", *_SCRATCH.values())
"""Those that hold no result for some types of function."""
_DWORD, _QWORD = (1 << 32) - 1, (1 << 64) - 1
_BY_TYPE: dict[Returns, Bits] = {
    "void": {},
    "int": {"rax": _DWORD},
    "long": {"rax": _QWORD},
    "float": {"xmm0": _DWORD},
    "double": {"xmm0": _QWORD},
}
WIDE_RESULT = re.compile(
    r"_*((str|wcs)to(d|f\d*x?|ld)(_l|_internal)?|atof|difftime|[de]rand48|(l|ll|imax)div"
    r"|(frexp|ldexp|modf|scalbl?n|copysign)[fl]?)"
)
"""The functions of the C library that return something in rdx or xmm0."""


def unpack(block: bytes) -> Bits:
    values = {name: int.from_bytes(block[at : at + size], "little") for name, (at, size) in _LAYOUT.items()}
    depth = values["the x87 tag word"].bit_count()
    return values | dict.fromkeys(("st0", "st1")[depth:], 0)


def pack(values: Bits) -> bytes:
    return sum(value << 8 * _LAYOUT[name][0] for name, value in values.items()).to_bytes(SIZE, "little")


def compared(returns: Returns | None, leftovers: Bits) -> Bits:
    bits = _ALL | {"the direction flag": 0x04, "the x87 status word": 0x3F}
    if returns:
        return bits | dict.fromkeys(RESULTS, 0) | _BY_TYPE[returns]
    return {name: mask & ~leftovers.get(name, 0) for name, mask in bits.items()}


def leftovers(code_since: Iterable[bytes], float_bits: int = 0) -> Bits:
    """The bits that still hold the C library's scratch after these instructions. A stand-in leaves other scratch.

    With `float_bits`, its result is that much of xmm0, and not rax.
    """
    scratch = _SCRATCH | {Register.RAX: "rax"} if float_bits else _SCRATCH
    left = {name: _ALL[name] for name in scratch.values()}
    left["xmm0"] &= -1 << float_bits
    for instruction in (Decoder(64, code).decode() for code in code_since):
        for use in INFO.info(instruction).used_registers():
            name = scratch.get(RegisterExt.full_register(use.register))
            if name and use.access in WRITES and instruction.mnemonic != Mnemonic.VZEROUPPER:
                left[name] &= -1 << 8 * _bytes_written(instruction, use.register)
    return left


def _bytes_written(instruction: Instruction, register: int) -> int:
    """A scalar operation keeps the other lanes."""
    if RegisterExt.is_gpr(register):
        return int(RegisterExt.size(register))
    return _SCALARS.get(instruction.mnemonic) or max(
        RegisterExt.size(instruction.op0_register), MemorySizeExt.size(instruction.memory_size)
    )


_SCALARS = {
    number: 4 if found[1] == "S" else 8
    for name, number in vars(Mnemonic).items()
    if (found := re.fullmatch(r"(?!V?P|VBROADCAST)\w+S([SD])", name))
}
