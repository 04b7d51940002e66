"""`vectbin scan` and `vectbin harden`."""

import argparse
from collections.abc import Iterator

import vectbin
from vectbin.cli import logs, parsing
from vectbin.cli.terminal import show
from vectbin.options import ADAPTIVITIES, DEFAULT_TARGETS, STRATEGIES, TARGETS

STATUSES = parsing.statuses("no site remains in the code analysed", "sites remain (harden still writes its output)")
_FILE = "an x86-64 ELF library or executable, which is never changed; calls between several are followed"
_OUTPUT = "for several files, a folder; default: libfoo.hardened.so.1 beside libfoo.so.1"
_TARGETS = f"any of {','.join(TARGETS)}; default {','.join(DEFAULT_TARGETS)}"
_ADAPTIVE = "when to learn paths and lengths at run time instead of proving them; auto does so for big numbers"
_REPORT = "write every site and assumption to FILE.json, FILE.sarif or FILE.html; repeatable"
_VERIFY = "RUN THE CODE of the input and the output as verify does; status 0 then needs a hardened site and a pass"
_DUMP = "print each function as a pass left it, to standard error; -v names the passes; repeatable"


def register(commands: parsing.Commands) -> None:
    for name, purpose in (
        ("scan", "find secret-dependent sites and change nothing"),
        ("harden", "write a copy in which the secret-dependent sites are constant-time"),
    ):
        command = parsing.add_command(commands, name, purpose, f"{parsing.SECRETS}\n{STATUSES}", _run)
        add = command.add_argument
        add("file", nargs="+", metavar="FILE", help=_FILE)
        if name == "harden":
            add("-o", dest="output", metavar="OUT", help=_OUTPUT)
        parsing.add_policy_options(command)
        parsing.add_learning_options(command)
        add("--strategy", choices=STRATEGIES, default="auto", help="how to sweep; packed and gather are VeCT's")
        add("--no-batch", dest="batch", action="store_false", help="give every access a sweep of its own")
        add("--adaptive", choices=ADAPTIVITIES, default="never", help=_ADAPTIVE)
        add("--target", dest="targets", type=_split, default=[*DEFAULT_TARGETS], metavar="LIST", help=_TARGETS)
        parsing.add_channel_options(command, "remove" if name == "harden" else "find")
        add("--report", action="append", default=[], metavar="FILE", help=_REPORT)
        if name == "harden":
            add("--emit-asm", metavar="FILE.s", help="write the added code as assembly text")
            add("--verify", action="store_true", help=_VERIFY)
            add("--timing", action="store_true", help="with --verify, add a t-test and measure the time")
        add("--debug-file", metavar="FILE", help="where the source lines are, if not where gdb would look")
        add("--no-cache", dest="cache", action="store_false", help="neither use nor keep the work of other runs")
        add("-v", dest="verbose", action="store_true", help="log each stage and pass, with its time and counts")
        add("--dump-after", action="append", default=[], metavar="PASS", help=_DUMP)


def _split(text: str) -> list[str]:
    return text.split(",")


def _run(arguments: argparse.Namespace) -> int:
    from vectbin.report.summary import summarize

    function = vectbin.scan if arguments.subcommand == "scan" else vectbin.harden
    with logs.shown(arguments.verbose, arguments.dump_after):
        is_logged = arguments.verbose or arguments.dump_after
        report = parsing.call(function, arguments, "verbose", "dump_after", shows_progress=not is_logged)
    show(summarize(report, options=list(_repeated_options(arguments)), saved_as=", ".join(arguments.report) or None))
    return report.exit_status


def _repeated_options(arguments: argparse.Namespace) -> Iterator[str]:
    """Those that the next command, which the summary suggests, needs too."""
    given = {"--function": arguments.functions, "--secret": arguments.secrets, "--owned": arguments.owned}
    given["--command"] = arguments.commands
    for option, values in (given | {"--policy": filter(None, [arguments.policy])}).items():
        for value in values:
            yield from [f"{option}={value}"] if value.startswith("-") else [option, value]
    yield from ["--strategy", arguments.strategy] * (arguments.strategy != "auto")
    yield from ["--adaptive", arguments.adaptive] * (arguments.adaptive != "never")
    yield from ["--target", ",".join(arguments.targets)] * (arguments.targets != [*DEFAULT_TARGETS])
    for name in ("doit", "doit_revision", "silent_stores", "comp_simp"):
        flag, value = f"--{name.replace('_', '-')}", getattr(arguments, name)
        yield from [flag] if value is True else [flag, str(value)] if value else []
    yield from ["--no-batch"] * (not arguments.batch)
