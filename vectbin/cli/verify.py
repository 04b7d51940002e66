"""`vectbin verify`."""

import argparse

import vectbin
from vectbin.cli import parsing
from vectbin.cli.terminal import show

_EPILOG = """\
This command RUNS THE CODE of both files, which scan and harden do only on request. Use it
only on files that you would run.

Give it the --function, --secret, --owned or --policy that harden got. A library's entry points are called
on generated inputs. A program is run with the secret on standard input. In COMMAND:

  {file}        the original or the hardened file; a library is also put on LD_LIBRARY_PATH
  {secret}      a file that holds the secret, as standard input does
  {secret_hex}  the secret in hexadecimal
  {output}      a file to write, which is compared like standard output and the exit status
"""
_REPORT = "write every check, leak and unreached site to FILE.json or FILE.html; repeatable"
_STATUSES = parsing.statuses(
    "the results were equal, and the hardened file's trace was the same under every secret",
    "a difference, a leak, a crash or a time-out, or nothing could be tested",
)


def register(commands: parsing.Commands) -> None:
    purpose = "run the code of an original and a hardened file, and compare results and traces"
    command = parsing.add_command(commands, "verify", purpose, f"{parsing.SECRETS}\n{_EPILOG}\n{_STATUSES}", _run)
    add = command.add_argument
    add("original", nargs="+", metavar="ORIGINAL", help="the file that was hardened, or all of those")
    add("hardened", metavar="HARDENED", help="what harden wrote; for several files, its folder")
    parsing.add_policy_options(command)
    add("--command", metavar="COMMAND", help="run this, with no shell, instead of generated calls")
    add("--secret-bytes", type=int, metavar="N", help="the size of the command's secret; default 32")
    add("--timing", action="store_true", help="add a fixed-against-random t-test, and measure the slowdown")
    add("--timeout", type=float, default=60.0, metavar="SECONDS", help="for each call or run; default 60")
    parsing.add_channel_options(command, "watch for")
    add("--report", action="append", default=[], metavar="FILE", help=_REPORT)


def _run(arguments: argparse.Namespace) -> int:
    from vectbin.report.evidence import summarize

    report = parsing.call(vectbin.verify, arguments)
    show(summarize(report))
    return report.exit_status
