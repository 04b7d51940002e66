"""`verify`: check the request, run both files, write the report."""

import json
import os
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from vectbin.errors import InputError
from vectbin.options import Channels
from vectbin.policy.file import read_policy
from vectbin.policy.request import from_options
from vectbin.support import output_files
from vectbin.support.arguments import Progress, StrPath, paths, quiet
from vectbin.verification.model import VerifyReport

TIMEOUT = 60.0
_JSON_VERSION = 1


def verify(
    original: StrPath | Iterable[StrPath],
    hardened: StrPath | Iterable[StrPath],
    *,
    functions: Iterable[str] = (),
    secrets: Iterable[str] = (),
    owned: Iterable[str] = (),
    policy: StrPath | None = None,
    command: str | Sequence[str] | None = None,
    secret_bytes: int | None = None,
    timing: bool = False,
    timeout: float = TIMEOUT,
    doit: bool = False,
    doit_revision: int | None = None,
    silent_stores: bool = False,
    comp_simp: bool = False,
    report: StrPath | None = None,
    progress: Progress | None = None,
) -> VerifyReport:
    """Run the code of both files, and check that their results are equal and that the second one's trace is constant.

    For several originals, `hardened` is the folder of their outputs, or a list of those. Each keyword is the command
    line's option of that name. A difference, a leak or a crash raises nothing: see the
    report's `exit_status`. Raises InputError or InternalError, and then writes nothing.
    """
    channels = Channels.of(doit, doit_revision, silent_stores, comp_simp)
    for role, path in {"original": original, "hardened file": hardened, "policy": policy}.items():
        if isinstance(path, str) and not path:
            raise InputError(f"the path of the {role} is empty")
    originals = paths("original", original)
    outputs = _outputs(originals, paths("hardened file", hardened))
    if not 0 < timeout < 1e6:
        raise InputError("the timeout is a number of seconds, above 0 and below a million")
    request = from_options(functions, secrets, owned)
    if policy is not None:
        request += read_policy(Path(policy))
    destination = None
    if report is not None:
        taken = output_files.by_role("original", originals) | output_files.by_role("hardened file", outputs)
        destination = output_files.claim("report", report, {**taken, "policy": Path(policy) if policy else None})
        if not os.fspath(report).lower().endswith(".json"):
            raise InputError(f"the report {os.fspath(report)} has no known format; its name must end in .json")

    from vectbin.report.rewording import demangled
    from vectbin.verification.pair import FilePair
    from vectbin.verification.session import Session
    from vectbin.verification.several import merged
    from vectbin.verification.sides import Sides

    with tempfile.TemporaryDirectory(prefix="vectbin-") as scratch:
        sides = Sides.load(originals, outputs, Path(scratch))
        pairs = FilePair.load(sides, request, channels, command, secret_bytes)
        reports = [demangled(Session(x, timing, timeout, progress or quiet).run(), x.original) for x in pairs]
        result = merged(reports, [pair.original for pair in pairs], sides)
    if destination:
        output_files.write_atomically(destination, to_json(result).encode(), output_files.report_mode())
    return result


def _outputs(originals: Sequence[str], hardened: Sequence[str]) -> list[str]:
    is_package = originals[0].lower().endswith((".whl", ".jar"))
    if len(originals) == len(hardened) and not (is_package and Path(hardened[0]).is_dir()):
        return list(hardened)
    folder = Path(hardened[0])
    if hardened[1:] or not folder.is_dir():
        raise InputError(f"with several originals, the last argument is the folder of their outputs, not {folder}")
    # Beside its original, an output has the default name.
    is_beside = (Path(name).parent.resolve() == folder.resolve() for name in originals)
    named = (output_files.default_output(Path(x)) if y else Path(x) for x, y in zip(originals, is_beside, strict=True))
    return [str(folder / path.name) for path in named]


def to_json(report: VerifyReport) -> str:
    def spelt(items: list[tuple[str, Any]]) -> dict[str, Any]:
        return {
            key: hex(value) if key in ("address", "origin") and value is not None else value for key, value in items
        }

    document = asdict(report, dict_factory=spelt)
    for check, entry in zip(report.checks, document["checks"], strict=True):
        entry["verdict"] = check.verdict
    head = {"version": _JSON_VERSION, "command": "verify", "exit_status": report.exit_status}
    return json.dumps(head | document | {"untested": report.untested}, indent=2) + "\n"
