"""Where a run may write. All is checked before the long work, and no input is ever replaced."""

import contextlib
import os
import re
import secrets
import stat
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

from vectbin.arguments import StrPath
from vectbin.errors import InputError

_LIBRARY_SUFFIX = re.compile(r"(?<=.)\.so(\.[0-9][^.]*)*\Z")


def default_output(file: Path) -> Path:
    suffix = _LIBRARY_SUFFIX.search(file.name)
    cut = suffix.start() if suffix else len(file.name)
    return file.parent / f"{file.name[:cut]}.hardened{file.name[cut:]}"


def claim(role: str, name: StrPath, taken: Mapping[str, Path | None]) -> Path:
    """The file that writing to `name` replaces. `taken` holds the run's other files by role."""
    name = os.fspath(name)
    if not name:
        raise InputError(f"the {role} path is empty")
    # As with cp, a symbolic link is written through and stays a link.
    path = Path(os.path.realpath(name))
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


def write_atomically(path: Path | str, data: bytes, mode: int) -> None:
    """Afterwards `path` is either complete or as it was, whatever interrupts the write."""
    path = Path(path)
    temporary = path.parent / f".vectbin-{secrets.token_hex(8)}"
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"cannot write {path}: it is {'a folder' if path.is_dir() else 'not a regular file'}")
        if not _write_then_name(temporary, data, mode):
            with os.fdopen(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                _fill(file, data, mode)
        temporary.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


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


def _write_then_name(path: Path, data: bytes, mode: int) -> bool:
    """A file with no name yet leaves nothing behind even if we are killed. False if the system has no such files."""
    try:
        descriptor = os.open(path.parent, os.O_WRONLY | os.O_TMPFILE, 0o600)
    except (OSError, AttributeError):
        return False
    with os.fdopen(descriptor, "wb") as file:
        _fill(file, data, mode)
        try:
            # With a descriptor, which an absolute path ignores, Python makes the call that follows the link.
            os.link(f"/proc/self/fd/{descriptor}", path, src_dir_fd=descriptor)
        except OSError:
            return False
    return True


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
