"""Parse the command line and run it. Each command is a module with a `register`."""

import argparse
import os
import sys
import traceback
from collections.abc import Sequence
from typing import NoReturn

import vectbin
from vectbin.cli import completion, harden, policy, probe, regress, verify
from vectbin.cli.parsing import Parser
from vectbin.cli.terminal import complain, release, show
from vectbin.errors import InputError, InternalError, VectbinError
from vectbin.support.version import tool_version

_COMMANDS = (harden, policy, verify, regress, probe, completion)
_TRACEBACK_VARIABLE = "VECTBIN_TRACEBACK"


def run(argv: Sequence[str] | None) -> int:
    try:
        arguments = _parser().parse_args(argv)
        return int(arguments.run(arguments))
    except InputError as error:
        complain(f"error: {error}")
        return error.exit_status
    except Exception as error:
        cause = str(error) if isinstance(error, VectbinError) else f"{type(error).__name__}: {error}"
        if os.environ.get(_TRACEBACK_VARIABLE, "0") not in ("", "0"):
            traceback.print_exc()
        else:
            cause += f" (set {_TRACEBACK_VARIABLE}=1 for details)"
        complain(f"internal error: {cause}")
        return InternalError.exit_status
    finally:
        release(sys.stdout)
        release(sys.stderr)


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        show(f"vectbin {tool_version()}\n")
        parser.exit()


def _parser() -> Parser:
    parser = Parser("vectbin", description=vectbin.__doc__, epilog=harden.STATUSES)
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    parser.set_defaults(parser=parser)
    commands = parser.add_subparsers(dest="subcommand", required=True)
    for command in _COMMANDS:
        command.register(commands)
    return parser
