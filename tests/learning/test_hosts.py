"""Whatever the host makes of a secret, the function that gets the result is hardened or remains."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

import vectbin
from tests.support.build import program, shared_library

_FOLLOWED = ["spun", "pooled", "masked", "summed", "busy", "piped", "filed", "socketed", "spawned", "backup"]
_TOO_MANY_CALLS = 20


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("hosts")


@pytest.fixture(scope="module")
def scan(folder):
    here = Path(__file__).parent
    library = shared_library(folder / "libhosted.so", (here / "hosted.c").read_text())
    flags = ["-O2", "-rdynamic", "-pthread", "-DROUNDS=1000000", f"-DCALLS={_TOO_MANY_CALLS}"]
    host = program(folder / "hosts", (here / "hosts.c").read_text(), libraries=[library], flags=flags)

    def run(*ways, secret="set_key:arg1[:]", **options):
        command = ["env", "-C", str(folder), str(host), *ways]
        return vectbin.scan(library, secrets=[secret], commands=[command], targets=["sse2"], **options)

    return run


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("vectbin.learning.tracing._LEAST_STEPS", 1)
    monkeypatch.setattr("vectbin.learning.tracing._STALE_STEPS", 1)


def hardened(report):
    return {site.function for site in report.sites if site.kind == "load" and site.method}


def unseen(report):
    return {site.function for site in report.sites if "lost sight" in (site.reason or "")}


def test_what_it_computes_is_followed_and_its_public_data_stays_public(scan):
    report = scan(*_FOLLOWED, "printed")
    assert (hardened(report), len(report.sites)) == ({*_FOLLOWED}, len(_FOLLOWED))


@pytest.mark.parametrize("way", ["branched", "shifted", "indexed", "once", "counted"])
def test_what_it_only_decides(scan, way):
    assert hardened(scan(way)) == {way}


def test_a_number_that_it_parses_by_a_switch_and_passes_by_value(scan):
    assert hardened(scan("switched=none")) == {"by_value"}


@pytest.mark.usefixtures("impatient")
def test_a_long_run_is_followed_while_there_is_time(scan):
    report = scan("stretched")
    assert (hardened(report), unseen(report)) == ({"stretched"}, set())


@pytest.mark.parametrize("way", ["written", "watched", "preforked", "sought"])
def test_a_file_that_cannot_be_followed(scan, way):
    assert unseen(scan(way)) == {way}


@pytest.mark.parametrize("way", ["asked", "dropped"])
def test_an_answer_from_outside_the_command(scan, folder, way):
    """Through a pipe, and in a file."""
    os.mkfifo(folder / "request")
    script = "while key=$(od -An -tx1 <request); do echo $key >reply; done"
    with subprocess.Popen(["sh", "-c", script], cwd=folder, start_new_session=True) as server:
        try:
            assert unseen(scan(way)) == {way}
        finally:
            os.killpg(server.pid, signal.SIGKILL)
            (folder / "request").unlink()


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize("way", ["generated", "stretched", "shared", "mapped"])
def test_a_call_after_the_run_has_lost_sight(scan, way, monkeypatch):
    """A function that only computes has its secrets inferred, and any other remains."""
    if way == "stretched":
        monkeypatch.setattr("vectbin.learning.runs._WHOLE_SECONDS", 0)
    report = scan(way, "masked=only_computes")
    assert way in unseen(report)
    assert "only_computes" in hardened(report) - unseen(report)
    assert "some secrets were inferred" in report.warnings[0]


def test_the_advice_for_such_a_call(scan):
    (site,) = scan("generated").sites
    assert site.policy_lines[0] == 'functions = ["generated"]'
    report = scan("generated", functions=["generated"])
    assert (hardened(report), unseen(report)) == ({"generated"}, set())


@pytest.mark.usefixtures("impatient")
def test_a_long_end_without_a_call_is_no_loss(scan, monkeypatch):
    monkeypatch.setattr("vectbin.learning.runs._WHOLE_SECONDS", 0)
    assert [site.function for site in scan("masked", "idle=none").sites] == ["masked"]


def test_more_calls_than_are_marked(scan, monkeypatch):
    monkeypatch.setattr("vectbin.learning.implicit.MOST_CALLS", _TOO_MANY_CALLS)
    assert unseen(scan("often", secret="set_bit:arg1[:]")) == {"often"}
