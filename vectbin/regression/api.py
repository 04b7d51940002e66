"""`regress`: check the request, try each file, write the baseline, the JUnit file and what is kept."""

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
from vectbin.regression.keep import Keeper
from vectbin.regression.manifest import FileSpec, read_manifest
from vectbin.regression.model import FileResult, RegressReport, TestItem
from vectbin.report.delivery import Delivery
from vectbin.support import workers
from vectbin.support.arguments import Progress, StrPath, quiet, strings
from vectbin.support.output_files import Parcel, by_role, report_mode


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
    `exit_status`. Raises InputError or InternalError, and then writes no baseline, JUnit or kept file.
    """
    names = strings("only", only)
    for role, path in (("manifest path", manifest), ("path of the folder to keep", keep)):
        if path is not None and not os.fspath(path):
            raise InputError(f"the {role} is empty")
    if jobs is not None and jobs < 1:
        raise InputError("the number of jobs must be at least 1")
    listed = read_manifest(Path(manifest))
    entries = _select(listed.entries, names)
    snapshots = read_baseline(listed.baseline)

    with tempfile.TemporaryDirectory(prefix="vectbin-") as scratch:
        work = Path(keep or scratch).absolute()
        inputs: dict[str, Path] = {}
        for entry in listed.entries:
            inputs |= by_role(f"file {entry.name}", list(map(str, entry.files(work))))
        inputs |= {f"policy of {one.name}": one.locate(one.policy, work) for one in listed.entries if one.policy}
        delivery = Delivery((), {"manifest": manifest, **inputs, **({} if update else {"baseline": listed.baseline})})
        baseline_path = delivery.claim("baseline", listed.baseline) if update else None
        junit_path = None if junit is None else delivery.claim("JUnit file", junit)
        for entry in entries:
            _make_folder(work / entry.name / "hardened")
        keeper = Keeper(work, {entry.name: entry.files(work) for entry in entries if keep}, delivery)
        done = _try_all(entries, snapshots, work, Path(scratch), jobs or workers.cores(), progress or quiet)
        done = [(keeper.add(result) if keep and snapshot else result, snapshot) for result, snapshot in done]

    results, updated = [], False
    for entry, (result, snapshot) in zip(entries, done, strict=True):
        if update and snapshot and not any(item.outcome in ("failed", "error") for item in result.items):
            result, snapshots[entry.name], updated = _accepted(result), snapshot, True
        results.append(result if update else _with_unrun(entry, result))
    report = RegressReport(os.fspath(manifest), str(listed.baseline), tuple(results), updated)
    files = {junit_path: to_junit(report)} if junit_path else {}
    if baseline_path and updated:
        text = to_json({entry.name: snapshots[entry.name] for entry in listed.entries if entry.name in snapshots})
        files[baseline_path] = text.encode()
    keeper.write_with([Parcel(*file, report_mode()) for file in files.items()])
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
        lambda entry: run_trial(entry, snapshots.get(entry.name), work, scratch),
        entries,
        limit if limit > 1 else 0,
        "try fewer --jobs",
        lambda _: progress("files", next(done), len(entries)),
    )


def _select(entries: list[FileSpec], names: Sequence[str]) -> list[FileSpec]:
    known = [entry.name for entry in entries]
    for name in names:
        if name not in known:
            raise InputError(f"the manifest has no file named '{name}'{did_you_mean(name, known)}")
    return [entry for entry in entries if entry.name in (names or known)]


def _make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {path}: {error.strerror}") from None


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
