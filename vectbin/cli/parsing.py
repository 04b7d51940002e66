"""What the parsers of all commands share."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn, TypeAlias, TypeVar

from vectbin.cli.terminal import progress_line, show
from vectbin.errors import InputError
from vectbin.options import DOIT_REVISIONS

T = TypeVar("T")
Commands: TypeAlias = "argparse._SubParsersAction[Parser]"

SECRETS = """\
what is secret:
  With no --function, --secret or --policy, every entry point is analysed and the bytes behind
  its pointer arguments are taken for secret. F is a symbol or a 0x address; N counts from 0.

  --secret F:argN            the argument's value
  --secret 'F:argN[LO:HI]'   the bytes it points to, from LO up to but not including HI
  --secret 'F:argN[:]'       the bytes it points to, of unknown length

  --owned 'F:argN[LO:HI]' asserts that those bytes are writable, and that no other thread or
  signal handler uses them while F runs. Unlike --secret, it can break the output if it is wrong.
  For an array whose length is passed, write it as in 'F:arg0[0:4*arg1]'.
"""
_COMMAND = "RUN THIS on the original, and learn where the secrets go; repeatable"
_NOT_KEYWORDS = ("subcommand", "parser", "run", "version")


def statuses(good: str, bad: str, refused: str = "usage or input") -> str:
    failures = (f"bad {refused}; nothing is written", "vectbin's own failure; nothing is written")
    return "exit status:\n" + "".join(f"  {status}  {text}\n" for status, text in enumerate((good, bad, *failures)))


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, **keywords: Any) -> None:
        # Abbreviations are off: each new option would break the scripts that rely on one.
        super().__init__(prog, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False, **keywords)

    def print_help(self, file: object = None) -> None:
        show(self.format_help())

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see '{self.prog} --help')")


def add_command(
    commands: Commands, name: str, purpose: str, epilog: str, run: Callable[[argparse.Namespace], int]
) -> Parser:
    """`run` does the command's work and returns its exit status."""
    command = commands.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.", epilog=epilog)
    command.set_defaults(run=run)
    return command


def call(function: Callable[..., T], arguments: argparse.Namespace, *left_out: str, shows_progress: bool = True) -> T:
    """Call the API. Each option is the keyword that its `dest` names."""
    keywords = {name: value for name, value in vars(arguments).items() if name not in (*_NOT_KEYWORDS, *left_out)}
    with progress_line() as progress:
        return function(**keywords, progress=progress if shows_progress else None)


class _Once(argparse.Action):
    def __call__(self, _: object, namespace: argparse.Namespace, value: object, option: str | None = None) -> None:
        if getattr(namespace, self.dest) is not None:
            raise InputError(f"{option} can be given only once; merge the files")
        setattr(namespace, self.dest, value)


def add_policy_options(command: Parser) -> None:
    add = partial(command.add_argument, action="append", default=[])
    add("--function", dest="functions", metavar="F", help="an entry point to infer from; repeatable")
    add("--secret", dest="secrets", metavar="F:argN", help="a secret, as below; repeatable")
    add("--owned", metavar="PLACE", help="bytes that may be rewritten; repeatable")
    command.add_argument("--policy", action=_Once, metavar="FILE.toml", help="a policy file; options add to it")


def add_learning_options(command: Parser) -> None:
    add = command.add_argument
    add("--command", dest="commands", action="append", default=[], metavar="COMMAND", help=_COMMAND)
    add("--time-limit", type=float, metavar="SECONDS", help="then finish with what is done; the rest remains")


def add_channel_options(command: Parser, verb: str) -> None:
    """`verb` says what the command does about such leaks."""
    add = command.add_argument
    add("--doit", action="store_true", help=f"also {verb} secrets in instructions that Intel's DOIT list lacks")
    add("--doit-revision", type=int, choices=DOIT_REVISIONS, help=f"the list's year; default {DOIT_REVISIONS[-1]}")
    add("--silent-stores", action="store_true", help=f"also {verb} silent stores of a secret, or over one")
    add("--comp-simp", action="store_true", help=f"also {verb} trivial secret operands in arithmetic")
