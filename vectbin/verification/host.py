"""Becomes the process under test: `host.py load LIBRARY` or `host.py run PROGRAM ARGUMENT...`.

It runs without site packages, and hands itself to its parent to be traced.
"""

import ctypes
import os
import resource
import signal
import sys

_TRACE_ME = 0
_NO_RANDOM_ADDRESSES = 0x40000


def main() -> None:
    mode, *words = sys.argv[1:]
    libc = ctypes.CDLL(None, use_errno=True)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if mode == "load":
        try:
            # Deep binding keeps the file's calls to itself from going to a namesake that Python has loaded.
            ctypes.CDLL(words[0], os.RTLD_NOW | os.RTLD_DEEPBIND)
        except OSError as error:
            sys.exit(str(error))
    elif libc.personality(_NO_RANDOM_ADDRESSES) == -1:
        sys.exit("this system does not let a process turn off address randomization")
    if libc.ptrace(_TRACE_ME, 0, None, None) == -1:
        sys.exit(f"this system does not allow ptrace: {os.strerror(ctypes.get_errno())}")
    os.kill(os.getpid(), signal.SIGSTOP)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execvp(words[0], words)


if __name__ == "__main__":
    main()
