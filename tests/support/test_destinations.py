"""All of a run's files are written, or none."""

import errno
import itertools
import os
import signal
import subprocess
import sys

import pytest

from vectbin.errors import InputError
from vectbin.support import output_files
from vectbin.support.output_files import Parcel, write_all

OLD = {"first": b"old first", "last": b"old last"}
NEW = dict.fromkeys(("first", "added", "last"), b"new")


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize("system", ["usual", "no unnamed files", "no links"])
@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space"), KeyboardInterrupt()], ids=repr)
def test_a_failure_of_any_one_call(system, error, tmp_path, monkeypatch):
    def failing(call):
        def made(*arguments, **options):
            if next(calls) == fatal:
                raise error
            return call(*arguments, **options)

        return made

    def no_link(source, *_, **__):
        os.stat(source)  # noqa: PTH116
        raise PermissionError(errno.EPERM, "Not permitted")

    if system == "no unnamed files":
        monkeypatch.setattr(output_files, "_open_unnamed", lambda _: None)
    if system == "no links":
        monkeypatch.setattr(os, "link", no_link)
    for name in ("fsync", "link", "rename", "replace"):
        monkeypatch.setattr(os, name, failing(getattr(os, name)))
    failures = 0
    for fatal in range(20):
        calls, folder = itertools.count(), tmp_path / str(fatal)
        folder.mkdir()
        for name, data in OLD.items():
            (folder / name).write_bytes(data)
        try:
            write_all(Parcel(folder / name, data, 0o644) for name, data in NEW.items())
        except (InputError, KeyboardInterrupt):
            failures += 1
            assert contents(folder) == OLD
        else:
            assert contents(folder) == NEW
    assert 6 <= failures < 20


def test_a_signal_between_two_files_waits(tmp_path):
    script = """
import os, pathlib, signal
from vectbin.support.output_files import Parcel, write_all
replace = os.replace
os.replace = lambda *paths: (replace(*paths), signal.raise_signal(signal.SIGTERM))
write_all(Parcel(pathlib.Path(name), b"new", 0o644) for name in ("first", "added", "last"))
"""
    for name, data in OLD.items():
        (tmp_path / name).write_bytes(data)
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == -signal.SIGTERM
    assert contents(tmp_path) == NEW
