"""The pool of forks: its results, and how it ends."""

import multiprocessing
import os
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest

from vectbin.errors import InputError, InternalError
from vectbin.support import workers


@pytest.fixture(autouse=True)
def _three_jobs(monkeypatch):
    monkeypatch.setenv(workers.JOBS, "3")


def _is_gone(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


def test_results_come_in_order_from_other_processes():
    finished = []
    results = workers.run_all(lambda n: (n * "x" * 50_000, os.getpid()), range(7), finished.append)
    assert [len(text) for text, _ in results] == [n * 50_000 for n in range(7)]
    assert sorted(finished) == list(range(7))
    assert os.getpid() not in {pid for _, pid in results}
    assert all(_is_gone(pid) for _, pid in results)


def test_a_task_does_not_see_what_another_did():
    seen = []
    assert workers.run_all(lambda n: seen.append(n) or len(seen), range(5)) == [1] * 5


def test_nothing_is_forked_beside_another_thread():
    release = threading.Event()
    thread = threading.Thread(target=release.wait)
    thread.start()
    try:
        assert workers.run_all(lambda _: os.getpid(), range(3)) == [os.getpid()] * 3
    finally:
        release.set()
        thread.join()


def test_the_work_is_done_here_if_no_process_can_be_made(monkeypatch):
    def refuse():
        raise BlockingIOError

    monkeypatch.setattr(os, "fork", refuse)
    before = len(list(Path("/proc/self/fd").iterdir()))
    assert workers.run_all(lambda n: n + 1, range(3)) == [1, 2, 3]
    assert len(list(Path("/proc/self/fd").iterdir())) == before


def _bad_input():
    raise InputError("the cause")


@pytest.mark.parametrize(
    ("failure", "kind", "message"),
    [
        (_bad_input, InputError, "the cause"),
        (lambda: 1 // 0, InternalError, "ZeroDivisionError"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), InternalError, "Killed.*VECTBIN_JOBS=1"),
        (lambda: os._exit(5), InternalError, "status 5"),
        (lambda: os.kill(os.getppid(), signal.SIGINT) or time.sleep(60), KeyboardInterrupt, None),
    ],
)
def test_a_failure_ends_every_worker(tmp_path, failure, kind, message):
    def task(number):
        (tmp_path / str(os.getpid())).touch()
        while number or len(list(tmp_path.iterdir())) < 3:
            time.sleep(0.01)
        failure()

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(kind, match=message):
            workers.run_all(task, range(3))
    finally:
        signal.signal(signal.SIGINT, previous)
    assert [_is_gone(int(file.name)) for file in tmp_path.iterdir()] == [True] * 3


@pytest.mark.parametrize("value", ["-1", "two", "1.5"])
def test_a_bad_number_of_jobs_is_named(monkeypatch, value):
    monkeypatch.setenv(workers.JOBS, value)
    with pytest.raises(InputError, match=f"VECTBIN_JOBS.*{value}"):
        workers.jobs()


def test_batches_keep_neighbours_and_put_the_dearest_first():
    assert workers.batches([1, 2, 9, 3, 1, 4], lambda n: n, 4) == [[9], [3, 1], [4], [1, 2]]


def test_only_workers_side_by_side_have_workers_of_their_own():
    assert workers.run_all(lambda _: workers.jobs(), range(2)) == [0, 0]
    assert workers.side_by_side(lambda _: workers.jobs(), range(2), 2, "") == [3, 3]


def test_a_command_that_a_worker_starts_can_be_interrupted():
    statuses = workers.side_by_side(lambda _: subprocess.call(["sh", "-c", "kill -INT $$"]), range(1), 1, "")
    assert statuses == [-signal.SIGINT]


def test_a_worker_of_a_worker_gives_its_result():
    assert workers.side_by_side(lambda n: workers.run_all(lambda m: n + m, range(2)), (0, 5), 2, "") == [[0, 1], [5, 6]]


def _pids():
    return os.getpid(), workers.run_all(lambda _: os.getpid(), range(2))


def test_the_work_is_done_here_in_a_worker_of_the_hosts_pool():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        own, others = pool.apply(_pids)
    pool.join()
    assert others == [own] * 2


def test_the_work_is_done_here_if_the_host_reaps_children():
    previous = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        assert _pids()[1] == [os.getpid()] * 2
    finally:
        signal.signal(signal.SIGCHLD, previous)
