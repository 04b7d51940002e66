"""Whatever the host makes of a secret, the function that gets the result is hardened or remains."""

from pathlib import Path

import pytest

import vectbin
from tests.support.build import program, shared_library

_FOLLOWED = ["spun", "pooled", "masked", "summed", "busy", "piped", "filed", "spawned", "backup"]
_TOO_MANY_CALLS = 20


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    folder, here = tmp_path_factory.mktemp("hosts"), Path(__file__).parent
    library = shared_library(folder / "libhosted.so", (here / "hosted.c").read_text())
    flags = ["-O2", "-rdynamic", "-pthread", "-DROUNDS=1000000", f"-DCALLS={_TOO_MANY_CALLS}"]
    host = program(folder / "hosts", (here / "hosts.c").read_text(), libraries=[library], flags=flags)

    def run(*ways, secret="set_key:arg1[:]", **options):
        command = ["env", "-C", str(folder), str(host), *ways]
        return vectbin.scan(library, secrets=[secret], commands=[command], targets=["sse2"], **options)

    return run


def hardened(report):
    return {site.function for site in report.sites if site.kind == "load" and site.method}


def unseen(report):
    return {site.function for site in report.sites if "lost sight" in (site.reason or "")}


def test_what_it_computes_is_followed_and_its_public_data_stays_public(scan):
    report = scan(*_FOLLOWED, "checked")
    assert (hardened(report), len(report.sites)) == ({*_FOLLOWED}, len(_FOLLOWED))


@pytest.mark.parametrize("way", ["branched", "shifted", "indexed"])
def test_what_it_only_decides(scan, way):
    assert hardened(scan(way)) == {way}


@pytest.mark.parametrize("way", ["generated", "stretched", "shared", "mapped"])
def test_a_call_after_the_run_has_lost_sight(scan, way, monkeypatch):
    """A function that only computes has its secrets inferred, and any other remains."""
    for limit in ("_WHOLE_STEPS", "_STALE_STEPS") if way == "stretched" else ():
        monkeypatch.setattr(f"vectbin.learning.tracing.{limit}", 1)
    report = scan(way, "masked=only_computes")
    assert way in unseen(report)
    assert "only_computes" in hardened(report) - unseen(report)
    assert "some secrets were inferred" in report.warnings[0]


def test_the_advice_for_such_a_call(scan):
    (site,) = scan("generated").sites
    assert site.remedy.endswith("add --function generated")
    report = scan("generated", functions=["generated"])
    assert (hardened(report), unseen(report)) == ({"generated"}, set())


def test_a_long_end_without_a_call_is_no_loss(scan, monkeypatch):
    for limit in ("_WHOLE_STEPS", "_STALE_STEPS"):
        monkeypatch.setattr(f"vectbin.learning.tracing.{limit}", 1)
    assert [site.function for site in scan("masked", "idle=none").sites] == ["masked"]


def test_more_calls_than_are_marked(scan, monkeypatch):
    monkeypatch.setattr("vectbin.learning.implicit.MOST_CALLS", _TOO_MANY_CALLS)
    assert unseen(scan("often", secret="set_bit:arg1[:]")) == {"often"}
