"""The syntax of the strings in options and policy files."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from vectbin.errors import InputError
from vectbin.policy.model import RESULT, Hops, Input, Waiver

_FORMS = "F:argN, F:argN[LO:HI] or F:argN[:]"
# The function comes first and is matched greedily, so its name may hold colons and brackets.
_ARGUMENT = re.compile(r"(?P<function>.*):arg(?P<index>[0-9]+)\s*(?P<range>\[.*)?", re.DOTALL)
_GLOBAL = re.compile(r"global:(?P<symbol>[^\[]*)(?P<range>\[.*)?", re.DOTALL)
_HOP = re.compile(r"\[(?P<offset>[^:\]]*|\s*:\s*)\]")
_VALUES = re.compile(r"(?P<argument>.*):u(?P<width>8|16|32|64):(?P<low>[^.:]+)\.\.(?P<high>[^.:]+)", re.DOTALL)
_WAIVER = re.compile(r"(?P<address>0[xX][0-9a-fA-F]{1,16})(?P<optional>\??)\s*:\s*(?P<reason>\S.*)", re.DOTALL)
_ARRAY = re.compile(
    r"(?P<argument>.*:arg[0-9]+)\s*\[\s*0?\s*:\s*(?:(?P<element>\w+)\s*\*\s*)?arg(?P<count>[0-9]{1,3})\s*\]", re.DOTALL
)
_RANGE = re.compile(r"\[(?P<start>[^:\]]*):(?P<stop>[^:\]]*)\]")
_DECIMAL = re.compile(r"[0-9]{1,30}")
_HEX = re.compile(r"0[xX][0-9a-fA-F]+")

# C guarantees 127 parameters, and user space spans 47 bits. Anything beyond is a slip.
_LAST_ARGUMENT = 126
_LAST_OFFSET = 1 << 47
_LAST_IN_REGISTER, _LARGEST_ELEMENT = 5, 1 << 20
_MOST_HOPS = 2
"""The analysis tells objects apart no deeper."""
MOST_LEARNED_HOPS = 3
"""It still names those one further on, though it cannot follow the pointers in them."""


@dataclass(frozen=True)
class NamedArgument:
    """An `Argument` whose function has not been looked up yet."""

    function: str | int
    index: int
    pointee: bool = False
    start: int = 0
    stop: int | None = None
    path: Hops = ()


@dataclass(frozen=True)
class NamedGlobal:
    symbol: str | int
    start: int = 0
    stop: int | None = None
    path: Hops = ()


class NamedArray(NamedTuple):
    argument: NamedArgument
    element: int
    length: int
    """The index of the argument that counts its elements."""


class NamedRange(NamedTuple):
    argument: NamedArgument
    width: int
    low: int
    high: int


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


def parse_address(text: str) -> int:
    if not _HEX.fullmatch(text.strip()):
        raise InputError(f"'{text}' is not a 0x address")
    return int(text, 16)


def parse_argument(text: str, most_hops: int = _MOST_HOPS) -> NamedArgument:
    match = _ARGUMENT.fullmatch(text.strip())
    if not match:
        raise InputError(f"expected {_FORMS}, with N counted from 0")
    function = parse_function(match["function"])
    if not _DECIMAL.fullmatch(match["index"]) or int(match["index"]) > _LAST_ARGUMENT:
        raise InputError(f"arguments are numbered from 0 to {_LAST_ARGUMENT}")
    index = int(match["index"])
    if match["range"] is None:
        return NamedArgument(function, index)
    return NamedArgument(function, index, True, *_parse_bytes(match["range"], most_hops))


def parse_place(text: str, most_hops: int = _MOST_HOPS) -> NamedArgument | NamedGlobal:
    """An argument, or `global:SYMBOL` with the same ranges."""
    match = _GLOBAL.fullmatch(text.strip())
    if match is None or _ARGUMENT.fullmatch(text.strip()):
        return parse_argument(text, most_hops)
    if not match["symbol"].strip():
        raise InputError("the variable is missing; give a symbol or a 0x address")
    return NamedGlobal(parse_function(match["symbol"]), *_parse_bytes(match["range"] or "[:]", most_hops))


def parse_owned(text: str) -> NamedArgument | NamedGlobal | NamedArray:
    if match := _ARRAY.fullmatch(text.strip()):
        return _parse_array(match)
    if re.search(r"\[[^\[]*arg[0-9][^\[]*$", text):
        raise InputError("write a length that is passed as F:argN[0:argM] or F:argN[0:4*argM], with nothing added")
    place = parse_place(text)
    if place.stop is None and (place.path or isinstance(place, NamedArgument)):
        raise InputError("say where the bytes end, as in F:argN[0:256] or F:argN[0:4*argM]")
    if None in place.path:
        raise InputError("only bytes behind one pointer can be owned; give its offset in place of [:]")
    return place


def parse_result(text: str) -> NamedArgument:
    """`F:return`, or bytes behind an argument."""
    function, _, last = text.strip().rpartition(":")
    if last == "return":
        return NamedArgument(parse_function(function), RESULT)
    if _ARGUMENT.fullmatch(text.strip()) and (argument := parse_argument(text)).pointee:
        return argument
    raise InputError("expected F:return, F:argN[LO:HI] or F:argN[:]")


def parse_values(text: str) -> NamedRange:
    """`F:argN:TYPE:LO..HI`."""
    match = _VALUES.fullmatch(text.strip())
    if match is None:
        raise InputError("expected F:argN:TYPE:LO..HI, as in f:arg2:u32:0..16; TYPE is u8, u16, u32 or u64")
    argument, width = parse_argument(match["argument"]), int(match["width"])
    if argument.pointee:
        raise InputError("only a value that is passed has a range; for an index or a count, see 'tables' and 'loops'")
    low, high = (_parse_offset(match[end], "a bound", "a number from 0 up") or 0 for end in ("low", "high"))
    if not low <= high <= (largest := (1 << min(width, 31)) - 1):
        raise InputError(f"the bounds must be in order, and at most {largest}")
    return NamedRange(argument, width, low, high)


def parse_input(text: str) -> Input:
    text = text.strip()
    if text == "files":
        return "files"
    if text == "stdin" or re.fullmatch(r"[0-9]{1,9}", text):
        return 0 if text == "stdin" else int(text)
    raise InputError("expected stdin, files, or the number of a file descriptor")


def parse_waiver(text: str) -> Waiver:
    match = _WAIVER.fullmatch(text.strip())
    if match is None:
        raise InputError("expected the address of a site and why it may stay, as in '0x1a2b: the tag is public'")
    return Waiver(int(match["address"], 16), match["reason"], bool(match["optional"]))


def _parse_array(match: re.Match[str]) -> NamedArray:
    argument, count = parse_argument(match["argument"]), int(match["count"])
    element = _parse_offset(match["element"] or "1", "the size of an element", "a number of bytes") or 0
    if argument.index == count or max(argument.index, count) > _LAST_IN_REGISTER:
        raise InputError(f"the pointer and its length must be two of arg0 to arg{_LAST_IN_REGISTER}")
    if not 0 < element <= _LARGEST_ELEMENT:
        raise InputError("the size of an element must be from 1 byte to 1 MiB")
    return NamedArray(argument, element, count)


def _parse_bytes(text: str, most_hops: int) -> tuple[int, int | None, Hops]:
    *fields, last = (part.strip() for part in text.split("->"))
    if len(fields) > most_hops:
        raise InputError(f"at most {most_hops} pointer fields can be followed; memory further on is always secret")
    path = []
    for field in fields:
        match = _HOP.fullmatch(field)
        if not match or not match["offset"].strip():
            raise InputError(f"'{field}' is not a pointer field; write its offset, as in [8]->, or [:]-> for an array")
        path.append(_parse_offset(match["offset"].replace(":", "")))
    return *_parse_range(last), tuple(path)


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


def _parse_offset(text: str, what: str = "an offset", form: str = "0 or more bytes") -> int | None:
    text = text.strip()
    if not text:
        return None
    if _HEX.fullmatch(text):
        offset = int(text, 16)
    elif _DECIMAL.fullmatch(text):
        offset = int(text)
    else:
        raise InputError(f"'{text}' is not {what}; write {form}, in decimal or 0x hexadecimal")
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
