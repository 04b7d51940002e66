"""`vectbin policy`."""

import argparse

import vectbin
from vectbin.cli import parsing
from vectbin.cli.terminal import complain, show
from vectbin.errors import InputError

_EPILOG = """\
examples:
  vectbin policy libfoo.so.1 --function foo_encrypt -o foo.toml
  vectbin policy new/libfoo.so.1 --from foo.toml --original old/libfoo.so.1 -o foo-new.toml

""" + parsing.statuses("the policy is written", "with --from: it is written, and some entries need review")


def register(commands: parsing.Commands) -> None:
    purpose = "print the inferred policy as TOML, or carry a policy over to a new release"
    command = parsing.add_command(commands, "policy", purpose, _EPILOG, _run)
    add = command.add_argument
    add("file", nargs="+", metavar="FILE", help="the x86-64 ELF file that the policy is for, or all of those")
    add("-o", dest="output", metavar="OUT.toml", help="write the policy there, in place of standard output")
    parsing.add_policy_options(command)
    parsing.add_learning_options(command)
    add("--from", dest="old_policy", metavar="OLD.toml", help="the policy to carry over")
    add("--original", action="append", metavar="OLD", help="the build that OLD.toml was written for; repeatable")


def _run(arguments: argparse.Namespace) -> int:
    if (arguments.old_policy is None) != (arguments.original is None):
        raise InputError("--from and --original go together: the old policy, and the file that it was written for")
    if arguments.old_policy is not None:
        return _carry(arguments)
    text = parsing.call(vectbin.infer_policy, arguments, "old_policy", "original")
    show(text if arguments.output is None else "", is_output=True)
    return 0


def _carry(arguments: argparse.Namespace) -> int:
    if arguments.functions or arguments.secrets or arguments.owned or arguments.policy is not None:
        raise InputError(
            "--from carries one policy over as it is; leave out --function, --secret, --owned and --policy"
        )
    if arguments.commands or arguments.time_limit is not None:
        raise InputError(
            "--from runs nothing; to learn again, give the policy that it writes to --policy with --command"
        )
    arguments.policy, unused = arguments.old_policy, ("functions", "secrets", "owned", "commands", "time_limit")
    carried = parsing.call(vectbin.carry_policy, arguments, "old_policy", *unused)
    show(carried.text if arguments.output is None else "", is_output=True)
    for review in carried.reviews:
        fate = f"became {', '.join(map(repr, review.carried))}" if review.carried else "was left out"
        fate = "is kept" if review.carried == (review.entry,) else fate
        complain(f"review {review.where}: '{review.entry}' {fate}: {review.why}")
    return carried.exit_status
