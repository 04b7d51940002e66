"""Run Linux x86-64 programs on an emulated CPU that has AVX-512."""

import argparse
import os
import resource
import signal
import subprocess
import sys

from .errors import EmulatorError
from .host import missing_packages
from .runner import DEFAULT_TIMEOUT_S, run_bytes, start, stop

# The statuses that timeout(1) uses.
_TIMED_OUT, _EMULATOR_FAILED, _CANNOT_RUN, _NOT_FOUND = 124, 125, 126, 127


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"expected K=V, got {text!r}")
    return name, value


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m tools.emulator", description=__doc__)
    actions = parser.add_subparsers(dest="action", required=True)
    actions.add_parser("start", help="boot the guest and leave it in the background")
    actions.add_parser("stop", help="end the guest")
    actions.add_parser("missing-packages", help="print the Debian packages that are still to be installed")
    run = actions.add_parser("run", help="run a program in the guest, booting it if need be")
    run.add_argument("--env", action="append", default=[], type=_assignment, metavar="K=V", help="set a variable")
    run.add_argument("--file", action="append", default=[], metavar="PATH", help="copy a file or folder too")
    run.add_argument("--timeout", type=float, default=DEFAULT_TIMEOUT_S, metavar="S", help="default: %(default)s")
    run.add_argument("argv", nargs="+", metavar="WORD", help="the program and its arguments, after --")
    return parser


def _relay(stdout: bytes | None, stderr: bytes | None) -> None:
    for stream, data in ((sys.stdout, stdout), (sys.stderr, stderr)):
        stream.buffer.write(data or b"")
        stream.flush()


def _die_by(number: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def _run(options: argparse.Namespace) -> int:
    result = run_bytes(options.argv, os.environ | dict(options.env), options.file, options.timeout)
    _relay(result.stdout, result.stderr)
    if result.returncode < 0:
        _die_by(-result.returncode)
    return result.returncode


def _fail(error: Exception, status: int) -> int:
    sys.stderr.write(f"emulator: {error}\n")
    return status


def main() -> int:
    """Carry out the command line and return the exit status."""
    options = _parser().parse_args()
    # Unwinding cancels the job and freezes the guest.
    signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
    try:
        match options.action:
            case "run":
                return _run(options)
            case "start":
                start()
            case "stop":
                stop()
            case "missing-packages":
                sys.stdout.writelines(f"{package}\n" for package in missing_packages())
    except subprocess.TimeoutExpired as error:
        _relay(error.stdout, error.stderr)
        return _fail(error, _TIMED_OUT)
    except EmulatorError as error:
        return _fail(error, _EMULATOR_FAILED)
    except OSError as error:
        return _fail(error, _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0


if __name__ == "__main__":
    sys.exit(main())
