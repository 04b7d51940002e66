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
from vectbin.support.cpu import TargetName
from vectbin.verification.tracer.loader import dynamic_string, environment_for

Variants = dict[TargetName | None, Image]
"""The key is None for a file that does not choose among targets."""

_LONGEST_NAME = 255


class Stage:
    """Each file gets the same path in turn, so that nothing else tells two runs apart."""

    def __init__(self, original: Image, parent: Path) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=parent))
        names = (original.path.name, Path(dynamic_string(original, headers.DT_SONAME)).name[:_LONGEST_NAME])
        self._links = [self.folder / "file" / name for name in dict.fromkeys(names) if name not in ("", "..")]
        self.file = self._links[0]
        self.file.parent.mkdir()
        self.environment = environment_for(original, None if original.is_program else self.file.parent)

    def command(self, image: Image, words: Sequence[str], values: Mapping[str, object]) -> list[str]:
        """Put a file in place, and give the words with `{file}` and the values filled in."""
        for link in self._links:
            link.unlink(missing_ok=True)
            link.symlink_to(os.path.realpath(image.path))
        return fill(words, {**values, "file": self.file})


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
