"""Where a run may write. All is checked before the long work, and no input is ever replaced."""

import os
import re
import stat
import tempfile
from collections.abc import Mapping
from pathlib import Path

from vectbin.errors import InputError

_LIBRARY_SUFFIX = re.compile(r"(?<=.)\.so(\.[0-9][^.]*)*\Z")


def default_output(file: Path) -> Path:
    suffix = _LIBRARY_SUFFIX.search(file.name)
    cut = suffix.start() if suffix else len(file.name)
    return file.parent / f"{file.name[:cut]}.hardened{file.name[cut:]}"


def claim(role: str, name: str | os.PathLike[str], taken: Mapping[str, Path | None]) -> Path:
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
