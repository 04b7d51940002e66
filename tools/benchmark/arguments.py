"""The options that several subcommands take. `__main__` hands their values to the harness."""

import os
from argparse import ArgumentParser, ArgumentTypeError

_MAX_JOBS = 8


def add_ciphers(parser: ArgumentParser) -> None:
    parser.add_argument("ciphers", nargs="*", metavar="LIBRARY[:CIPHER]", help="from the manifest; default: all")


def add_rounds(parser: ArgumentParser, default: int = 7) -> None:
    parser.add_argument("--rounds", type=_positive, default=default, help="turns for each time (default: %(default)s)")


def add_jobs(parser: ArgumentParser) -> None:
    jobs = min(len(os.sched_getaffinity(0)), _MAX_JOBS)
    parser.add_argument("--jobs", type=_positive, default=jobs, help="files to harden at once (default: %(default)s)")


def add_emulate(parser: ArgumentParser) -> None:
    parser.add_argument("--emulate", action="store_true", help="run in Bochs: it checks outputs, but times nothing")


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)
