"""Build, harden, verify and check one file."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from vectbin.api import harden
from vectbin.cfg.recover import Program
from vectbin.elf.image import Image
from vectbin.errors import VectbinError
from vectbin.match.fingerprints import Fingerprints
from vectbin.policy import source
from vectbin.record.joined import joined_record
from vectbin.regression.baseline import Snapshot, StoredSite
from vectbin.regression.changes import changes
from vectbin.regression.check_commands import Checker, run_command
from vectbin.regression.manifest import FileSpec
from vectbin.regression.model import FileResult, TestItem
from vectbin.report.evidence import where
from vectbin.results.evidence import Check, SeenLeak, VerifyReport
from vectbin.results.model import Report, Site
from vectbin.support import cpu
from vectbin.support.text import count
from vectbin.verification.api import verify
from vectbin.verification.sides import Sides
from vectbin.verification.tracer.staging import Stage, fill, runnable_variants, targets_in

_BUILD_SECONDS = 3600
_Prints = dict[str, Fingerprints]
"""Those of each file, by its label."""


def run_trial(entry: FileSpec, old: Snapshot | None, work: Path, scratch: Path) -> tuple[FileResult, Snapshot | None]:
    """The snapshot is None if the trial broke off. Commands write under `work`, and vectbin only under `scratch`."""
    started, trial, items = time.monotonic(), _Trial(entry, work, scratch), list[TestItem]()
    try:
        items.extend(trial.run(old))
    except Exception as error:
        cause = str(error) if isinstance(error, VectbinError) else f"internal error: {type(error).__name__}: {error}"
        items.append(TestItem(trial.stage, "error", cause))
    seconds = time.monotonic() - started
    return FileResult(entry.name, tuple(items), seconds, trial.report, trial.verification, trial.unrun), trial.snapshot


class _Trial:
    def __init__(self, entry: FileSpec, work: Path, scratch: Path) -> None:
        self._entry, self._work, self._scratch = entry, work, scratch
        self.stage = "build"
        self.report: Report | None = None
        self.verification: VerifyReport | None = None
        self.snapshot: Snapshot | None = None
        self.unrun = False

    def run(self, old: Snapshot | None) -> Iterator[TestItem]:
        entry, values = self._entry, self._entry.placeholders(self._work)
        if entry.build:
            built = run_command(fill(entry.build, values), entry.folder, _BUILD_SECONDS)
            if built.problem:
                yield TestItem("build", "error", f"the command {built.problem}", built.details)
                return
        self.stage = "harden"
        files, folder = entry.files(self._work), Path(tempfile.mkdtemp(dir=self._scratch))
        output = folder if files[1:] else folder / files[0].name
        policy = entry.locate(entry.policy, self._work) if entry.policy else None
        yield from _unreviewed(policy) if policy else ()
        commands = [fill(words, values) for words in entry.learn]
        with chdir(entry.folder) if commands else nullcontext():
            report = harden(
                files, output, policy=policy, commands=commands, cache=False, **entry.shared, **entry.harden
            )
        self.report = report
        yield self._hardened(report)

        sides = Sides.load(list(map(str, files)), [str(folder / file.name) for file in files], self._scratch)
        original, hardened = sides.together()
        variants = runnable_variants(hardened, self._scratch)
        self.unrun = not variants
        for target in (target for target in targets_in(hardened) if target not in variants):
            yield TestItem(f"run [{target}]", "skipped", f"this CPU lacks {target}")
        if entry.verify and variants:
            self.stage = "verify"
            command, keywords = entry.command and fill(entry.command, values), entry.shared | entry.verify
            with chdir(entry.folder):
                self.verification = verify(files, output, policy=policy, command=command, **keywords)
            yield from _verified(self.verification, report)
        self.stage = "check"
        checker = Checker(entry, original, Stage(original, self._scratch, sides.originals), values)
        for check in entry.checks:
            for key, image in variants.items():
                yield checker.compare(_on(f"check {check.name}", key), check, image)
        self.stage = "run"
        for key, image in variants.items() if entry.must_run else ():
            if key and not self._has_run(key, image, checker):
                remedy = ("add a check that calls a hardened function, or describe a call for verify",)
                yield TestItem(
                    _on("run", key), "error", "nothing was tested, since no check ran a hardened site", remedy
                )
        self.stage = "baseline"
        prints = {label: Fingerprints(Program(file)) for label, file in original.members.items()}
        now = self._snapshot(original, hardened, report, prints)
        yield from changes(entry, old, now, partial(_named, prints), _size(original))
        # What this machine could not measure stays as it was.
        kept = old or now
        self.snapshot = replace(now, instructions=kept.instructions | now.instructions, times=kept.times | now.times)

    def _has_run(self, target: str, image: Image, checker: Checker) -> bool:
        """Whether `verify` or a check ran the code of one of the variant's sites, if it has any."""
        record, verified = joined_record(image), self.verification
        assert record
        sites = record.hardened_sites(target)
        if not sites or (verified and sum(site.target == target for site in verified.unreached) < len(sites)):
            return True
        code = {start for site in sites for start, end in site.ranges if start < end}
        return any(checker.reaches(code, check, image) for check in self._entry.checks)

    def _hardened(self, report: Report) -> TestItem:
        most, remaining = self._entry.max_remaining, report.remaining
        if most is None or len(remaining) <= most:
            return TestItem("harden", "passed")
        details = tuple(f"{site.kind} at {site.address:#x} in {site.function}: {site.reason}" for site in remaining)
        return TestItem("harden", "failed", f"{count(len(remaining), 'site')} remaining; at most {most} may", details)

    def _snapshot(self, original: Image, hardened: Image, report: Report, prints: _Prints) -> Snapshot:
        sites = [_stored(site, prints) for site in (report.sites if self._entry.track_hardened else report.remaining)]
        slowdowns = {x.target or "any target": x for x in self.verification.slowdowns} if self.verification else {}
        instructions = {name: round(found.instructions, 3) for name, found in slowdowns.items()}
        times = {f"{name}, {cpu.name()}": round(found.time, 3) for name, found in slowdowns.items() if found.time}
        size = round(_size(hardened) / _size(original), 3)
        digest = " ".join(file.sha256 for file in original.members.values())
        return Snapshot(digest, len(report.hardened), size, instructions, times, sites)


def _unreviewed(policy: Path) -> Iterator[TestItem]:
    name = str(policy)
    if reviews := source.parse(source.decode(source.read_bytes(policy), name), name).reviews():
        message = f"{count(len(reviews), 'carried line')} still to review; check each, and delete its comment"
        yield TestItem("policy", "failed", message, tuple(reviews))


def _size(image: Image) -> int:
    return sum(len(file.data) for file in image.files)


def _stored(site: Site, prints: _Prints) -> StoredSite:
    lead = f"{site.file}!" if site.file else ""
    its = prints[site.file] if site.file else next(iter(prints.values()))
    fingerprint = its.site(site.function.removeprefix(lead), site.address, site.kind)
    return StoredSite(site.status, site.kind, site.function, f"{lead}{site.address:#x}", fingerprint)


def _named(prints: _Prints, name: str) -> list[str]:
    return [found for label, its in prints.items() for found in its.named(name.removeprefix(f"{label}!"))]


def _on(name: str, target: str | None) -> str:
    return f"{name} [{target}]" if target else name


def _verified(verification: VerifyReport, report: Report) -> Iterator[TestItem]:
    yield from (_judged(check, report) for check in verification.checks)
    if verification.untested and all(check.verdict == "holds" for check in verification.checks):
        yield TestItem("verify", "error", f"nothing was tested, since {verification.untested}")


def _judged(check: Check, report: Report) -> TestItem:
    """A site that the report lists as remaining may leak."""
    remaining = {(site.file, site.address) for site in report.remaining}
    leaves_file = any(site.kind in ("call", "unanalysed") for site in report.remaining)

    def is_listed(leak: SeenLeak) -> bool:
        is_outside = leak.module not in (None, *(part.name for part in report.files))
        return (leak.module, leak.origin) in remaining or (leaves_file and is_outside)

    name, remedy = _on(f"verify {check.subject}", check.target), tuple((check.remedy or "").splitlines())
    if check.difference:
        return TestItem(name, "failed", f"wrong output: {check.difference}", remedy)
    if unlisted := [leak for leak in check.leaks if not is_listed(leak)]:
        message = f"leaks at {count(len(unlisted), 'place')} where no site remains"
        return TestItem(name, "failed", message, tuple(map(where, unlisted)))
    if check.timing and check.timing.leaks and not remaining:
        return TestItem(name, "failed", f"its time depends on the secret, with |t| = {abs(check.timing.t):.1f}")
    if check.problem:
        return TestItem(name, "error", check.problem, remedy)
    return TestItem(name, "passed", "leaks only at remaining sites" if check.leaks else "")
