"""Try the files of a manifest side by side."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed
from pathlib import Path

from vectbin.errors import InternalError
from vectbin.regression.baseline import Snapshot
from vectbin.regression.manifest import Entry
from vectbin.regression.model import FileResult

Trial = tuple[Entry, Snapshot | None, Path, Path]


def run_all(
    trials: Sequence[Trial], jobs: int | None, progress: Callable[[str, int, int], None]
) -> list[tuple[FileResult, Snapshot | None]]:
    # Before the fork, so that the workers share the imports.
    from vectbin.regression.trial import run_trial

    workers = min(jobs or len(os.sched_getaffinity(0)), len(trials))
    if workers == 1:
        results: list[tuple[FileResult, Snapshot | None]] = []
        for trial in trials:
            progress("files", len(results), len(trials))
            results.append(run_trial(*trial))
        return results
    context, interrupt = multiprocessing.get_context("fork"), (signal.SIGINT, signal.SIG_DFL)
    pool = ProcessPoolExecutor(workers, context, signal.signal, interrupt)
    try:
        futures = [pool.submit(run_trial, *trial) for trial in trials]
        progress("files", 0, len(trials))
        for done, _ in enumerate(as_completed(futures), 1):
            progress("files", done, len(trials))
        return [future.result() for future in futures]
    except BrokenExecutor:
        raise InternalError("a worker was killed, perhaps for lack of memory; try fewer --jobs") from None
    finally:
        pool.shutdown(cancel_futures=True)
