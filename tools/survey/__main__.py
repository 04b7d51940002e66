"""Rewrite Debian's programs and libraries, and run each on real work against the original."""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import get_args

from tools.survey import subjects, table
from tools.survey.subjects import SurveyError
from tools.survey.trial import Mode, Result, attempt
from vectbin.errors import VectbinError
from vectbin.options import TARGETS
from vectbin.support import cpu
from vectbin.support.cpu import TargetName
from vectbin.support.output_files import report_mode, write_atomically


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.survey", description=__doc__)
    add = parser.add_argument
    add("mode", choices=[*get_args(Mode), "table"], help="copy every function, run `vectbin harden`, or print results")
    add("names", nargs="*", metavar="NAME", help="run these, even if they have results; default: all that have none")
    add("--folder", type=Path, default=Path("build/survey"), help="for packages, outputs and results")
    add("--seconds", type=float, default=600, help="CPU time allowed for each file")
    add("--target", choices=TARGETS, default=TARGETS[0], help="for `harden`; this CPU must run it")
    add("--subjects", type=Path, default=subjects.LIST)
    options = parser.parse_args(argv)
    folder = options.folder.resolve()
    try:
        listed = subjects.load(options.subjects)
        by_name = {subject.name: subject for subject in listed}
        if unknown := set(options.names) - by_name.keys():
            raise SurveyError(f"no subject is named {', '.join(sorted(unknown))}")
        if options.mode == "table":
            print(table.render(listed, {mode: _stored(folder, mode) for mode in get_args(Mode)}), end="")
            return 0
        known = _stored(folder, options.mode)
        chosen = [by_name[name] for name in options.names] or [s for s in listed if s.name not in known]
        if options.mode == "harden" and not cpu.supports(options.target):
            raise SurveyError(f"this CPU cannot run {options.target} code; choose another --target")
        return _run(chosen, options.mode, folder, options.seconds, options.target)
    except (SurveyError, VectbinError) as error:
        print(f"survey: {error}", file=sys.stderr)
        return 2


def _run(chosen: list[subjects.Subject], mode: Mode, folder: Path, seconds: float, target: TargetName) -> int:
    """1 if any stored result is a fault of vectbin's, else 2 if a subject could not be tried."""
    folder.mkdir(parents=True, exist_ok=True)
    results, status = _stored(folder, mode), 0
    for subject in chosen:
        try:
            result = results[subject.name] = attempt(subject, mode, folder, seconds, target)
        except SurveyError as error:
            print(f"{subject.name}: not tried: {error}", flush=True)
            status = 2
            continue
        counts = f"{result.done} done, {result.left} left, {result.seconds} s"
        print(f"{subject.name}: {result.verdict}, {counts} {result.detail}".strip(), flush=True)
        document = {"version": 1, "results": {name: asdict(result) for name, result in results.items()}}
        write_atomically(folder / f"{mode}.json", json.dumps(document, indent=1).encode(), report_mode())
    return 1 if any(result.verdict in ("broken", "failed") for result in results.values()) else status


def _stored(folder: Path, mode: Mode) -> dict[str, Result]:
    path = folder / f"{mode}.json"
    if not path.exists():
        return {}
    document = json.loads(path.read_text(encoding="utf-8"))
    if document.get("version") != 1:
        raise SurveyError(f"{path}: only version 1 can be read")
    return {name: Result(**fields) for name, fields in document["results"].items()}


if __name__ == "__main__":
    sys.exit(main())
