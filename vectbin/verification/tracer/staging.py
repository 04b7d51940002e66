"""Put one file or another where a command will find it."""

import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from vectbin.elf import headers
from vectbin.elf.image import Image
from vectbin.emit import descriptor
from vectbin.support.cpu import Target

Variants = dict[Target | None, Image]
"""The key is None for a file that does not choose among targets."""

_DT_RPATH, _DT_RUNPATH = 15, 29
_LONGEST_NAME, _LONGEST_STRING = 255, 4096


class Stage:
    """Each file gets the same path in turn, so that nothing else tells two runs apart."""

    def __init__(self, original: Image, parent: Path) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=parent))
        self._links = [self.folder / "file" / name for name in _names(original)]
        self.file = self._links[0]
        self.file.parent.mkdir()
        self.environment = environment_for(original, None if original.is_program else self.file.parent)

    def put(self, image: Image) -> None:
        for link in self._links:
            link.unlink(missing_ok=True)
            link.symlink_to(os.path.realpath(image.path))


def fill(words: Sequence[str], values: Mapping[str, object]) -> list[str]:
    """Replace each `{name}`. Other braces stay, and no value is searched in its turn."""
    pattern = re.compile("|".join(rf"\{{({name})\}}" for name in values))
    return [pattern.sub(lambda found: str(values[found[0][1:-1]]), word) for word in words]


def runnable_variants(hardened: Image, parent: Path) -> Variants:
    """A file for each target that this CPU runs. The first is the file itself, which would choose that one."""
    targets, variants = descriptor.targets_of(hardened.data), Variants()
    for target in (target for target in targets if target in descriptor.supported()):
        path = hardened.path
        if variants:
            path = Path(tempfile.mkdtemp(dir=parent), path.name)
            path.write_bytes(descriptor.limited(hardened.data, target))
            path.chmod(0o700)
        variants[target] = replace(hardened, path=path)
    return variants if targets else {None: hardened}


def environment_for(original: Image, first: Path | None = None) -> dict[str, str]:
    """One in which a file that stands in for the original, wherever it lies, finds the libraries beside that."""
    listed = ":".join(_string(original, tag) for tag in (_DT_RPATH, _DT_RUNPATH)).replace("${ORIGIN}", "$ORIGIN")
    home = str((original.path.resolve() if original.is_program else original.path.absolute()).parent)
    beside = [folder.replace("$ORIGIN", home) for folder in listed.split(":") if "$ORIGIN" in folder]
    search = ":".join(map(str, filter(None, (first, os.environ.get("LD_LIBRARY_PATH"), *beside))))
    return {**os.environ, "LD_LIBRARY_PATH": search} if search else dict(os.environ)


def _names(image: Image) -> list[str]:
    names = (image.path.name, Path(_string(image, headers.DT_SONAME)).name[:_LONGEST_NAME])
    return [name for name in dict.fromkeys(names) if name not in ("", "..")]


def _string(image: Image, tag: int) -> str:
    dynamic = dict(image.headers.dynamic_entries())
    if tag not in dynamic or headers.DT_STRTAB not in dynamic:
        return ""
    return os.fsdecode(image.read(dynamic[headers.DT_STRTAB] + dynamic[tag], _LONGEST_STRING).partition(b"\0")[0])
