"""Lists the corpus, or builds one target and prints the commands that harden and check it."""

import argparse
import io
import shlex
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from . import manifest
from .driver import answer_command, digest_command, trace_command
from .model import CorpusError, Target
from .table import suggest
from .workspace import Workspace


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.corpus", description=__doc__)
    parser.add_argument("target", nargs="?", help="leave out to list the targets and their cases")
    parser.add_argument("cases", nargs="*", help="default: all of the target's")
    parser.add_argument("--manifest", type=Path, default=manifest.MANIFEST)
    options = parser.parse_args()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # The locale may lack a name's letters.
    try:
        targets = manifest.load(options.manifest)
        if options.target:
            target = _narrow(manifest.select(targets, options.target), options.cases)
            print(*_commands(target, Workspace(Path(tempfile.mkdtemp(prefix="vectbin-corpus-")))), sep="\n")
        else:
            for target in targets.values():
                print(f"{target.name}:", *(case.name for case in target.cases))
    except CorpusError as error:
        print(f"corpus: {error}", file=sys.stderr)
        return 2
    return 0


def _narrow(target: Target, names: list[str]) -> Target:
    cases = {case.name: case for case in target.cases}
    for name in names:
        if name not in cases:
            raise CorpusError(f"{target.name} has no case {name!r}; {suggest(name, cases)}")
    return replace(target, cases=tuple(cases[name] for name in names or cases))


def _commands(target: Target, workspace: Workspace) -> Iterator[str]:
    original, hardened = workspace.original(target), workspace.hardened_path(target)
    policy = [f"--function={name}" for name in target.functions] + [f"--secret={text}" for text in target.secrets]
    checks = [str(workspace.driver(target))]
    for case in target.cases:
        checks += [digest_command(case), *(answer_command(case, v) for v in case.vectors), trace_command(case, 4)]
    yield shlex.join([f"LD_LIBRARY_PATH={original.parent}", *checks])
    yield shlex.join(["vectbin", "harden", str(original), "-o", str(hardened), *policy])
    yield shlex.join([f"LD_LIBRARY_PATH={hardened.parent}", *checks])


if __name__ == "__main__":
    sys.exit(main())
