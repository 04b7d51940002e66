"""`scan` and `harden`: check the request, run the pipeline, write the results.

The ELF reader and the pipeline take seconds to import, so each is imported only once all
that can be refused without it has been checked.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from vectbin import destinations
from vectbin.errors import InputError
from vectbin.options import TARGETS, Channels, Options, Strategy, ordered_targets
from vectbin.policy.file import read_policy
from vectbin.policy.request import Request, from_options
from vectbin.report.document import to_json
from vectbin.report.model import Report

if TYPE_CHECKING:
    from vectbin.elf.image import Image
    from vectbin.policy.model import Policy

StrPath = str | os.PathLike[str]
Progress = Callable[[str, int, int], None]


def scan(
    file: StrPath,
    *,
    functions: Iterable[str] = (),
    secrets: Iterable[str] = (),
    policy: StrPath | None = None,
    strategy: Strategy = "auto",
    batch: bool = True,
    targets: Iterable[str] = TARGETS[:1],
    doit: bool = False,
    doit_revision: int | None = None,
    silent_stores: bool = False,
    comp_simp: bool = False,
    report: StrPath | None = None,
    progress: Progress | None = None,
) -> Report:
    """Find the secret-dependent sites of an ELF file, and change nothing.

    Each keyword is the command line's option of that name, and `batch=False` is `--no-batch`. `progress` is called
    with a stage's name, the work done and its total.
    Raises InputError or InternalError, and then writes nothing.
    """
    request = _request(functions, secrets, policy)
    channels = Channels.of(doit, doit_revision, silent_stores, comp_simp)
    options = Options(strategy, batch, ordered_targets(targets), channels)
    image, resolved = _load(file, request)
    report_path = _claim_report(report, _inputs(file, policy))

    from vectbin.pipeline import scan_image

    result = replace(scan_image(image, resolved, options, progress or _quiet), input=os.fspath(file))
    if report_path:
        _write(report_path, to_json(result).encode(), destinations.report_mode())
    return result


def harden(
    file: StrPath,
    output: StrPath | None = None,
    *,
    functions: Iterable[str] = (),
    secrets: Iterable[str] = (),
    policy: StrPath | None = None,
    strategy: Strategy = "auto",
    batch: bool = True,
    targets: Iterable[str] = TARGETS[:1],
    doit: bool = False,
    doit_revision: int | None = None,
    silent_stores: bool = False,
    comp_simp: bool = False,
    report: StrPath | None = None,
    progress: Progress | None = None,
) -> Report:
    """Write a hardened copy of an ELF file, even if some sites remain.

    `output` defaults to the input's path with `.hardened` in its name. The rest is as for `scan`.
    """
    request = _request(functions, secrets, policy)
    channels = Channels.of(doit, doit_revision, silent_stores, comp_simp)
    options = Options(strategy, batch, ordered_targets(targets), channels)
    image, resolved = _load(file, request)
    if image.hardened:
        raise InputError(f"{os.fspath(file)} is already hardened; run harden on the original file")
    if output is None:
        output = destinations.default_output(Path(file))
    inputs = _inputs(file, policy)
    output_path = destinations.claim("output", output, inputs)
    report_path = _claim_report(report, {**inputs, "output": output_path})
    mode = destinations.output_mode(Path(file))

    from vectbin.pipeline import harden_image

    data, result = harden_image(image, resolved, options, progress or _quiet)
    result = replace(result, input=os.fspath(file), output=os.fspath(output))
    # The report goes first: if the second write fails, an earlier output is still in place.
    if report_path:
        _write(report_path, to_json(result).encode(), destinations.report_mode())
    try:
        _write(output_path, data, mode)
    except BaseException:
        if report_path:
            report_path.unlink(missing_ok=True)
        raise
    return result


def _request(functions: Iterable[str], secrets: Iterable[str], policy: StrPath | None) -> Request:
    if isinstance(functions, str) or isinstance(secrets, str):
        raise TypeError("functions and secrets take a list of strings, not one string")
    request = from_options(functions, secrets)
    if policy is None:
        return request
    if not os.fspath(policy):
        raise InputError("the policy path is empty")
    return request + read_policy(Path(policy))


def _load(file: StrPath, request: Request) -> tuple[Image, Policy]:
    if not os.fspath(file):
        raise InputError("the input path is empty")

    from vectbin.elf.read import load
    from vectbin.policy.resolve import resolve

    image = load(Path(file))
    return image, resolve(request, image)


def _inputs(file: StrPath, policy: StrPath | None) -> dict[str, Path | None]:
    return {"input": Path(file), "policy": None if policy is None else Path(policy)}


def _claim_report(report: StrPath | None, taken: dict[str, Path | None]) -> Path | None:
    if report is None:
        return None
    path = destinations.claim("report", report, taken)
    # The name chooses the format, so no other name may come to mean JSON.
    if not os.fspath(report).lower().endswith(".json"):
        raise InputError(f"the report {os.fspath(report)} has no known format; its name must end in .json")
    return path


def _write(path: Path, data: bytes, mode: int) -> None:
    from vectbin.elf.write import write_atomically

    try:
        write_atomically(path, data, mode)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def _quiet(stage: str, done: int, total: int) -> None:
    pass
