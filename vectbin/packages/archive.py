"""Read a zip archive that anyone may have made, and write it again with some members replaced."""

import io
import lzma
import shutil
import stat
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from pathlib import Path, PurePosixPath, PureWindowsPath
from zipfile import BadZipFile, ZipFile, ZipInfo

from vectbin.elf.headers import is_native
from vectbin.errors import InputError
from vectbin.support.text import count

MAX_UNPACKED, MAX_MEMBERS = 2 << 30, 200_000
_ENCRYPTED = 1
_HEAD = 20
_FOREIGN = (b"\x7fELF", b"MZ\x90", b"\xcf\xfa\xed\xfe")
"""How the native files of Linux, Windows and macOS start."""
_NESTED = (".jar", ".whl")


class Package:
    def __init__(self, path: Path, data: bytes) -> None:
        self.path, self.data = path, data
        with self._opened() as archive:
            self.names = archive.namelist()
            self._check(archive.infolist())
            heads = {name: archive.open(name).read(_HEAD) for name in self.names}
        self.native = [name for name, head in heads.items() if is_native(head)]
        """The members that can be hardened."""
        self._foreign = [name for name, head in heads.items() if head.startswith(_FOREIGN) and not is_native(head)]

    @property
    def default_output(self) -> Path:
        return self.path.with_stem(f"{self.path.stem}.hardened")

    def read(self, name: str) -> bytes:
        with self._opened() as archive:
            return archive.read(name)

    def unpack(self, folder: Path) -> None:
        with self._opened() as archive:
            for member in archive.infolist():
                path = Path(archive.extract(member, folder))
                path.chmod(0o700 if path.is_dir() or member.external_attr >> 16 & stat.S_IXUSR else 0o600)

    def with_members(self, changed: Mapping[str, bytes]) -> bytes:
        if not changed:
            return self.data
        changed, written = {**changed, **self._renewed(changed)}, io.BytesIO()
        with self._opened() as old:
            # A jar can start with the script that runs it.
            written.write(self.data[: min(member.header_offset for member in old.infolist())])
            with ZipFile(written, "w") as new:
                new.comment = old.comment
                for member in old.infolist():
                    with new.open(copy(member), "w") as to:
                        is_changed = member.filename in changed
                        shutil.copyfileobj(io.BytesIO(changed[member.filename]) if is_changed else old.open(member), to)
                    new.infolist()[-1].external_attr = member.external_attr  # which `open` fills in if it is zero
        return written.getvalue()

    def omissions(self) -> Iterator[str]:
        """A warning for each kind of code in it that is not analysed."""
        nested = [name for name in self.names if name.lower().endswith(_NESTED)]
        for names, noun in ((self._foreign, "native file"), (nested, "nested archive")):
            if names:
                kind = " for another platform" * (names is self._foreign)
                yield f"Not analysed: {count(len(names), noun)}{kind} in {self.path.name}, such as {names[0]}."

    def broken_signatures(self, output: str) -> Iterator[str]:
        """A warning for each signature that a change of its members breaks."""
        return iter(())

    def _renewed(self, changed: Mapping[str, bytes]) -> dict[str, bytes]:
        """The members that must change with these."""
        return {}

    def _check(self, members: list[ZipInfo]) -> None:
        """`zipfile` unpacks no more of a member than the directory says."""
        if len(members) > MAX_MEMBERS or sum(member.file_size for member in members) > MAX_UNPACKED:
            limits = f"{MAX_UNPACKED >> 30} GiB or {MAX_MEMBERS:,} members"
            raise InputError(f"{self.path}: it unpacks to more than the limit of {limits}")
        seen = set()
        for member in members:
            name, path = member.filename, PureWindowsPath(member.filename)
            if path.anchor or ".." in path.parts:
                raise InputError(f"{self.path}: the member {name} would be unpacked outside the archive's folder")
            if stat.S_ISLNK(member.external_attr >> 16):
                raise InputError(f"{self.path}: the member {name} is a symbolic link, which could lead out of it")
            if member.flag_bits & _ENCRYPTED:
                raise InputError(f"{self.path}: the member {name} is encrypted")
            if PurePosixPath(name) in seen and not member.is_dir():
                raise InputError(f"{self.path}: it holds {name} twice, and tools disagree on which one counts")
            seen.add(PurePosixPath(name))

    @contextmanager
    def _opened(self) -> Iterator[ZipFile]:
        try:
            with ZipFile(io.BytesIO(self.data)) as archive:
                yield archive
        except (BadZipFile, EOFError, NotImplementedError, OSError, ValueError, zlib.error, lzma.LZMAError) as error:
            raise InputError(f"{self.path}: the archive cannot be unpacked: {error}") from None
