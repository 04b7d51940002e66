"""Call a native library that may crash, without the cost of importing it again in a new process."""

import faulthandler
import os
import threading
from collections.abc import Callable


def can_fork() -> bool:
    """Another thread may hold a lock at the fork, which the child would wait for in vain."""
    return hasattr(os, "fork") and threading.active_count() == 1


def in_fork(task: Callable[[], bytes]) -> bytes | None:
    """What `task` returns in a child process. None if it raises or crashes, or if there can be no child."""
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb") as source, os.fdopen(writing, "wb") as sink:
        try:
            pid = os.fork()
        except OSError:
            return None
        if pid == 0:
            status = 1
            try:
                source.close()
                faulthandler.disable()
                os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
                sink.write(task())
                sink.close()
                status = 0
            finally:
                os._exit(status)
        sink.close()
        data = source.read()
    try:
        return None if os.waitpid(pid, 0)[1] else data
    except ChildProcessError:  # a host program may reap children itself
        return None
