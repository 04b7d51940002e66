"""Hand a command the file under test, wherever it looks for the original."""

import ctypes
import os
from contextlib import suppress
from pathlib import Path

from vectbin.elf.image import Image
from vectbin.verification.tracer.interception import Interceptor, SystemCall

_PATH_POSITIONS = {2: 0, 257: 1}
"""In open and openat. The flags follow."""
_AT_CWD = -100


class Substitution(Interceptor):
    """A host loads an addon by its own path, and a jar's library from a copy. Both are known by their bytes."""

    def __init__(self, original: Image, image: Image) -> None:
        self._candidates: dict[int, list[tuple[bytes, Path]]] = {}
        for old, new in zip(original.members.values(), image.members.values(), strict=True):
            for data in {old.data, new.data, new.path.read_bytes()}:
                self._candidates.setdefault(len(data), []).append((data, new.path.resolve()))
        self.is_needed = False
        """Whether a run would have opened another file."""

    def on_call(self, call: SystemCall) -> None:
        position = _PATH_POSITIONS.get(call.number)
        if position is None or call.arguments[position + 1] & (os.O_ACCMODE | os.O_CREAT | os.O_TRUNC):
            return
        folder = ctypes.c_int(call.arguments[0]).value if position else _AT_CWD
        start = Path(f"/proc/{call.thread.pid}", "cwd" if folder == _AT_CWD else f"fd/{folder}")
        if other := self._instead_of(start / os.fsdecode(call.thread.string(call.arguments[position]))):
            name, top = os.fsencode(other) + b"\0", call.registers.rsp
            # The page under the stack pointer may not exist yet.
            if at := next((at for at in (top - len(name), top) if call.borrow(at, name)), None):
                call.replace(position, at)
                self.is_needed = True

    def _instead_of(self, path: Path) -> Path | None:
        with suppress(OSError):
            candidates = self._candidates.get(path.stat().st_size)
            if candidates and not any(path.samefile(other) for _, other in candidates):
                found = path.read_bytes()
                alike = (other for data, other in candidates if data == found)
                return max(alike, key=lambda other: other.name == path.name, default=None)
        return None
