"""Signs that a file checks its own bytes, or is checked by a signature. Hardening changes them, so the check fails."""

import os
from collections.abc import Iterator
from pathlib import Path

from vectbin.cfg.code_readers import code_readers
from vectbin.elf.image import Image

_SUFFIXES = (".hmac", ".chk", ".sig", ".sign", ".asc", ".p7s")
_ATTRIBUTES = ("security.ima", "security.evm")
_SECTIONS = (".sig", ".sign", ".pgptab")
_SECTION_WORDS = ("hmac", "signature", "checksum", "integrity", "fipsinfo")
_SIGNATURE_ENDING = b"~Module signature appended~\n"


def warnings(image: Image) -> list[str]:
    """One sentence for each sign."""
    return [*_beside(image.path), *_inside(image), *_in_code(image)]


def _beside(path: Path) -> Iterator[str]:
    candidates = []
    for file in (path, Path(os.path.realpath(path))):
        stems = (file.name, f".{file.name}", file.name.removesuffix(".so"), f"fipscheck/{file.name}")
        candidates += [file.parent / (stem + suffix) for stem in stems for suffix in _SUFFIXES]
    for name in dict.fromkeys(other.name for other in candidates if os.access(other, os.F_OK)):
        yield f"{name} may hold a checksum or signature of the input; make a new one for the hardened file."
    try:
        attributes = os.listxattr(path)
    except (OSError, AttributeError):
        return
    for name in _ATTRIBUTES:
        if name in attributes:
            yield f"The input has the attribute {name}, which is not copied; sign the hardened file anew."


def _inside(image: Image) -> Iterator[str]:
    headers = image.headers
    trailer = headers.trailer()
    if trailer.endswith(_SIGNATURE_ENDING):
        yield "The input has an appended signature, which will not match the hardened file; sign that anew."
    elif trailer:
        yield (
            f"{len(trailer)} bytes are appended to the input. They are kept, "
            "but if they hold a signature or checksum it will not match the hardened file."
        )
    for name in dict.fromkeys(map(headers.section_name, headers.sections)):
        if name in _SECTIONS or any(word in name.lower() for word in _SECTION_WORDS):
            yield f"The section {name!r} may hold a checksum or signature, which will not match the hardened file."


def _in_code(image: Image) -> Iterator[str]:
    if readers := code_readers(image):
        reader = min(readers)
        others = f" (one of {len(readers)} such reads)" if len(readers) > 1 else ""
        yield (
            f"The instruction at {reader:#x} reads the code at {readers[reader]:#x} as data{others}. "
            "If the file checks its own code, the check will fail once a function starts with a jump to its copy."
        )
