"""What the C library's output functions read, so that a log message is not taken to print every stale register."""

import re
from dataclasses import dataclass
from itertools import zip_longest

from vectbin.analysis.domain import values
from vectbin.analysis.domain.cells import EMPTY, Contents
from vectbin.analysis.domain.labels import union
from vectbin.analysis.domain.roots import FRAME, TRANSLATED
from vectbin.analysis.domain.values import Value
from vectbin.analysis.models.external import ANY_LENGTH, ExternalCall, ImportModel
from vectbin.elf.image import Image
from vectbin.ir.registers import ARGUMENTS, GENERAL, RSP

_CONVERSION = re.compile(rb"%[-+ #0-9.]*(?:hh|h|ll|l|z|j|t)?(.?)", re.DOTALL)
_KINDS = {b"s": "s", b"%": "", b"m": "", **{bytes([letter]): "v" for letter in b"diuxXocp"}}
_LONGEST_FORMAT = 1024


@dataclass(frozen=True)
class Print(ImportModel):
    letters: str | None
    """One for each argument: a `v`alue, a `s`tring, a `f`ormat, a buffer that is `w`ritten, or its le`n`gth.

    None if it takes a `va_list`.
    """

    def apply(self, call: ExternalCall) -> int | None:
        letters, shown = self.letters or "", self._printed(call)
        if not letters.startswith("w"):  # it leaves memory alone even where its format is not understood
            shown = call.reached(ARGUMENTS)[0] if shown is None else shown
            call.returns()
        elif shown is not None:
            most = values.join(call.args[1], values.constant(0)) if "n" in letters else ANY_LENGTH
            call.fill(call.args[0], shown, most)
            call.returns(values.unknown(shown, 64))
        return shown

    def _printed(self, call: ExternalCall) -> int | None:
        """The labels of all that it prints. None if its format is not understood."""
        letters = self.letters
        if letters and letters.endswith("f"):
            conversions = _conversions(call.memory.image, call.args[len(letters) - 1])
            letters = None if conversions is None else letters + conversions
        if letters is None:
            return None
        stack, stacked = call.get(RSP), range(len(letters) - len(ARGUMENTS))
        if stacked and stack.place == (FRAME, 0):
            return None  # a tail call, with a return address in the way
        args = [*call.args[: len(letters)], *(call.load(stack, 8 * slot) for slot in stacked)]
        strings = (arg for arg, letter in zip(args, letters, strict=True) if letter == "s")
        return values.labels_of(args) | union(map(call.read, strings))


class PrintOrExit(Print):
    """`error`, which does not return if its status is not zero."""

    def apply(self, call: ExternalCall) -> int | None:
        status, shown, state = values.truncate(call.args[0], 32).number, super().apply(call), call.state
        if status.exact and status.low != 0:
            # The code after the call belongs to another path, whose registers and slots mean other things.
            state.registers |= dict.fromkeys(set(GENERAL) - {RSP}, Value(0, 64, ()))
            words = state.objects.get(FRAME, EMPTY).words.items()
            kept = {at: cells for at, cells in words if at >= 0 or cells[0].value.vn in call.memory.saved}
            state.objects[FRAME] = Contents(kept, {})
        return shown


def _conversions(image: Image, format_: Value) -> str | None:
    """A translation has the conversions of its original. Of several formats, each argument gets the wider reading."""
    starts = values.file_addresses([part for part in format_.parts if part[0] != TRANSLATED])
    found = [_letters(image, start) for start in starts]
    known = [letters for letters in found if letters is not None]
    return "".join(map(min, zip_longest(*known, fillvalue="v"))) if 0 < len(known) == len(found) else None


def _letters(image: Image, start: int) -> str | None:
    text, terminator, _ = image.read(start, _LONGEST_FORMAT).partition(b"\0")
    letters = _CONVERSION.findall(text)
    if not terminator or not image.is_read_only(start, start + len(text) + 1) or not _KINDS.keys() >= set(letters):
        return None
    return "".join(_KINDS[letter] for letter in letters)
