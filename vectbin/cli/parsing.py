"""What the parsers of all commands share."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias

from vectbin.errors import InputError
from vectbin.options import DOIT_REVISIONS

Commands: TypeAlias = "argparse._SubParsersAction[Parser]"

STATUSES = """\
exit status:
  0  no site remains in the code analysed
  1  sites remain (harden still writes its output)
  2  bad usage or input; nothing is written
  3  vectbin's own failure; nothing is written
"""
SECRETS = """\
what is secret:
  With no --function, --secret or --policy, every entry point is analysed and the bytes behind
  its pointer arguments are taken for secret. F is a symbol or a 0x address; N counts from 0.

  --secret F:argN            the argument's value
  --secret 'F:argN[LO:HI]'   the bytes it points to, from LO up to but not including HI
  --secret 'F:argN[:]'       the bytes it points to, of unknown length

  --owned 'F:argN[LO:HI]' asserts that those bytes are writable, and that no other thread or
  signal handler uses them while F runs. Unlike --secret, it can break the output if it is wrong.
"""


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see '{self.prog} --help')")


def add_command(
    commands: Commands, name: str, purpose: str, epilog: str, run: Callable[[argparse.Namespace], int]
) -> Parser:
    """`run` does the command's work and returns its exit status."""
    # Abbreviations are off: each new option would break the scripts that rely on one.
    command = commands.add_parser(
        name,
        help=purpose,
        description=f"{purpose[0].upper()}{purpose[1:]}.",
        epilog=epilog,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    command.set_defaults(run=run)
    return command


def add_policy_options(command: Parser) -> None:
    add = command.add_argument
    add("--function", action="append", default=[], metavar="F", help="an entry point to infer from; repeatable")
    add("--secret", action="append", default=[], metavar="F:argN", help="a secret, as below; repeatable")
    add("--owned", action="append", default=[], metavar="PLACE", help="bytes that may be rewritten; repeatable")
    add("--policy", action="append", default=[], metavar="FILE.toml", help="a policy file; options add to it")


def policy_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The options of `add_policy_options`, as the API's keyword arguments."""
    if len(arguments.policy) > 1:
        raise InputError("--policy can be given only once; merge the files")
    policy = next(iter(arguments.policy), None)
    return {"functions": arguments.function, "secrets": arguments.secret, "owned": arguments.owned, "policy": policy}


def add_channel_options(command: Parser, verb: str) -> None:
    """`verb` says what the command does about such leaks."""
    add = command.add_argument
    add("--doit", action="store_true", help=f"also {verb} secrets in instructions that Intel's DOIT list lacks")
    add("--doit-revision", type=int, choices=DOIT_REVISIONS, help=f"the list's year; default {DOIT_REVISIONS[-1]}")
    add("--silent-stores", action="store_true", help=f"also {verb} silent stores of a secret, or over one")
    add("--comp-simp", action="store_true", help=f"also {verb} trivial secret operands in arithmetic")


def channel_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The options of `add_channel_options`, as the API's keyword arguments."""
    return {name: getattr(arguments, name) for name in ("doit", "doit_revision", "silent_stores", "comp_simp")}
