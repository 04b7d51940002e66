"""The command line."""

import argparse
import io
import os
import sys
import traceback
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import NoReturn, TextIO

import vectbin
from vectbin.errors import InputError, InternalError, VectbinError
from vectbin.options import STRATEGIES
from vectbin.probe.model import TARGETS
from vectbin.report.progress import ProgressLine
from vectbin.report.summary import summarize
from vectbin.report.text import clip

_INTERRUPTED = 130
_ERROR_COLUMNS = 1000
_TRACEBACK_VARIABLE = "VECTBIN_TRACEBACK"

_STATUSES = """\
exit status:
  0  no site remains in the code analysed
  1  sites remain (harden still writes its output); for probe, not every rule holds
  2  bad usage or input; nothing is written
  3  vectbin's own failure; nothing is written
"""
_PROBE_STATUSES = """\
exit status:
  0  all three rules hold
  1  a rule is violated or inconclusive, as all are on a CPU that lacks the target
  2  bad usage; nothing is written
  3  vectbin's own failure; nothing is written
"""
_SECRETS = """\
what is secret:
  With no --function, --secret or --policy, every entry point is analysed and the bytes behind
  its pointer arguments are taken for secret. F is a symbol or a 0x address; N counts from 0.

  --secret F:argN            the argument's value
  --secret 'F:argN[LO:HI]'   the bytes it points to, from LO up to but not including HI
  --secret 'F:argN[:]'       the bytes it points to, of unknown length
"""


def main(argv: Sequence[str] | None = None) -> int:
    try:
        arguments = _parser().parse_args(argv)
        return _probe(arguments) if arguments.command == "probe" else _run(arguments)
    except KeyboardInterrupt:
        _complain("interrupted")
        return _INTERRUPTED
    except InputError as error:
        _complain(f"error: {error}")
        return error.exit_status
    except Exception as error:
        cause = str(error) if isinstance(error, VectbinError) else f"{type(error).__name__}: {error}"
        if os.environ.get(_TRACEBACK_VARIABLE, "0") not in ("", "0"):
            traceback.print_exc()
        else:
            cause += f" (set {_TRACEBACK_VARIABLE}=1 for details)"
        _complain(f"internal error: {cause}")
        return InternalError.exit_status
    finally:
        _release(sys.stdout)
        _release(sys.stderr)


def _run(arguments: argparse.Namespace) -> int:
    if len(arguments.policy) > 1:
        raise InputError("--policy can be given only once; merge the files")
    with closing(ProgressLine(sys.stderr or io.StringIO())) as progress:
        shared = {
            "functions": arguments.function,
            "secrets": arguments.secret,
            "policy": next(iter(arguments.policy), None),
            "strategy": arguments.strategy,
            "batch": arguments.batch,
            "report": arguments.report,
            "progress": progress,
        }
        if arguments.command == "scan":
            report = vectbin.scan(arguments.file, **shared)
        else:
            report = vectbin.harden(arguments.file, arguments.output, **shared)
    _show(summarize(report, options=_repeated_options(arguments), saved_as=arguments.report))
    return report.exit_status


def _probe(arguments: argparse.Namespace) -> int:
    from vectbin.probe import summary

    with closing(ProgressLine(sys.stderr or io.StringIO())) as progress:
        report = vectbin.probe_cpu(target=arguments.target, report=arguments.report, progress=progress)
    _show(summary.summarize(report))
    return report.exit_status


def _repeated_options(arguments: argparse.Namespace) -> list[str]:
    words: list[str] = []
    for name in ("function", "secret", "policy"):
        for value in getattr(arguments, name):
            words += [f"--{name}={value}"] if value.startswith("-") else [f"--{name}", value]
    words += ["--strategy", arguments.strategy] * (arguments.strategy != "auto")
    return words + ["--no-batch"] * (not arguments.batch)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see '{self.prog} --help')")


class _Version(argparse.Action):
    """Looks the version up only when asked, which keeps every other start fast."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        from importlib.metadata import version

        _show(f"vectbin {version('vectbin')}\n")
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    # Abbreviations are off: each new option would break the scripts that rely on one.
    layout = argparse.RawDescriptionHelpFormatter
    parser = _Parser(
        "vectbin", description=vectbin.__doc__, epilog=_STATUSES, formatter_class=layout, allow_abbrev=False
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, purpose in (
        ("scan", "find secret-dependent sites and change nothing"),
        ("harden", "write a copy in which the secret-dependent sites are constant-time"),
    ):
        command = commands.add_parser(
            name,
            help=purpose,
            description=f"{purpose.capitalize()}.",
            epilog=f"{_SECRETS}\n{_STATUSES}",
            formatter_class=layout,
            allow_abbrev=False,
        )
        add = command.add_argument
        add("file", metavar="FILE", help="an x86-64 ELF library or executable; it is never changed")
        if name == "harden":
            add("-o", dest="output", metavar="OUT", help="default: libfoo.hardened.so.1 beside libfoo.so.1")
        add("--function", action="append", default=[], metavar="F", help="an entry point to infer from; repeatable")
        add("--secret", action="append", default=[], metavar="F:argN", help="a secret, as below; repeatable")
        add("--policy", action="append", default=[], metavar="FILE.toml", help="a policy file; options add to it")
        add("--strategy", choices=STRATEGIES, default="auto", help="how to sweep; packed and gather are VeCT's")
        add("--no-batch", dest="batch", action="store_false", help="give every access a sweep of its own")
        add("--report", metavar="FILE.json", help="write every site and assumption to this file")
    probe = commands.add_parser(
        "probe",
        help="test whether masked and gathered accesses are constant-time on this CPU",
        description="Test VeCT's three rules for masked and gathered accesses on this CPU, within a minute.",
        epilog=_PROBE_STATUSES,
        formatter_class=layout,
        allow_abbrev=False,
    )
    probe.add_argument("--target", choices=TARGETS, default="avx512", help="the instructions to time; default avx512")
    probe.add_argument("--report", metavar="FILE", help="write heatmaps to FILE.html, or every figure to FILE.json")
    return parser


def _show(text: str) -> None:
    """The work is done by now, so a reader that has gone does not change the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        print(text, end="", flush=True)
    except BrokenPipeError:
        pass
    except OSError as error:
        _complain(f"cannot write to standard output: {error.strerror}")


def _complain(message: str) -> None:
    if sys.stderr is not None:
        with suppress(OSError):
            print(f"vectbin: {clip(message, _ERROR_COLUMNS)}", file=sys.stderr, flush=True)


def _release(stream: TextIO | None) -> None:
    """Drop what cannot be written; Python would retry at exit, print an error and change the status."""
    if stream is None:
        return
    try:
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
