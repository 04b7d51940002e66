"""`scan` and `harden`: check the request, run the pipeline, write the results.

The ELF reader and the pipeline take seconds to import, so each is imported only once all
that can be refused without it has been checked.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from vectbin.driver.request import Invocation
from vectbin.errors import InputError
from vectbin.options import DEFAULT_TARGETS, Adaptivity, Channels, Options, Strategy, ordered_targets
from vectbin.report.delivery import Delivery
from vectbin.results.model import Report
from vectbin.support import deadline, output_files
from vectbin.support.arguments import Commands, Progress, StrPath, paths, quiet
from vectbin.support.output_files import Parcel, write_all

if TYPE_CHECKING:
    from vectbin.cache.results import Cache
    from vectbin.driver.seal import Hardened
    from vectbin.learning.api import Lesson

T = TypeVar("T")


def scan(
    file: StrPath | Iterable[StrPath],
    *,
    functions: Iterable[str] = (),
    secrets: Iterable[str] = (),
    owned: Iterable[str] = (),
    policy: StrPath | None = None,
    commands: Commands = (),
    time_limit: float | None = None,
    cache: bool = True,
    strategy: Strategy = "auto",
    batch: bool = True,
    adaptive: Adaptivity = "never",
    targets: Iterable[str] = DEFAULT_TARGETS,
    doit: bool = False,
    doit_revision: int | None = None,
    silent_stores: bool = False,
    comp_simp: bool = False,
    report: StrPath | Iterable[StrPath] | None = None,
    debug_file: StrPath | None = None,
    progress: Progress | None = None,
) -> Report:
    """Find the secret-dependent sites of an ELF file, and change nothing. On an output, repeat its second scan.

    `file` may be a list, a wheel or a jar; calls between files are followed. Each keyword is the command line's option
    of that name, with False for `--no-batch` and `--no-cache`. `progress` is called with a stage's name, the work done
    and its total. Raises InputError or InternalError, and then writes nothing.
    """
    channels = Channels.of(doit, doit_revision, silent_stores, comp_simp)
    options = Options(strategy, batch, ordered_targets(targets), channels, adaptive)
    files = paths("input", file)
    jobs = Invocation.load(files, functions, secrets, owned, policy, options, debug_file, takes_outputs=True)
    delivery = Delivery(files, {"policy": policy, "debug file": debug_file})
    delivery.claim_reports(report)

    from vectbin.driver.outputs import with_packages
    from vectbin.driver.several import merged
    from vectbin.report.listings import Listings

    with _prepared(files, jobs, commands, time_limit, cache, progress) as (jobs, lesson, kept, shown):
        are_outputs = any(job.image.hardened for job in jobs)
        reports = _in_turn(jobs, lambda job: _scanned(job, are_outputs, kept, _labelled(shown, job)))
        result = with_packages(merged(reports, [job.image for job in jobs]), [job.source for job in jobs], {})
        result = lesson.confirmed(result) if lesson else result
    write_all(delivery.reports(result, Listings.joined({job.image.label: Listings(job.image.data) for job in jobs})))
    return result


@contextmanager
def _prepared(
    files: list[str],
    jobs: list[Invocation],
    commands: Commands,
    time_limit: float | None,
    cache: bool,
    progress: Progress | None,
) -> Iterator[tuple[list[Invocation], Lesson | None, Cache, Progress]]:
    """Start the clock, open the cache, and learn from the commands if there are any."""
    from vectbin.cache.results import users_cache

    # What a time limit cuts short does not follow from its premises.
    with deadline.time_limit(time_limit, progress or quiet) as shown, users_cache(cache and time_limit is None) as kept:
        if not commands:
            yield jobs, None, kept, shown
            return
        from vectbin.learning.api import lesson

        with lesson(files, jobs[0].parsed, commands, jobs[0].options, shown) as learned:
            yield Invocation.under(jobs, learned.request), learned, kept, shown


def _in_turn(jobs: list[Invocation], work: Callable[[Invocation], T]) -> list[T]:
    """Each that has work to do gets an equal share of the time that is left."""
    results = []
    for number, job in enumerate(jobs):
        with deadline.share(1 / max(sum(bool(later.policy) for later in jobs[number:]), 1)):
            results.append(work(job))
    return results


def _scanned(job: Invocation, among_outputs: bool, cache: Cache, progress: Progress) -> Report:
    from vectbin.driver.pipeline import rescan_image, scan_image
    from vectbin.driver.views import recorded_policy
    from vectbin.record.joined import joined_record
    from vectbin.record.read import read_record

    given = job.policy if job.has_policy else None
    if shared := joined_record(job.image):
        job = job.completed_by(shared, recorded_policy(job.image))
    elif among_outputs:
        job = replace(job, policy=given)  # no record says what was asked of it
    if job.policy and (record := read_record(job.image.own)):
        return job.signed(rescan_image(job.image, record, given, job.options, progress))
    return job.signed(scan_image(job.image, job.policy, job.options, cache, progress))


def harden(
    file: StrPath | Iterable[StrPath],
    output: StrPath | None = None,
    *,
    functions: Iterable[str] = (),
    secrets: Iterable[str] = (),
    owned: Iterable[str] = (),
    policy: StrPath | None = None,
    commands: Commands = (),
    time_limit: float | None = None,
    cache: bool = True,
    strategy: Strategy = "auto",
    batch: bool = True,
    adaptive: Adaptivity = "never",
    targets: Iterable[str] = DEFAULT_TARGETS,
    doit: bool = False,
    doit_revision: int | None = None,
    silent_stores: bool = False,
    comp_simp: bool = False,
    report: StrPath | Iterable[StrPath] | None = None,
    emit_asm: StrPath | None = None,
    verify: bool = False,
    timing: bool = False,
    debug_file: StrPath | None = None,
    progress: Progress | None = None,
) -> Report:
    """Write a hardened copy of an ELF file, even if some sites remain.

    `output` defaults to the input's path with `.hardened` in its name. For several files it is a folder, in which they
    keep their names. With `verify`, the code of the input and the output is run, and the report holds what that showed.
    The rest is as for `scan`.
    """
    if timing and not verify:
        raise InputError("--timing has no effect without --verify")
    commands = commands if isinstance(commands, str) else list(commands)  # they are used twice
    channels = Channels.of(doit, doit_revision, silent_stores, comp_simp)
    options = Options(strategy, batch, ordered_targets(targets), channels, adaptive)
    files = paths("input", file)
    jobs = Invocation.load(files, functions, secrets, owned, policy, options, debug_file)
    inputs = [job.source for job in jobs]
    for one in inputs:
        if one.image.hardened:
            raise InputError(f"{one.name} is already hardened; run harden on the original file")

    from vectbin.driver import outputs

    with outputs.destinations(inputs, output) as names:
        delivery = Delivery(files, {"policy": policy, "debug file": debug_file})
        places = [delivery.claim("output", names[name]) for name in files]
        delivery.claim_reports(report)
        assembly_path = None if emit_asm is None else delivery.claim("assembly file", emit_asm)
        modes = [output_files.output_mode(Path(name)) for name in files]

        from vectbin.driver.several import merged
        from vectbin.report.assembly import joined_assembly, to_assembly
        from vectbin.report.listings import Listings

        with _prepared(files, jobs, commands, time_limit, cache, progress) as (jobs, lesson, kept, shown):
            pairs = _in_turn(jobs, lambda job: (job.image, _hardened(job, names[job.source.name], kept, shown)))
            result = merged([done.report for _, done in pairs], [job.image for job in jobs])
            if lesson:
                result = lesson.checked(lesson.confirmed(result), {image.label: done.data for image, done in pairs})
        written = outputs.contents(inputs, [done.data for _, done in pairs])
        result = outputs.with_packages(result, inputs, written)
        if verify:
            from vectbin.verification.api import TIMEOUT
            from vectbin.verification.run import Verifier

            verifier = Verifier(jobs[0].parsed, channels, progress or quiet, list(commands), timing, TIMEOUT)
            result = replace(result, verification=verifier.unwritten(files, {names[x]: written[x] for x in files}))
        listings = {x.label: Listings(x.data, y.data, y.record.variants if y.record else ()) for x, y in pairs}
        parcels = list(delivery.reports(result, Listings.joined(listings)))
        if assembly_path:
            text = joined_assembly([to_assembly(image.own, done.report, done.outputs) for image, done in pairs])
            parcels.append(Parcel(assembly_path, text.encode(), output_files.report_mode()))
        write_all([*parcels, *map(Parcel, places, written.values(), modes)])
    return result


def _hardened(job: Invocation, output: str, cache: Cache, progress: Progress) -> Hardened:
    from vectbin.driver.pipeline import harden_image
    from vectbin.report.provenance import describe

    done = harden_image(job.image, job.policy, job.options, cache, _labelled(progress, job))
    return done._replace(report=replace(job.signed(done.report), output=output, output_file=describe(done.data)))


def _labelled(shown: Progress, job: Invocation) -> Progress:
    """Among several files, each stage says which it is for."""
    label = job.image.label
    return (lambda stage, done, total: shown(f"{label}: {stage}", done, total)) if label else shown
