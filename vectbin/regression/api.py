"""`regress`: check the request, try each file, write the baseline and the JUnit file."""

import itertools
import os
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from vectbin.errors import InputError
from vectbin.policy.suggest import did_you_mean
from vectbin.regression.baseline import Snapshot, read_baseline, to_json
from vectbin.regression.junit import to_junit
from vectbin.regression.manifest import FileSpec, read_manifest
from vectbin.regression.model import FileResult, RegressReport, TestItem
from vectbin.report.delivery import Delivery
from vectbin.support import output_files, workers
from vectbin.support.arguments import Progress, StrPath, quiet


def regress(
    manifest: StrPath,
    *,
    update: bool = False,
    junit: StrPath | None = None,
    only: Iterable[str] = (),
    jobs: int | None = None,
    keep: StrPath | None = None,
    progress: Progress | None = None,
) -> RegressReport:
    """Harden, verify and check each file of a manifest, which runs their code, and compare with the baseline.

    Each keyword is the command line's option of that name. A file that fails raises nothing: see the report's
    `exit_status`. Raises InputError or InternalError, and then writes neither the baseline nor the JUnit file.
    """
    if isinstance(only, str):
        raise TypeError("only takes a list of strings, not one string")
    if not os.fspath(manifest):
        raise InputError("the manifest path is empty")
    if jobs is not None and jobs < 1:
        raise InputError("the number of jobs must be at least 1")
    listed = read_manifest(Path(manifest))
    entries = _select(listed.entries, list(only))
    snapshots = read_baseline(listed.baseline)
    inputs = {f"file {entry.name}": _input(entry, entry.path, keep) for entry in listed.entries}
    inputs |= {f"policy of {one.name}": _input(one, one.policy, keep) for one in listed.entries if one.policy}
    delivery = Delivery({"manifest": manifest, **inputs, **({} if update else {"baseline": listed.baseline})})
    baseline_path = delivery.claim("baseline", listed.baseline) if update else None
    junit_path = None if junit is None else delivery.claim("JUnit file", junit)

    with tempfile.TemporaryDirectory(prefix="vectbin-") as scratch:
        work = Path(scratch) if keep is None else _folder(keep)
        for entry in entries:
            _folder(work / entry.name / "hardened")
        done = _try_all(entries, snapshots, work, Path(scratch), jobs or workers.cores(), progress or quiet)

    results = [_accepted(result) if update and snapshot else result for result, snapshot in done]
    if not update:
        results = [_with_unrun(entry, result) for entry, result in zip(entries, results, strict=True)]
    snapshots |= {result.name: snapshot for result, snapshot in done if snapshot}
    updated = update and any(snapshot for _, snapshot in done)
    report = RegressReport(os.fspath(manifest), str(listed.baseline), tuple(results), updated)
    files = {junit_path: to_junit(report)} if junit_path else {}
    if baseline_path and updated:
        text = to_json({entry.name: snapshots[entry.name] for entry in listed.entries if entry.name in snapshots})
        files[baseline_path] = text.encode()
    output_files.write_all(output_files.Parcel(*file, output_files.report_mode()) for file in files.items())
    return report


def _try_all(
    entries: Sequence[FileSpec],
    snapshots: dict[str, Snapshot],
    work: Path,
    scratch: Path,
    jobs: int,
    progress: Progress,
) -> list[tuple[FileResult, Snapshot | None]]:
    # It takes seconds to import, so only now, but before the workers start.
    from vectbin.regression.trial import run_trial

    done, limit = itertools.count(1), min(jobs, len(entries))
    progress("files", 0, len(entries))
    return workers.side_by_side(
        lambda entry: run_trial(entry, snapshots.get(entry.name), work / entry.name, scratch),
        entries,
        limit if limit > 1 else 0,
        "try fewer --jobs",
        lambda _: progress("files", next(done), len(entries)),
    )


def _input(entry: FileSpec, path: str, keep: StrPath | None) -> Path:
    """Without `keep`, a file in `{work}` is in a folder that no destination can name."""
    path = path.replace("{name}", entry.name)
    return entry.folder / (path if keep is None else path.replace("{work}", str(Path(keep).absolute() / entry.name)))


def _select(entries: list[FileSpec], names: list[str]) -> list[FileSpec]:
    known = [entry.name for entry in entries]
    for name in names:
        if name not in known:
            raise InputError(f"the manifest has no file named '{name}'{did_you_mean(name, known)}")
    return [entry for entry in entries if entry.name in (names or known)]


def _folder(name: StrPath) -> Path:
    if not os.fspath(name):
        raise InputError("the path of the folder to keep is empty")
    try:
        Path(name).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {os.fspath(name)}: {error.strerror}") from None
    return Path(name).absolute()


def _with_unrun(entry: FileSpec, result: FileResult) -> FileResult:
    if not (result.unrun and entry.must_run):
        return result
    remedies = (
        'use another CPU, or add "sse2" to its targets',
        "or drop 'must_run' to compare only its sites and size",
    )
    item = TestItem("run", "error", "nothing was tested, since this CPU lacks all of its targets", remedies)
    return replace(result, items=(*result.items, item))


def _accepted(result: FileResult) -> FileResult:
    items = (replace(item, outcome="accepted") if item.outcome == "changed" else item for item in result.items)
    return replace(result, items=tuple(items))
