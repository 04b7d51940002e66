"""The syntax that options and policy files share: `F`, `F:argN` and `F:argN[LO:HI]`."""

import re
from dataclasses import dataclass

from vectbin.errors import InputError

_FORMS = "F:argN, F:argN[LO:HI] or F:argN[:]"
# The function comes first and is matched greedily, so its name may hold colons and brackets.
_ARGUMENT = re.compile(r"(?P<function>.*):arg(?P<index>[0-9]+)\s*(?P<range>\[.*)?", re.DOTALL)
_RANGE = re.compile(r"\[(?P<start>[^:\]]*):(?P<stop>[^:\]]*)\]")
_DECIMAL = re.compile(r"[0-9]{1,30}")
_HEX = re.compile(r"0[xX][0-9a-fA-F]+")

# C guarantees 127 parameters, and user space spans 47 bits. Anything beyond is a slip.
_LAST_ARGUMENT = 126
_LAST_OFFSET = 1 << 47


@dataclass(frozen=True)
class NamedArgument:
    """An `Argument` whose function has not been looked up yet."""

    function: str | int
    index: int
    pointee: bool = False
    start: int = 0
    stop: int | None = None


def parse_function(text: str) -> str | int:
    """A symbol's name, or an address."""
    text = text.strip()
    if not text:
        raise InputError("the function is missing; give a symbol or a 0x address")
    if _HEX.fullmatch(text):
        return int(text, 16)
    if text.lower().startswith("0x"):
        raise InputError(f"'{text}' is not a hexadecimal address")
    return text


def parse_argument(text: str) -> NamedArgument:
    match = _ARGUMENT.fullmatch(text.strip())
    if not match:
        raise InputError(f"expected {_FORMS}, with N counted from 0")
    function = parse_function(match["function"])
    if not _DECIMAL.fullmatch(match["index"]) or int(match["index"]) > _LAST_ARGUMENT:
        raise InputError(f"arguments are numbered from 0 to {_LAST_ARGUMENT}")
    index = int(match["index"])
    if match["range"] is None:
        return NamedArgument(function, index)
    start, stop = _parse_range(match["range"])
    return NamedArgument(function, index, pointee=True, start=start, stop=stop)


def _parse_range(text: str) -> tuple[int, int | None]:
    match = _RANGE.fullmatch(text)
    if not match:
        raise InputError(f"'{text}' is not a range; write [LO:HI] in bytes, or [:] for an unknown length")
    start, stop = _parse_offset(match["start"]) or 0, _parse_offset(match["stop"])
    if stop == start:
        raise InputError(f"the range is empty; HI is excluded, so one byte is [{start}:{start + 1}]")
    if stop is not None and stop < start:
        raise InputError(f"the range is reversed; HI is an offset, not a length, and must be above {start}")
    return start, stop


def _parse_offset(text: str) -> int | None:
    text = text.strip()
    if not text:
        return None
    if _HEX.fullmatch(text):
        offset = int(text, 16)
    elif _DECIMAL.fullmatch(text):
        offset = int(text)
    else:
        raise InputError(f"'{text}' is not an offset; write 0 or more bytes, in decimal or 0x hexadecimal")
    if offset > _LAST_OFFSET:
        raise InputError(f"the offset {text} is larger than the address space")
    return offset


def parse_table(text: str) -> tuple[int, int]:
    """`ADDRESS:BYTES`: a load, and the size of its table."""
    match = re.fullmatch(r"(0[xX][0-9a-fA-F]{1,16}):(0[xX][0-9a-fA-F]{1,16}|[0-9]{1,20})", text.strip())
    if match is None:
        raise InputError("expected the address of a load and the size of its table in bytes, as in 0x1a2b:1024")
    size = int(match[2], 16 if match[2][1:2] in ("x", "X") else 10)
    if not 0 < size <= 1 << 20:
        raise InputError("a table's size must be from 1 byte to 1 MiB")
    return int(match[1], 16), size


def parse_loop(text: str) -> tuple[int, int | None]:
    """`ADDRESS:COUNT` or `ADDRESS:learn`: a branch that ends a loop, or a recursive call, and its bound."""
    match = re.fullmatch(r"(0[xX][0-9a-fA-F]{1,16}):(learn|[0-9]{1,20})", text.strip())
    if match is None:
        raise InputError("expected the address of a branch and the most iterations, as in 0x1a2b:64, or 0x1a2b:learn")
    if match[2] != "learn" and not 0 < int(match[2]) < 1 << 31:
        raise InputError(f"a bound must be from 1 to {(1 << 31) - 1}")
    return int(match[1], 16), None if match[2] == "learn" else int(match[2])
