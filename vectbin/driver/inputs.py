"""The ELF files that a command's files are, or hold."""

import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from vectbin.elf import read
from vectbin.elf.image import Image
from vectbin.errors import InputError
from vectbin.packages.archive import Package
from vectbin.packages.kinds import open_package
from vectbin.policy.request import blame
from vectbin.support.text import printable

_RESERVED = re.compile(r'[!:"\\]')
"""What a policy would take for its own syntax."""


class Input(NamedTuple):
    name: str
    """The file that was given."""
    label: str
    """Its name without the folder. In a package that has it twice, its path there."""
    image: Image
    package: Package | None = None
    entry: str = ""
    """Its path in the package."""


def load_inputs(names: Sequence[str], scratch: Path | None = None) -> list[Input]:
    """With `scratch`, a package is unpacked under that folder, so that its files can be run."""
    _check_unique([(name, Path(name).name) for name in names], "which outputs would share")
    found = [one for name in names for one in _load(name, scratch)]
    counts = Counter(one.label for one in found)
    found = [one._replace(label=one.entry) if one.entry and counts[one.label] > 1 else one for one in found]
    found = [one._replace(label=_RESERVED.sub("_", printable(one.label))) for one in found]
    _check_unique([(str(one.image.path), one.label) for one in found], "so give each a command of its own")
    return found


def _load(name: str, scratch: Path | None) -> Iterator[Input]:
    path = Path(name)
    with blame(str(path)):
        data = read.contents(path)
    if (package := open_package(path, data)) is None:
        with blame(str(path)):
            image = read.parse(path, data)
        yield Input(name, path.name, image)
        return
    folder = Path(tempfile.mkdtemp(dir=scratch)) if scratch else path
    if scratch:
        package.unpack(folder)
    for entry in package.native:
        data = package.read(entry)
        with blame(f"{path}/{entry}"):
            image = read.parse(folder / entry, data)
        yield Input(name, image.path.name, image, package, entry)


def _check_unique(files: Sequence[tuple[str, str]], consequence: str) -> None:
    """Each is a file and a name for it."""
    first: dict[str, str] = {}
    for file, name in files:
        if name in first:
            raise InputError(f"{first[name]} and {file} have the same name, {consequence}")
        first[name] = file
