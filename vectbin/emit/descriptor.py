"""The bytes at the start of the added code that say which variants a file has, and limit the choice among them.

offset 0   the text `VECTBIN TARGETS` and a zero byte
       16  the version of this format
       17  a bit for the level of each variant
       18  the highest level that may be chosen
"""

from collections.abc import Iterable

from vectbin.elf.headers import PF_X, Headers
from vectbin.errors import InputError
from vectbin.options import TARGETS
from vectbin.support import cpu
from vectbin.support.cpu import TargetName

LEVELS: dict[TargetName, int] = {"sse2": 0, "avx2": 1, "avx512": 2}
SIZE = 64
_MAGIC, _VERSION = b"VECTBIN TARGETS\0", 1
_VERSION_AT, _TARGETS_AT, LIMIT_AT = range(len(_MAGIC), len(_MAGIC) + 3)


def describe(targets: Iterable[TargetName]) -> bytes:
    levels = [LEVELS[target] for target in targets]
    return (_MAGIC + bytes((_VERSION, sum(1 << level for level in levels), max(levels)))).ljust(SIZE, b"\xcc")


def targets_of(data: bytes) -> tuple[TargetName, ...]:
    """The variants in a file, best first. There are none if it has no descriptor. Raises InputError."""
    at = _find(data)
    return tuple(target for target in TARGETS if at is not None and data[at + _TARGETS_AT] >> LEVELS[target] & 1)


def limited(data: bytes, target: TargetName) -> bytes:
    """A copy of a file that picks no better variant than `target`, which it must have. Raises InputError."""
    at = _find(data)
    if at is None or target not in targets_of(data):
        raise InputError(f"the file has no {target} variant")
    return data[: at + LIMIT_AT] + bytes((LEVELS[target],)) + data[at + LIMIT_AT + 1 :]


def supported() -> tuple[TargetName, ...]:
    """The targets that this CPU runs, best first."""
    return tuple(target for target in TARGETS if cpu.supports(target))


def _find(data: bytes) -> int | None:
    for segment in Headers(data).loads:
        if segment.flags & PF_X and segment.file_size >= SIZE and data.startswith(_MAGIC, segment.offset):
            if (version := data[segment.offset + _VERSION_AT]) != _VERSION:
                raise InputError(f"the file lists its targets in format {version}; this vectbin reads {_VERSION}")
            return segment.offset
    return None
