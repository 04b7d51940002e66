"""Memory that a file or another process also reaches. Each process has its own shadow, which misses that."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Protocol

from vectbin.verification.tracer.ptrace import Tracee


class Host(Protocol):
    """A process."""

    has_begun: bool
    """Whether a secret has entered it."""
    is_blind: bool

    def begin(self, thread: Tracee) -> None: ...

    def lose_sight(self, thread: Tracee, is_stopped: bool = True) -> None: ...


class Sharing:
    """For one run. It knows files and shared memory alike by their inodes."""

    def __init__(self, hosts: Callable[[Tracee], Mapping[Host, Tracee]]) -> None:
        """`hosts` gives a thread of each process, and the one that it is given for its own."""
        self._hosts = hosts
        self.mapped: set[int] = set()
        """What a process with a secret has mapped for writing."""
        self._written: set[int] = set()

    def on_secret_write(self, stopped: Tracee, inode: int) -> None:
        if inode not in self._written:
            self._written.add(inode)
            self.check(stopped)

    def check(self, stopped: Tracee) -> None:
        """Lose sight in each process that maps what may hold a secret."""
        for host, thread in sorted(self._hosts(stopped).items(), key=lambda item: not item[0].has_begun):
            with suppress(ProcessLookupError, FileNotFoundError):
                mappings = [mapping for mapping in thread.mappings() if mapping.is_file]
                self.mapped.update(x.inode for x in mappings if x.shared and x.writable and host.has_begun)
                if any(x.inode in self.mapped or x.inode in self._written for x in mappings):
                    host.lose_sight(thread, is_stopped=thread is stopped)
