"""The originals and the outputs of one run, ready to be loaded by a process."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from vectbin.driver import views
from vectbin.driver.inputs import Input, load_inputs
from vectbin.elf.image import Image
from vectbin.errors import InputError


class Sides(NamedTuple):
    originals: list[Input]
    outputs: list[Input]
    """In the same order."""

    @classmethod
    def load(cls, originals: Sequence[str], outputs: Sequence[str], scratch: Path) -> "Sides":
        """Packages are unpacked under `scratch`."""
        olds, news = load_inputs(originals, scratch), list[Input]()
        for original, output in zip(originals, outputs, strict=True):
            found = {new.entry: new for new in load_inputs([output], scratch)}
            if list(found) != [old.entry for old in olds if old.name == original]:
                raise InputError(f"{original} and {output} do not hold the same ELF files")
            news += found.values()
        for old, new in zip(olds, news, strict=True):
            _check_order(old.image, new.image, old.name, new.name)
        return cls(olds, news)

    def together(self) -> tuple[Image, Image]:
        """Each side as one image, for a command, which may load any of the files. A program is its own file."""
        main = max(self.originals, key=lambda one: one.image.is_program)
        original = views.as_one(self.originals, main)
        return original, self.hardened(original)

    def hardened(self, original: Image) -> Image:
        """The outputs of the same files."""
        outputs = {old.image: new.image for old, new in zip(self.originals, self.outputs, strict=True)}
        return original.with_members([outputs[member] for member in original.members.values()])


def _check_order(old: Image, new: Image, original: str, hardened: str) -> None:
    if old.hardened and not new.hardened:
        raise InputError(f"{original} is hardened and {hardened} is not; give the original first")
    if old.hardened and old.data == new.data:
        raise InputError(f"{original} and {hardened} are the same hardened file; give the original first")
    if old.is_program != new.is_program:
        raise InputError(f"one of {original} and {hardened} is a program and the other a library")
