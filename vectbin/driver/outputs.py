"""Where the output of each file that was given goes, and what it holds."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from vectbin.driver.inputs import Input
from vectbin.packages.archive import Package
from vectbin.report.provenance import describe_package
from vectbin.results.model import Report
from vectbin.support import output_files
from vectbin.support.arguments import StrPath


@contextmanager
def destinations(inputs: Sequence[Input], output: StrPath | None) -> Iterator[dict[str, str]]:
    """By the name of the file that was given. For several, `output` is a folder, and for a package it may be."""
    given = {one.name: one.package for one in inputs}
    if output is None:
        yield {name: str(default_output(name, package)) for name, package in given.items()}
    elif len(given) > 1 or (inputs[0].package and (os.fspath(output).endswith("/") or Path(output).is_dir())):
        with output_files.folder(output):
            yield {name: str(Path(output, Path(name).name)) for name in given}
    else:
        yield dict.fromkeys(given, os.fspath(output))


def default_output(name: str, package: Package | None) -> Path:
    return package.default_output if package else output_files.default_output(Path(name))


def contents(inputs: Sequence[Input], hardened: Sequence[bytes]) -> dict[str, bytes]:
    """By the name of the file that was given. `hardened` has the bytes for each input."""
    pairs = list(zip(inputs, hardened, strict=True))
    found = {}
    for name, package in {one.name: one.package for one in inputs}.items():
        own = [(one, data) for one, data in pairs if one.name == name]
        changed = {one.entry: data for one, data in own if data != one.image.data}
        found[name] = package.with_members(changed) if package else own[0][1]
    return found


def with_packages(report: Report, inputs: Sequence[Input], written: Mapping[str, bytes]) -> Report:
    """With their warnings, and tied to the package if that is the first file. A scan has nothing `written`."""
    warnings, outputs = list[str](), {part.input: part.output for part in report.files}
    for name, package in {one.name: one.package for one in inputs if one.package}.items():
        is_changed = written.get(name, package.data) != package.data
        warnings += [*(package.broken_signatures(outputs[name] or "") if is_changed else ()), *package.omissions()]
    if first := inputs[0].package:
        output = describe_package(written[inputs[0].name]) if written else None
        report = replace(report, input_file=describe_package(first.data), output_file=output)
    return replace(report, warnings=(*warnings, *report.warnings))
