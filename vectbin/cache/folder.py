"""A folder of entries that only its owner can reach, that several runs may use at once, and whose size is bounded."""

import hashlib
import os
import re
import secrets
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

MOST_BYTES = 512 << 20
_BLOCK = 4096
"""What even the smallest file takes."""
_NAME = re.compile(r"[0-9a-f]{64}")
_SEAL = hashlib.sha256().digest_size


class Folder:
    """It goes by a descriptor, so a folder that is put in its place later is never used."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def read(self, key: bytes) -> bytes | None:
        """None if there is no such entry, or it is damaged."""
        with suppress(OSError), open(key.hex(), "rb", opener=self._open) as file:
            data = file.read(MOST_BYTES) or b""
            if data[:_SEAL] == _seal(key, data[_SEAL:]):
                with suppress(OSError):
                    os.utime(file.fileno())
                return zlib.decompress(data[_SEAL:])
        return None

    def write(self, key: bytes, data: bytes) -> None:
        """A reader finds the old entry or the new one. What a crash leaves of it fails its seal."""
        packed, draft, here = zlib.compress(data, 1), secrets.token_hex(_SEAL), self._descriptor
        try:
            with open(draft, "xb", opener=self._open) as file:
                file.write(_seal(key, packed) + packed)
            os.replace(draft, key.hex(), src_dir_fd=here, dst_dir_fd=here)
        except OSError:
            self._remove(draft)

    def trim(self) -> None:
        """Keep as many as fit of the entries that were used last."""
        found = []
        with suppress(OSError):
            for name in filter(_NAME.fullmatch, os.listdir(self._descriptor)):  # noqa: PTH208
                with suppress(OSError):  # another run has removed it
                    status = os.stat(name, dir_fd=self._descriptor, follow_symlinks=False)
                    found.append((status.st_mtime_ns, status.st_size + -status.st_size % _BLOCK or _BLOCK, name))
        total = 0
        for _, size, name in sorted(found, reverse=True):
            if (total := total + size) > MOST_BYTES:
                self._remove(name)

    def _open(self, name: str, flags: int) -> int:
        return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=self._descriptor)

    def _remove(self, name: str) -> None:
        with suppress(OSError):
            os.unlink(name, dir_fd=self._descriptor)


@contextmanager
def users_folder() -> Iterator[Folder | None]:
    """None if it cannot be made, or if anybody else has a right to it."""
    if (descriptor := _open_private()) is None:
        yield None
        return
    folder, before = Folder(descriptor), os.fstat(descriptor).st_mtime_ns
    try:
        yield folder
    finally:
        if os.fstat(descriptor).st_mtime_ns != before:
            folder.trim()
        os.close(descriptor)


def _open_private() -> int | None:
    with suppress(OSError, RuntimeError):  # the latter if there is no home
        base = Path(os.environ.get("XDG_CACHE_HOME", ""))
        path, user = (base if base.is_absolute() else Path.home() / ".cache") / "vectbin" / "runs", os.geteuid()
        if user == 0 and next(filter(Path.exists, path.parents)).stat().st_uid != 0:
            return None  # under sudo, it would leave folders in a user's home that the user cannot write
        path.mkdir(0o700, parents=True, exist_ok=True)
        status = os.fstat(descriptor := os.open(path, os.O_RDONLY | os.O_DIRECTORY))
        if status.st_uid == user and not status.st_mode & 0o077:
            return descriptor
        os.close(descriptor)
    return None


def _seal(key: bytes, packed: bytes) -> bytes:
    return hashlib.sha256(key + packed).digest()
