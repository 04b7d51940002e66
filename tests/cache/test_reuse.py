"""A run with the cache gives what one without it does, and repeats only what an edit has touched."""

from dataclasses import fields

import pytest

import vectbin
from tests.support import build
from vectbin.analysis.bounds.contexts import Contexts
from vectbin.analysis.interproc.summarize import Summarizer
from vectbin.driver import planner, reuse, validate
from vectbin.driver.compile_function import FunctionCompiler
from vectbin.passes.attempts import RewriteContext
from vectbin.policy import limits
from vectbin.support import workers

_SOURCE = """
static const unsigned char table[256] = {7, 1, 9, 4};
int look_up(const unsigned char *key) { return table[key[0]] + table[key[1]]; }
__attribute__((noinline, noclone)) static int inner(const unsigned char *key) { return table[key[0] ^ 1]; }
int outer(const char *key, const unsigned char *other) { return other[1] + (*key & 1 ? inner(other) : 0); }
void store(const unsigned char *key, unsigned char *out) { if (*key & 1) out[3] = 1; }
"""
_SECRETS = 'secret = ["look_up:arg0[0:2]", "outer:arg0[0:1]", "store:arg0[0:1]"]\n'
_OWNED = 'owned = ["store:arg1[0:4]"]\n'


class Runs:
    def __init__(self, folder, monkeypatch):
        self.folder, self.work = folder, []
        self.library = build.shared_library(folder / "liba.so", _SOURCE)
        self._note(monkeypatch, FunctionCompiler, "compile", lambda x: x._shared.contexts.program.name(x._address))
        self._note(monkeypatch, validate, "scan_again", lambda _: "second scan")
        self._note(
            monkeypatch, Summarizer, "summarize", lambda x: x.limits.bottom_up and ("copy" if x.first else "summary")
        )
        monkeypatch.setenv(workers.JOBS, "0")

    def _note(self, monkeypatch, owner, name, describe):
        def noted(first, *others):
            self.work.append(describe(first))
            return work(first, *others)

        work = getattr(owner, name)
        monkeypatch.setattr(owner, name, noted)

    def harden(self, lines, **options):
        (policy := self.folder / "policy.toml").write_text(f"version = 1\n{lines}")
        self.work.clear()
        self.report = vectbin.harden(self.library, self.folder / "out", policy=policy, targets=["avx2"], **options)
        return (self.folder / "out").read_bytes(), self.report

    def repeated(self, lines, **options):
        """The work that a run with the cache does."""
        fresh = self.harden(lines, cache=False, **options)
        assert self.harden(lines, **options) == fresh
        return set(filter(None, self.work))


@pytest.fixture
def runs(folder, tmp_path, monkeypatch):
    return Runs(tmp_path, monkeypatch)


def test_an_edit_of_the_policy_repeats_what_it_touches(runs):
    first = runs.harden(_SECRETS)
    assert {"look_up", "outer", "store", "second scan"} <= set(runs.work)
    (left,) = runs.report.remaining
    assert runs.repeated(_SECRETS + _OWNED) == {"store", "second scan"}
    assert not runs.report.remaining
    assert runs.repeated(_SECRETS + _OWNED + 'public = ["look_up:arg0[1:2]"]') == {"look_up", "second scan"}
    assert runs.harden(f"# a comment\n{_SECRETS}")[0] == first[0]
    assert runs.report.remaining == (left,)
    assert runs.repeated(_SECRETS + f'waive = ["{left.address:#x}: known"]') == set()


def test_a_secret_that_reaches_only_a_callee_repeats_its_caller(runs, monkeypatch):
    wider = _SECRETS.replace('"outer', '"outer:arg1[0:1]", "outer')
    runs.harden(_SECRETS)
    with monkeypatch.context() as patch, pytest.raises((AssertionError, vectbin.InternalError)):
        patch.setattr(reuse._Answers, "__eq__", lambda *_: True)
        runs.repeated(wider)
    assert "outer" in runs.repeated(wider)


def test_another_file_or_option_repeats_all(runs):
    runs.harden(_SECRETS)
    assert "look_up" in runs.repeated(_SECRETS, batch=False)
    runs.library.write_bytes(runs.library.read_bytes().replace(bytes([7, 1, 9, 4]), bytes([7, 1, 9, 5])))
    assert "look_up" in runs.repeated(_SECRETS)


def test_a_large_file_keeps_its_summaries(runs, monkeypatch):
    monkeypatch.setattr(limits, "LARGE_CODE", 0)
    monkeypatch.setattr(planner, "_BATCH_STEPS", 1)
    first = runs.harden("whole_file = true")
    assert "summary" in runs.work
    assert runs.repeated('whole_file = true\npublic = ["look_up:arg0[1:2]"]') == {"look_up", "copy", "second scan"}
    assert runs.repeated('whole_file = true\npublic = ["store:arg0[0:1]"]') == {"second scan"}
    assert "summary" in runs.repeated('whole_file = true\ndeclassify = ["look_up:return"]')
    monkeypatch.setenv(workers.JOBS, "2")
    assert runs.harden("whole_file = true") == first


def test_a_time_limit_turns_it_off(runs, folder):
    vectbin.scan(runs.library, functions=["look_up"], time_limit=1000)
    assert not folder.exists()


def test_rewriting_is_handed_nothing_that_the_cache_does_not_know_of(runs, monkeypatch):
    """A new field must become a premise in `CachedCompiler`, or be left out by `Contexts.reading`."""
    seen, reading = set(), Contexts.reading
    monkeypatch.setattr(Contexts, "reading", lambda x, *tables: (seen.update(vars(x)), reading(x, *tables))[1])
    vectbin.scan(runs.library, functions=["look_up"])
    shared = {"analysis", "program", "limits", "_set_up", "_signature", "_public", "_summaries"}
    assert seen == shared | {"leaks", "_unexercised"}
    handed = ["contexts", "policy", "options", "found", "statistics", "clones", "fruitless"]
    assert [field.name for field in fields(RewriteContext)] == handed
