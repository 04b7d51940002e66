"""The `[verify]` table of a policy file."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, get_args

from vectbin.elf.image import Image
from vectbin.errors import InputError
from vectbin.policy import homes
from vectbin.policy.grammar import parse_function
from vectbin.policy.request import blame, naming
from vectbin.policy.resolve import resolve
from vectbin.policy.source import TomlTable
from vectbin.verification.inputs.buffers import (
    LARGEST_SIZE,
    ArgSpan,
    InFile,
    Inputs,
    NewBuffer,
    OutArgument,
    Public,
    Setup,
)
from vectbin.verification.tracer.abi import Returns
from vectbin.verification.tracer.agent import MOST_ARGUMENTS

_PLACE = re.compile(r"arg([0-9]{1,2})((?:\[[0-9]{1,8}\]->)*)(?:\[([0-9]{1,8}):([0-9]{1,8})\])?")
_SETUP = re.compile(r"(?:arg([0-9]{1,2})\s*=\s*)?(.+?)\s*\((.*)\)", re.DOTALL)
_GENERATED = re.compile(r"(secret|public|zeros)\[([0-9]{1,7})\]")
_VALUES = 'a number, "pointer", "&SYMBOL", "hex:BYTES" or "text:STRING"'


@dataclass
class Settings:
    commands: list[list[str]] = field(default_factory=list)
    secret_bytes: int | None = None
    skip: set[int] = field(default_factory=set)
    calls: dict[int, list[Inputs]] = field(default_factory=dict)
    origins: dict[int, str] = field(default_factory=dict)
    """Where each function is first named."""


def read_settings(table: TomlTable | None, image: Image, files: Mapping[str, Image] | None = None) -> Settings:
    """`read_policy` has checked the keys. What is about other `files` of the run than the image's is passed over."""

    def is_elsewhere(text: str, origin: str) -> bool:
        found = homes.placed(naming(text, origin), files).functions if files else ()
        return bool(found) and all(entry.file not in image.members for entry in found)

    settings = Settings()
    if table is None:
        return settings
    if "command" in table.value:
        with blame(table.where("command")):
            settings.commands = [split_command(table.value["command"])]
    if "secret_bytes" in table.value:
        with blame(table.where("secret_bytes")):
            settings.secret_bytes = checked_size(table.value["secret_bytes"])
    for position, text in enumerate(_list(table, "skip", str, "functions")):
        if is_elsewhere(text, table.where("skip", position)):
            continue
        function = _function(text, table.where("skip", position), image)
        settings.skip.add(function)
        settings.origins.setdefault(function, table.where("skip", position))
    for position, _ in enumerate(_list(table, "calls", dict, "tables, each under [[verify.calls]]")):
        call = table.table("calls", position)
        if not isinstance(call.value.get("function"), str):
            raise call.error('name the entry point, as in function = "foo_encrypt"', "function")
        if is_elsewhere(call.value["function"], call.where("function")):
            continue
        function = _function(call.value["function"], call.where("function"), image)
        settings.calls.setdefault(function, []).append(_call(call, image))
        settings.origins.setdefault(function, call.where("function"))
    return settings


def split_command(command: object) -> list[str]:
    try:
        words = shlex.split(command) if isinstance(command, str) else command
    except ValueError as error:
        raise InputError(f"the command cannot be split into words: {error}") from None
    if not isinstance(words, list | tuple) or not words or not all(isinstance(w, str) and "\0" not in w for w in words):
        raise InputError("a command is a string or a list of strings, and is not empty")
    return list(words)


def checked_size(size: object) -> int:
    if type(size) is not int or not 0 < size <= LARGEST_SIZE:
        raise InputError(f"a size is a number of bytes from 1 to {LARGEST_SIZE}")
    return size


def _list(table: TomlTable, key: str, kind: type, noun: str) -> list[Any]:
    items = table.value.get(key, [])
    if not isinstance(items, list) or not all(isinstance(item, kind) for item in items):
        raise table.error(f"'{key}' must be a list of {noun}", key)
    return items


def _function(text: str, origin: str, image: Image) -> int:
    return resolve(naming(text, origin), image).inferred[0]


def _call(table: TomlTable, image: Image) -> Inputs:
    call = Inputs(returns=table.value.get("returns"))
    if call.returns not in (None, *get_args(Returns)):
        raise table.error(f"'returns' is one of {', '.join(get_args(Returns))}", "returns")
    for key in ("sizes", "values", "ranges"):
        for text, value in table.table(key).value.items() if key in table.value else ():
            with blame(f"{table.where(key, text)}: {key} '{text}'"):
                place = _place(text, call)
                if key == "sizes":
                    call.values[place], call.sizes[place.pointee] = NewBuffer(), checked_size(value)
                elif key == "values":
                    _give(call, place, _value(value, image))
                else:
                    call.ranges[place] = _range(value, place)
    cells = MOST_ARGUMENTS
    for position, text in enumerate(_list(table, "setup", str, 'calls, such as "foo_setkey(arg0, secret[16], 128)"')):
        origin = table.where("setup", position)
        if not (match := _SETUP.fullmatch(text.strip())):
            raise InputError(f"{origin}: expected a call, such as foo_setkey(arg0, secret[16], 128)")
        words = [word.strip() for word in match[3].split(",")] if match[3].strip() else []
        with blame(f"{origin}: setup '{text}'"):
            arguments = tuple(_setup_argument(word, cells + n, call, image) for n, word in enumerate(words))
            _index(str(max(len(words) - 1, 0)))
            result = None if match[1] is None else _index(match[1])
        call.setups.append(Setup(match[2], _function(match[2], origin, image), arguments, result))
        cells += len(words)
    return call


def _index(digits: str) -> int:
    if int(digits) >= MOST_ARGUMENTS:
        raise InputError(f"verify passes at most {MOST_ARGUMENTS} arguments")
    return int(digits)


def _place(text: str, call: Inputs) -> ArgSpan:
    """Whatever leads to it becomes a pointer."""
    if not (match := _PLACE.fullmatch(text)):
        raise InputError("expected argN, argN[LO:HI], or for what a pointer at an offset leads to, argN[8]->[LO:HI]")
    span = ArgSpan.argument(_index(match[1]))
    steps = [(int(offset), int(offset) + 8) for offset in re.findall("[0-9]+", match[2])]
    for start, stop in steps + ([(int(match[3]), int(match[4]))] if match[3] else []):
        if start >= stop:
            raise InputError("the range is empty; HI is an offset, not a length")
        call.values[span] = NewBuffer()
        span = ArgSpan(span.pointee, start, stop)
    return span


def _value(value: object, image: Image) -> Public:
    if type(value) is int and -(1 << 63) <= value < 1 << 64:
        return value
    if value == "pointer":
        return NewBuffer()
    if isinstance(value, str) and value.startswith("text:"):
        return value.removeprefix("text:").encode() + b"\0"
    if isinstance(value, str) and re.fullmatch("hex:(?:[0-9a-fA-F]{2})+", value):
        return bytes.fromhex(value.removeprefix("hex:"))
    if isinstance(value, str) and value.startswith("&"):
        wanted = parse_function(value[1:])
        addresses = [wanted] if isinstance(wanted, int) else [s.address for s in image.symbols if s.name == wanted]
        if not addresses or not image.segment_at(addresses[0]):
            raise InputError(f"{image.path.name} has no '{value[1:]}'")
        return InFile(addresses[0])
    raise InputError(f"expected {_VALUES}")


def _give(call: Inputs, place: ArgSpan, value: Public) -> None:
    """An argument that is given bytes points to them."""
    if isinstance(value, bytes) and not place.buffer:
        call.values[place] = NewBuffer()
        place = ArgSpan(place.pointee, 0, len(value))
    size = place.stop - place.start
    if isinstance(value, int):
        fits = size <= 8 and -(1 << 8 * size - 1) <= value < 1 << 8 * size
    else:
        fits = len(value) <= size if isinstance(value, bytes) else size == 8
    if not fits:
        raise InputError(f"the value does not suit a field of {size} bytes")
    call.values[place] = value


def _range(value: object, place: ArgSpan) -> tuple[int, int]:
    if not isinstance(value, list) or list(map(type, value)) != [int, int] or value[0] > value[1]:
        raise InputError("expected the least and the greatest value, as in [1, 255]")
    if place.stop - place.start > 8:
        raise InputError("a number has at most 8 bytes")
    return value[0], value[1]


def _setup_argument(word: str, cell: int, call: Inputs, image: Image) -> int:
    """The cell that holds it: an argument of the entry point, or else `cell`."""
    place = ArgSpan.argument(cell)
    if match := re.fullmatch("(&?)arg([0-9]{1,2})", word):
        if not match[1]:
            return _index(match[2])
        call.values[place] = OutArgument(_index(match[2]))
    elif match := _GENERATED.fullmatch(word):
        size = checked_size(int(match[2]))
        call.values[place], call.sizes[place.pointee] = NewBuffer(), size
        if match[1] == "secret":
            call.secret.append(ArgSpan(place.pointee, 0, size))
        elif match[1] == "zeros":
            call.values[ArgSpan(place.pointee, 0, size)] = bytes(size)
    elif re.fullmatch("-?(0[xX][0-9a-fA-F]{1,16}|0|[1-9][0-9]{0,19})", word):
        _give(call, place, _value(int(word, 0), image))
    elif word.startswith(("&", "hex:", "text:")):
        _give(call, place, _value(word, image))
    else:
        forms = "a number, argN, &argN, &SYMBOL, secret[N], public[N], zeros[N], hex:BYTES or text:STRING"
        raise InputError(f"'{word}' is not an argument; write {forms}")
    return cell
