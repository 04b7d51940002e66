"""What the C library's output functions read, so that a log message is not taken to print every stale register."""

import re
from itertools import zip_longest

from vectbin.analysis.domain import values
from vectbin.analysis.domain.roots import FRAME, TRANSLATED
from vectbin.analysis.domain.state import State
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interp import block_moves
from vectbin.analysis.interp.transfer import Executor
from vectbin.elf.image import Image
from vectbin.ir.registers import ARGUMENTS, RSP

# One letter for each argument: a value, a string, a format, or a buffer that is written.
_SIGNATURES = {
    **dict.fromkeys(("puts", "perror"), "s"),
    **dict.fromkeys(("putchar", "fflush"), "v"),
    **dict.fromkeys(("fputc", "putc"), "vv"),
    "fputs": "sv",
    "fwrite": "svvv",
    **dict.fromkeys(("printf", "warn", "warnx"), "f"),
    **dict.fromkeys(("fprintf", "dprintf", "__printf_chk", "err", "errx", "syslog"), "vf"),
    **dict.fromkeys(("__fprintf_chk", "__dprintf_chk", "__syslog_chk", "error"), "vvf"),
    "sprintf": "wf",
    "snprintf": "wvf",
    "__sprintf_chk": "wvvf",
    "__snprintf_chk": "wvvvf",
}
_WITH_LIST = {"vprintf", "vfprintf", "__vprintf_chk", "__vfprintf_chk", "vwarn", "vwarnx", "verr", "verrx", "vsyslog"}
_CONVERSION = re.compile(rb"%[-+ #0-9.]*(?:hh|h|ll|l|z|j|t)?(.?)", re.DOTALL)
_KINDS = {b"s": "s", b"%": "", b"m": "", **{bytes([letter]): "v" for letter in b"diuxXocp"}}
_LONGEST_FORMAT = 1024


def call(executor: Executor, at: int, state: State, name: str) -> int | None:
    """The labels of all that a call prints. None if it is not such a call, or has a format that is not understood."""
    signature = _SIGNATURES.get(name)
    if signature is None:
        return None
    args = [executor.machine.get(state, location) for location in ARGUMENTS]
    if signature.endswith("f"):
        conversions = _conversions(executor, args[len(signature) - 1])
        if conversions is None:
            return None
        signature += conversions
    stack = executor.machine.get(state, RSP)
    if len(signature) > len(args) and stack.place == (FRAME, 0):
        return None  # a tail call, with a return address in the way
    for slot in range(len(signature) - len(args)):
        address = values.apply("add", stack, executor.memory.constants.immediate(8 * slot, 64))
        args.append(executor.memory.load(state.objects, address, 8))
    passed = args[: len(signature)]
    strings = (arg for arg, kind in zip(passed, signature, strict=True) if kind == "s")
    shown = values.labels_of([*passed, *(block_moves.read(executor, state, string) for string in strings)])
    if fills_buffer(name):
        most = values.join(args[1], executor.memory.constants.immediate(0, 64)) if "snprintf" in name else None
        block_moves.fill(executor, state, at, args[0], values.unknown(shown, 8), most or values.unknown(0, 64))
    return shown


def fills_buffer(name: str) -> bool:
    return _SIGNATURES.get(name, "").startswith("w")


def only_reads(name: str) -> bool:
    """Whether it prints, so that it leaves memory alone even where its format is not understood."""
    return name in _WITH_LIST or (name in _SIGNATURES and not fills_buffer(name))


def _conversions(executor: Executor, format_: Value) -> str | None:
    """A translation has the conversions of its original. Of several formats, each argument gets the wider reading."""
    parts = [part for part in format_.parts if part[0] != TRANSLATED]
    if not parts or not all(root.in_file and reach.exact for root, reach in parts):
        return None
    found = [_letters(executor.memory.image, root.key + reach.low) for root, reach in parts]
    known = [letters for letters in found if letters is not None]
    return "".join(map(min, zip_longest(*known, fillvalue="v"))) if len(known) == len(found) else None


def _letters(image: Image, start: int) -> str | None:
    text, terminator, _ = image.read(start, _LONGEST_FORMAT).partition(b"\0")
    letters = _CONVERSION.findall(text)
    if not terminator or not image.is_read_only(start, start + len(text) + 1) or not _KINDS.keys() >= set(letters):
        return None
    return "".join(_KINDS[letter] for letter in letters)
