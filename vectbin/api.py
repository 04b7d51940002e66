"""`scan` and `harden`: check the request, run the pipeline, write the results.

The ELF reader and the pipeline take seconds to import, so each is imported only once all
that can be refused without it has been checked.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from vectbin.driver.request import Invocation
from vectbin.errors import InputError
from vectbin.options import DEFAULT_TARGETS, Channels, Options, Strategy, ordered_targets
from vectbin.report.delivery import Delivery
from vectbin.results.model import Report
from vectbin.support import output_files
from vectbin.support.arguments import Progress, StrPath, quiet
from vectbin.support.output_files import Parcel, write_all


def scan(
    file: StrPath,
    *,
    functions: Iterable[str] = (),
    secrets: Iterable[str] = (),
    owned: Iterable[str] = (),
    policy: StrPath | None = None,
    strategy: Strategy = "auto",
    batch: bool = True,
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

    Each keyword is the command line's option of that name, and `batch=False` is `--no-batch`. `progress` is called
    with a stage's name, the work done and its total.
    Raises InputError or InternalError, and then writes nothing.
    """
    channels = Channels.of(doit, doit_revision, silent_stores, comp_simp)
    options = Options(strategy, batch, ordered_targets(targets), channels)
    job = Invocation.load(file, functions, secrets, owned, policy, options, debug_file)
    delivery = Delivery({"input": file, "policy": policy, "debug file": debug_file})
    delivery.claim_reports(report)

    from vectbin.driver.pipeline import rescan_image, scan_image
    from vectbin.record.read import read_record
    from vectbin.report.listings import Listings

    if record := read_record(job.image):
        own, job = job.policy if job.has_policy else None, job.completed_by(record)
        result = job.signed(rescan_image(job.image, record, own, job.options, progress or quiet))
    else:
        result = job.signed(scan_image(job.image, job.policy, options, progress or quiet))
    write_all(delivery.reports(result, Listings(job.image.data)))
    return result


def harden(
    file: StrPath,
    output: StrPath | None = None,
    *,
    functions: Iterable[str] = (),
    secrets: Iterable[str] = (),
    owned: Iterable[str] = (),
    policy: StrPath | None = None,
    strategy: Strategy = "auto",
    batch: bool = True,
    targets: Iterable[str] = DEFAULT_TARGETS,
    doit: bool = False,
    doit_revision: int | None = None,
    silent_stores: bool = False,
    comp_simp: bool = False,
    report: StrPath | Iterable[StrPath] | None = None,
    emit_asm: StrPath | None = None,
    debug_file: StrPath | None = None,
    progress: Progress | None = None,
) -> Report:
    """Write a hardened copy of an ELF file, even if some sites remain.

    `output` defaults to the input's path with `.hardened` in its name. The rest is as for `scan`.
    """
    channels = Channels.of(doit, doit_revision, silent_stores, comp_simp)
    options = Options(strategy, batch, ordered_targets(targets), channels)
    job = Invocation.load(file, functions, secrets, owned, policy, options, debug_file)
    if job.image.hardened:
        raise InputError(f"{os.fspath(file)} is already hardened; run harden on the original file")
    if output is None:
        output = output_files.default_output(Path(file))
    delivery = Delivery({"input": file, "policy": policy, "debug file": debug_file})
    output_path = delivery.claim("output", output)
    delivery.claim_reports(report)
    assembly_path = None if emit_asm is None else delivery.claim("assembly file", emit_asm)
    mode = output_files.output_mode(Path(file))

    from vectbin.driver.pipeline import harden_image
    from vectbin.report.assembly import to_assembly
    from vectbin.report.listings import Listings
    from vectbin.report.provenance import describe

    done = harden_image(job.image, job.policy, options, progress or quiet)
    result = replace(job.signed(done.report), output=os.fspath(output), output_file=describe(done.data))
    listings = Listings(job.image.data, done.data, done.record.variants if done.record else ())
    parcels = list(delivery.reports(result, listings))
    if assembly_path:
        text = to_assembly(job.image, result, done.outputs)
        parcels.append(Parcel(assembly_path, text.encode(), output_files.report_mode()))
    write_all([*parcels, Parcel(output_path, done.data, mode)])
    return result
