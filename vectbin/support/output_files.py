"""Where a run may write. All is checked before the long work, and no input is ever replaced."""

import contextlib
import os
import re
import secrets
import signal
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from vectbin.errors import InputError
from vectbin.support.arguments import StrPath, path_of

_LIBRARY_SUFFIX = re.compile(r"(?<=.)\.so(\.[0-9][^.]*)*\Z")
_STOPS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}


class Parcel(NamedTuple):
    path: Path
    data: bytes
    mode: int


def default_output(file: Path) -> Path:
    suffix = _LIBRARY_SUFFIX.search(file.name)
    cut = suffix.start() if suffix else len(file.name)
    return file.parent / f"{file.name[:cut]}.hardened{file.name[cut:]}"


def by_role(role: str, names: Sequence[str]) -> dict[str, Path]:
    """For `claim`: files with the same role."""
    return {f"{role} {name}" if names[1:] else role: Path(name) for name in names}


def claim(role: str, name: StrPath, taken: Mapping[str, Path | None]) -> Path:
    """The file that writing to `name` replaces. `taken` holds the run's other files by role."""
    name = os.fspath(name)
    # As with cp, a symbolic link is written through and stays a link.
    path = Path(os.path.realpath(path_of(role, name)))
    for other_role, other in taken.items():
        if other is not None and _same_file(path, other):
            raise InputError(f"the {role} {name} is the same file as the {other_role}; choose another path")
    try:
        kind = _kind(name)
        if kind == stat.S_IFDIR or name.endswith("/"):
            raise InputError(f"the {role} {name} names a directory; give a file name")
        if kind not in (None, stat.S_IFREG):
            raise InputError(f"the {role} {name} is not a regular file")
        # Only an attempt tells: permission bits miss read-only mounts, and say nothing for root.
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise InputError(f"cannot write the {role} {name}: {path.parent}: {error.strerror}") from None
    return path


@contextlib.contextmanager
def folder(name: StrPath) -> Iterator[None]:
    """Make one for outputs, and take it away again if the run fails."""
    path = path_of("output", name)
    missing = [part for part in (path, *path.parents) if not os.path.lexists(part)]
    try:
        try:
            path.mkdir(parents=True, exist_ok=True)
        except FileExistsError:
            raise InputError(f"here the output is a folder, and {os.fspath(name)} is none") from None
        except OSError as error:
            raise InputError(f"cannot make the folder {os.fspath(name)}: {error.strerror}") from None
        yield
    except BaseException:
        for part in missing:
            with contextlib.suppress(OSError):
                part.rmdir()
        raise


def write_atomically(path: Path | str, data: bytes, mode: int) -> None:
    write_all([Parcel(Path(path), data, mode)])


def write_all(parcels: Iterable[Parcel]) -> None:
    """Afterwards either every file is complete or every one is as it was, whatever interrupts the writing."""
    with contextlib.ExitStack() as cleanup:
        staged = [_Staged(parcel, cleanup) for parcel in list(parcels)]
        for file in staged:
            file.attempt(file.write)
        # The rest takes no time. It is undone on an error, but could not be on a signal that kills.
        cleanup.callback(signal.pthread_sigmask, signal.SIG_SETMASK, signal.pthread_sigmask(signal.SIG_BLOCK, _STOPS))
        try:
            for step in (_Staged.name, *[_Staged.keep_old] * (len(staged) > 1), _Staged.replace):
                for file in staged:
                    file.attempt(partial(step, file))
        except BaseException:
            for file in staged:
                file.restore()
            raise
        for file in staged:
            file.discard()


def output_mode(file: Path) -> int:
    """The input's mode, less a set-ID bit that would now grant another owner's rights."""
    status = file.stat()
    mode = stat.S_IMODE(status.st_mode)
    if status.st_uid != os.geteuid():
        mode &= ~stat.S_ISUID
    if status.st_gid != os.getegid():
        mode &= ~stat.S_ISGID
    return mode


def report_mode() -> int:
    # The umask can only be read by setting it; a strict one is harmless to other threads meanwhile.
    umask = os.umask(0o077)
    os.umask(umask)
    return 0o666 & ~umask


class _Staged:
    """One file on its way to its place."""

    def __init__(self, parcel: Parcel, cleanup: contextlib.ExitStack) -> None:
        self._parcel, self._cleanup, self._path = parcel, cleanup, parcel.path
        self._new, self._old = (self._path.parent / f".vectbin-{secrets.token_hex(8)}" for _ in range(2))
        self._unnamed: int | None = None
        self._is_first = False
        """It is known that the path had no file."""
        cleanup.callback(_remove, self._new)

    def attempt(self, step: Callable[[], None]) -> None:
        try:
            step()
        except OSError as error:
            raise InputError(f"cannot write {self._path}: {error.strerror}") from None

    def write(self) -> None:
        """A file with no name yet leaves nothing behind even if we are killed."""
        if self._path.exists() and not self._path.is_file():
            kind = "a folder" if self._path.is_dir() else "not a regular file"
            raise InputError(f"cannot write {self._path}: it is {kind}")
        self._unnamed = _open_unnamed(self._path.parent)
        if self._unnamed is None:
            self._write_named()
            return
        self._cleanup.callback(os.close, self._unnamed)
        with open(self._unnamed, "wb", closefd=False) as file:
            _fill(file, self._parcel.data, self._parcel.mode)

    def name(self) -> None:
        if self._unnamed is not None:
            try:
                # With a descriptor, which an absolute path ignores, Python makes the call that follows the link.
                os.link(f"/proc/self/fd/{self._unnamed}", self._new, src_dir_fd=self._unnamed)
            except OSError:
                self._write_named()

    def keep_old(self) -> None:
        try:
            os.link(self._path, self._old)
        except FileNotFoundError:
            self._is_first = True
        except OSError:  # no hard links here, or none to another user's file
            self._path.rename(self._old)

    def replace(self) -> None:
        self._new.replace(self._path)

    def restore(self) -> None:
        """If even this fails, the old contents stay under their hidden name."""
        with contextlib.suppress(OSError):
            self._path.unlink() if self._is_first else self._old.replace(self._path)
            _remove(self._old)  # renaming one link of a file to another does nothing
        _remove(self._new)

    def discard(self) -> None:
        _remove(self._old)

    def _write_named(self) -> None:
        with os.fdopen(os.open(self._new, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            _fill(file, self._parcel.data, self._parcel.mode)


def _open_unnamed(folder: Path) -> int | None:
    """None if the system has no such files."""
    try:
        return os.open(folder, os.O_WRONLY | os.O_TMPFILE, 0o600)
    except (OSError, AttributeError):
        return None


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


def _fill(file: BinaryIO, data: bytes, mode: int) -> None:
    file.write(data)
    file.flush()
    os.fchmod(file.fileno(), mode & 0o7777)
    os.fsync(file.fileno())


def _kind(name: str) -> int | None:
    try:
        return stat.S_IFMT(Path(name).stat().st_mode)
    except FileNotFoundError:
        return None


def _same_file(resolved: Path, other: Path) -> bool:
    try:
        return resolved.samefile(other)
    except OSError:
        return resolved == Path(os.path.realpath(other))
