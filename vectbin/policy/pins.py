"""Tie a policy to one build of a file."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from vectbin.errors import InputError

if TYPE_CHECKING:
    from vectbin.elf.image import Image

_DIGEST = "sha256:"


def parse(text: str) -> str:
    text = text.strip().lower()
    if not re.fullmatch(rf"{_DIGEST}[0-9a-f]{{64}}|([0-9a-f]{{2}})+", text):
        raise InputError(f"expected the hexadecimal digits that 'readelf -n' shows, or {_DIGEST} and the file's digest")
    return text


def pin_of(image: Image) -> str:
    """The build ID, or for a file without one, its digest."""
    return image.build_id.hex() if image.build_id else _digest(image)


def pins_of(images: Iterable[Image]) -> list[str]:
    """For all their files, with the labels that those have."""
    return list(dict.fromkeys(f"{x.label}!" * bool(x.label) + pin_of(x) for image in images for x in image.files))


def check(pin: str, image: Image) -> None:
    actual = _digest(image) if pin.startswith(_DIGEST) else pin_of(image)
    # A hardened file has a build ID of its own, and the original's addresses.
    if pin != actual and not image.hardened:
        raise InputError(
            f"the policy is for another build; {image.path.name} is {actual}. "
            "Carry it over with 'vectbin policy NEW --from POLICY --original OLD'"
        )


def _digest(image: Image) -> str:
    return _DIGEST + image.sha256
