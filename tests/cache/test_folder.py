"""The cache's folder is private, bounded, and safe against damage and other runs."""

import os
import shutil
import stat

import pytest

from vectbin.cache import folder as folders
from vectbin.cache import results
from vectbin.cache.results import NO_CACHE, users_cache
from vectbin.support import workers


def kept(*premises):
    with users_cache(True) as cache:
        return cache.under(*premises).get()


def keep(result, *premises):
    with users_cache(True) as cache:
        cache.under(*premises).put(result)


def test_the_tests_leave_the_users_cache_alone():
    with users_cache(True) as cache:
        assert not cache


def test_only_its_owner_has_a_right_to_it(folder):
    keep("result", 1)
    assert (kept(1), kept(2)) == ("result", None)
    assert [stat.S_IMODE(x.stat().st_mode) for x in (folder, *folder.iterdir())] == [0o700, 0o600]
    folder.chmod(0o770)
    keep("other", 2)
    assert (kept(1), len(list(folder.iterdir()))) == (None, 1)


def test_another_users_folder_is_not_used(folder, monkeypatch):
    keep("result", 1)
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    assert kept(1) is None


def test_a_run_goes_on_without_a_folder(folder, caplog):
    caplog.set_level("INFO")
    folder.parents[1].write_text("a file")
    keep("result", 1)
    assert kept(1) is None
    assert "the cache is off" in caplog.text


def test_it_can_be_turned_off(folder, monkeypatch):
    with users_cache(False) as cache:
        cache.put("result")
    monkeypatch.setenv(NO_CACHE, "1")
    keep("result", 1)
    assert not folder.parent.exists()


def test_a_damaged_entry_is_a_miss(folder):
    keep("other", 2)
    (other,) = folder.iterdir()
    keep("result", 1)
    (entry,) = set(folder.iterdir()) - {other}
    data = entry.read_bytes()
    flipped = (data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :] for at in range(len(data)))
    for damaged in (b"", data[:-1], data + b"\0", other.read_bytes(), *flipped):
        entry.write_bytes(damaged)
        assert kept(1) is None
    keep("result", 1)
    assert kept(1) == "result"
    entry.unlink()
    entry.mkdir()
    keep("result", 1)
    assert (kept(1), len(list(folder.iterdir()))) == (None, 2)


def test_the_entries_that_were_used_last_are_kept(folder, monkeypatch):
    monkeypatch.setattr(folders, "MOST_BYTES", 3 * 4096)
    for number in range(3):
        keep("result", number)
        for entry in folder.iterdir():
            os.utime(entry, (0, entry.stat().st_mtime - 10))
    (folder / "notes").write_bytes(bytes(1 << 16))
    assert kept(0)
    keep("result", 3)
    assert [bool(kept(number)) for number in range(4)] == [True, False, True, True]
    assert (folder / "notes").exists()


def test_two_runs_at_once_see_only_whole_entries(folder):
    def run(number):
        with users_cache(True) as cache:
            return {(cache.put(versions[number]), cache.get())[1] for _ in range(50)}

    versions = [os.urandom(20_000), os.urandom(30_000)]
    assert set().union(*workers.side_by_side(run, [0, 1], 2, "")) <= set(versions)
    assert len(list(folder.iterdir())) == 1


@pytest.mark.parametrize("edited", ["stubs/startup.s", "vectbin/passes/manager.py", "site/z3_solver-9.dist-info"])
def test_a_change_of_vectbin_or_of_a_package_is_a_miss(folder, tmp_path, monkeypatch, edited):
    for name in ("stubs", "vectbin/passes", "site"):
        (tmp_path / name).mkdir(parents=True)
    shutil.copy(results.STUBS / "startup.s", tmp_path / "stubs")
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setattr(results, "PACKAGE", tmp_path / "vectbin")
    monkeypatch.setattr(results, "STUBS", tmp_path / "stubs")
    monkeypatch.setattr(results, "_installation", results._installation.__wrapped__)
    keep("result", 1)
    assert kept(1)
    (tmp_path / edited).write_text("# edited")
    assert kept(1) is None
