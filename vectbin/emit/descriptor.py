"""The bytes at the start of the added code that say which variants a file has, and limit the choice among them.

offset 0   the text `VECTBIN TARGETS` and a zero byte
       16  the version of this format
       17  a bit for the level of each variant
       18  the highest level that may be chosen
       19  a bit for each variant that is to use AES-NI where the CPU has it; 0xCC, as in the padding, also means none
       20  the same for GFNI
"""

from collections.abc import Iterable

from vectbin.elf.headers import PF_X, Headers
from vectbin.errors import InputError
from vectbin.options import TARGETS
from vectbin.support import cpu
from vectbin.support.cpu import TargetName

LEVELS: dict[TargetName, int] = {"sse2": 0, "avx2": 1, "avx512": 2}
SIZE, _PADDING = 64, 0xCC
_MAGIC, _VERSION = b"VECTBIN TARGETS\0", 1
_VERSION_AT, _TARGETS_AT, LIMIT_AT, AES_AT, GFNI_AT = range(len(_MAGIC), len(_MAGIC) + 5)


def describe(targets: Iterable[TargetName], with_aes: Iterable[TargetName], with_gfni: Iterable[TargetName]) -> bytes:
    variants, *computing = (sum(1 << LEVELS[target] for target in each) for each in (targets, with_aes, with_gfni))
    fields = _VERSION, variants, variants.bit_length() - 1, *(each or _PADDING for each in computing)
    return (_MAGIC + bytes(fields)).ljust(SIZE, bytes((_PADDING,)))


def targets_of(data: bytes) -> tuple[TargetName, ...]:
    """The variants in a file, best first. There are none if it has no descriptor. Raises InputError."""
    at = _find(data)
    return tuple(target for target in TARGETS if at is not None and data[at + _TARGETS_AT] >> LEVELS[target] & 1)


def uses_aes(data: bytes, target: TargetName) -> bool:
    """Whether a variant runs other code on a CPU without AES-NI. Raises InputError."""
    return _has_bit(data, AES_AT, target)


def uses_gfni(data: bytes, target: TargetName) -> bool:
    """The same for GFNI."""
    return _has_bit(data, GFNI_AT, target)


def limited(data: bytes, target: TargetName, aes: bool = True, gfni: bool = True) -> bytes:
    """A copy of a file that picks no better variant than `target`, which it must have. Raises InputError.

    Without `aes`, it runs as on a CPU that lacks AES-NI and GFNI, and without `gfni` as on one that lacks the latter.
    """
    at = _find(data)
    if at is None or target not in targets_of(data):
        raise InputError(f"the file has no {target} variant")
    fields = LEVELS[target], data[at + AES_AT] * aes, data[at + GFNI_AT] * gfni
    return data[: at + LIMIT_AT] + bytes(fields) + data[at + GFNI_AT + 1 :]


def supported() -> tuple[TargetName, ...]:
    """The targets that this CPU runs, best first."""
    return tuple(target for target in TARGETS if cpu.supports(target))


def _has_bit(data: bytes, field: int, target: TargetName) -> bool:
    at = _find(data)
    return at is not None and data[at + field] != _PADDING and bool(data[at + field] >> LEVELS[target] & 1)


def _find(data: bytes) -> int | None:
    for segment in Headers(data).loads:
        if segment.flags & PF_X and segment.file_size >= SIZE and data.startswith(_MAGIC, segment.offset):
            if (version := data[segment.offset + _VERSION_AT]) != _VERSION:
                raise InputError(f"the file lists its targets in format {version}; this vectbin reads {_VERSION}")
            return segment.offset
    return None
