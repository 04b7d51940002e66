"""What the C library's output functions read, so that a log message is not taken to print every stale register."""

import re

from vectbin.analysis import block_moves, values
from vectbin.analysis.execute import Executor
from vectbin.analysis.roots import FRAME
from vectbin.analysis.state import State
from vectbin.analysis.values import Value
from vectbin.program.registers import ARGUMENTS, RSP

# One letter for each argument: a value, a string, or a format.
_SIGNATURES = {
    **dict.fromkeys(("puts", "perror"), "s"),
    **dict.fromkeys(("putchar", "fflush"), "v"),
    **dict.fromkeys(("fputc", "putc"), "vv"),
    "fputs": "sv",
    "fwrite": "svvv",
    "printf": "f",
    **dict.fromkeys(("fprintf", "__printf_chk"), "vf"),
    "__fprintf_chk": "vvf",
}
_CONVERSION = re.compile(rb"%[-+ #0-9.]*(?:hh|h|ll|l|z|j|t)?(.?)", re.DOTALL)
_KINDS = {b"s": "s", b"%": "", **{bytes([letter]): "v" for letter in b"diuxXocp"}}
_LONGEST_FORMAT = 1024


def shown(executor: Executor, state: State, name: str) -> int | None:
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
    return values.labels_of([*passed, *(block_moves.read(executor, state, at) for at in strings)])


def _conversions(executor: Executor, format_: Value) -> str | None:
    image, place = executor.memory.image, format_.place
    if place is None or not place[0].in_file:
        return None
    start = place[0].key + place[1]
    text, terminator, _ = image.read(start, _LONGEST_FORMAT).partition(b"\0")
    letters = _CONVERSION.findall(text)
    if not terminator or not image.is_read_only(start, start + len(text) + 1) or not _KINDS.keys() >= set(letters):
        return None
    return "".join(_KINDS[letter] for letter in letters)
