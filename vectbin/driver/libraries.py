"""Name the library to which a secret leaves, so that the user can add it to the command."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from vectbin.analysis.models.imports import MODELS
from vectbin.elf import scope
from vectbin.elf.image import Image
from vectbin.elf.read import load
from vectbin.errors import InputError
from vectbin.support.text import quote

_SYSTEM = ("/usr/local/lib", "/lib/x86_64-linux-gnu", "/usr/lib/x86_64-linux-gnu", "/lib64", "/usr/lib64", "/usr/lib")


class Libraries:
    """Those that the files need and that were not named. They are only read, and never affect an output."""

    def __init__(self, image: Image) -> None:
        self._image = image
        self._lacking = scope.lacking(image.own, image.files)
        self._find, self.remedy = cache(self._search), cache(self._remedy)

    def _remedy(self, name: str) -> str | None:
        """For an import. None if it is the C library's, or if naming a file would not get it followed."""
        if not self._lacking or name in MODELS or self._image.fixed_address:
            return None
        interface = scope.interface(self._image.own)
        wanted = next((x for x in interface.references.values() if x.name == name), None)
        if wanted is None:
            return None
        for library in filter(None, map(self._find, self._lacking)):
            if scope.interface(library).definition(wanted):
                return f"to follow it into {library.path.name}, add {quote(str(library.path))} to the files"
        missing = [needed for needed in self._lacking if self._find(needed) is None]
        if wanted.version:
            missing = [needed for needed in missing if wanted.version in interface.versions.get(needed, ())]
        return f"to follow it, add {' and '.join(missing)} to the files" if missing else None

    def _search(self, needed: str) -> Image | None:
        for folder in self._folders():
            with suppress(InputError):
                return load(Path(folder, Path(needed).name))
        return None

    def _folders(self) -> Iterator[str]:
        yield from (str(file.path.parent) for file in self._image.files)
        yield from map(os.path.normpath, scope.run_path(self._image.own))
        yield from filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
        yield from _SYSTEM
