"""Becomes the process under test: `host.py load LIBRARY QUESTIONS` or `host.py MODE PROGRAM ARGUMENT...`.

It runs without site packages, and hands itself to its parent to be traced. The mode `start` runs the program as it is,
`run` at fixed addresses, and `run-timeless` also with a time-stamp counter that faults.
"""

import ctypes
import marshal
import os
import resource
import signal
import sys

_TRACE_ME = 0
_NO_RANDOM_ADDRESSES = 0x40000
_TLS_MODULE = 9
_SET_DUMPABLE, _SET_COUNTER, _COUNTER_FAULTS = 4, 26, 2


def answer(libc: ctypes.CDLL, library: ctypes.CDLL, path: str) -> None:
    """Replace the names in the file with their addresses, and add those of errno and the thread-local data."""
    for name in ("dlsym", "dlvsym", "__errno_location", "__tls_get_addr"):
        getattr(libc, name).restype = ctypes.c_void_p
    handle, module = ctypes.c_void_p(library._handle), (ctypes.c_size_t * 2)()
    libc.dlinfo(handle, _TLS_MODULE, module)

    def address(name: str, version: str | None) -> int | None:
        words = [os.fsencode(word) for word in (name, version) if word]
        return (libc.dlvsym if version else libc.dlsym)(handle, *words)  # type: ignore[no-any-return]

    with open(path, "r+b") as file:  # noqa: PTH123
        exports, functions = marshal.load(file)
        c_library = ctypes.CDLL("libc.so.6")
        found = (
            {"@".join(filter(None, key)): at for key in exports if (at := address(*key))},
            {name: ctypes.cast(c_library[name], ctypes.c_void_p).value for name in functions},
            libc.__errno_location(),
            libc.__tls_get_addr(module) if module[0] else 0,
        )
        file.seek(0)
        marshal.dump(found, file)


def main() -> None:
    mode, *words = sys.argv[1:]
    libc = ctypes.CDLL(None, use_errno=True)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if mode == "load":
        try:
            # Deep binding keeps the file's calls to itself from going to a namesake that Python has loaded.
            library = ctypes.CDLL(words[0], os.RTLD_NOW | os.RTLD_DEEPBIND)
        except OSError as error:
            sys.exit(str(error))
        answer(libc, library, words[1])
        libc.prctl(_SET_DUMPABLE, ctypes.c_ulong(1))  # which a constructor may have turned off
    elif mode != "start" and libc.personality(_NO_RANDOM_ADDRESSES) == -1:
        sys.exit("this system does not let a process turn off address randomization")
    if libc.ptrace(_TRACE_ME, 0, None, None) == -1:
        sys.exit(f"this system does not allow ptrace: {os.strerror(ctypes.get_errno())}")
    os.kill(os.getpid(), signal.SIGSTOP)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    if mode == "run-timeless":
        libc.prctl(_SET_COUNTER, ctypes.c_ulong(_COUNTER_FAULTS))
    os.execvp(words[0], words)


if __name__ == "__main__":
    main()
