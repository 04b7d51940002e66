"""`vectbin completion`."""

import argparse
from collections.abc import Iterator

from vectbin.cli.parsing import Commands, add_command
from vectbin.cli.terminal import show

_SHELLS = ("bash", "zsh", "fish")
_PATHS = ("FILE", "OUT", "ORIGINAL", "HARDENED", "MANIFEST", "OLD", "NEW", "DIR", "FOLDER", "PATH")
"""An argument whose metavar starts with one of these is completed as a path."""
_INSTALLATION = """\
to install it:
  vectbin completion bash > ~/.local/share/bash-completion/completions/vectbin
  vectbin completion zsh  > ~/.zfunc/_vectbin      # a folder in $fpath
  vectbin completion fish > ~/.config/fish/completions/vectbin.fish
"""


def register(commands: Commands) -> None:
    command = add_command(commands, "completion", "print a script for a shell's tab completion", _INSTALLATION, _run)
    command.add_argument("shell", choices=_SHELLS, help="the shell")


def _run(arguments: argparse.Namespace) -> int:
    import shtab

    for action in _actions(arguments.parser):
        if isinstance(action.metavar, str) and action.metavar.startswith(_PATHS):
            action.complete = shtab.FILE  # type: ignore[attr-defined]
    show(shtab.complete(arguments.parser, arguments.shell))
    return 0


def _actions(parser: argparse.ArgumentParser) -> Iterator[argparse.Action]:
    for action in parser._actions:
        yield action
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from _actions(command)
