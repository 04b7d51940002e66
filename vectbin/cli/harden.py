"""`vectbin scan` and `vectbin harden`."""

import argparse

import vectbin
from vectbin.cli import parsing
from vectbin.cli.terminal import progress_line, show
from vectbin.options import DEFAULT_TARGETS, STRATEGIES, TARGETS

_TARGETS = ",".join(DEFAULT_TARGETS)
_REPORT = "write every site and assumption to FILE.json, FILE.sarif or FILE.html; repeatable"


def register(commands: parsing.Commands) -> None:
    for name, purpose in (
        ("scan", "find secret-dependent sites and change nothing"),
        ("harden", "write a copy in which the secret-dependent sites are constant-time"),
    ):
        command = parsing.add_command(commands, name, purpose, f"{parsing.SECRETS}\n{parsing.STATUSES}", _run)
        add = command.add_argument
        add("file", metavar="FILE", help="an x86-64 ELF library or executable; it is never changed")
        if name == "harden":
            add("-o", dest="output", metavar="OUT", help="default: libfoo.hardened.so.1 beside libfoo.so.1")
        parsing.add_policy_options(command)
        add("--strategy", choices=STRATEGIES, default="auto", help="how to sweep; packed and gather are VeCT's")
        add("--no-batch", dest="batch", action="store_false", help="give every access a sweep of its own")
        add("--target", default=_TARGETS, metavar="LIST", help=f"any of {','.join(TARGETS)}; default {_TARGETS}")
        parsing.add_channel_options(command, "remove" if name == "harden" else "find")
        add("--report", action="append", default=[], metavar="FILE", help=_REPORT)
        if name == "harden":
            add("--emit-asm", metavar="FILE.s", help="write the added code as assembly text")
        add("--debug-file", metavar="FILE", help="where the source lines are, if not where gdb would look")


def _run(arguments: argparse.Namespace) -> int:
    from vectbin.report.summary import summarize

    with progress_line() as progress:
        shared = {
            **parsing.policy_options(arguments),
            "strategy": arguments.strategy,
            "batch": arguments.batch,
            "targets": arguments.target.split(","),
            **parsing.channel_options(arguments),
            "report": arguments.report,
            "debug_file": arguments.debug_file,
            "progress": progress,
        }
        if arguments.command == "scan":
            report = vectbin.scan(arguments.file, **shared)
        else:
            report = vectbin.harden(arguments.file, arguments.output, emit_asm=arguments.emit_asm, **shared)
    show(summarize(report, options=_repeated_options(arguments), saved_as=", ".join(arguments.report) or None))
    return report.exit_status


def _repeated_options(arguments: argparse.Namespace) -> list[str]:
    words: list[str] = []
    for name in ("function", "secret", "owned", "policy"):
        for value in getattr(arguments, name):
            words += [f"--{name}={value}"] if value.startswith("-") else [f"--{name}", value]
    words += ["--strategy", arguments.strategy] * (arguments.strategy != "auto")
    words += ["--target", arguments.target] * (arguments.target != _TARGETS)
    for name, value in parsing.channel_options(arguments).items():
        flag = f"--{name.replace('_', '-')}"
        words += [flag] if value is True else [flag, str(value)] if value else []
    return words + ["--no-batch"] * (not arguments.batch)
