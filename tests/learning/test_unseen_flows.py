"""A secret is followed from one entry point to the next, though no instruction that is followed copies it there."""

import sys
from pathlib import Path

import pytest

import vectbin
from tests.support.build import program, shared_library

_DECIDED = """long_arm deep untaken untaken_element untaken_byte elsewhere filled compared returned allocated global
    chained late handed"""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, here = tmp_path_factory.mktemp("unseen"), Path(__file__).parent
    driver = program(folder / "driver", (here / "unseen_driver.c").read_text(), flags=["-O2", "-std=gnu17"])
    return shared_library(folder / "libunseen.so", (here / "unseen.c").read_text()), driver


def sites(files, way, *writers, command=None):
    command, secrets = command or [str(files[1]), way, *writers], [f"{writer}:arg1[:]" for writer in writers]
    return vectbin.scan(files[0], secrets=secrets, commands=[command], targets=["sse2"]).sites


def hardened_readers(found):
    return {site.function for site in found if site.kind == "load" and site.method}


@pytest.fixture(scope="module")
def decided(files):
    return sites(files, "plain", *_DECIDED.split(), "thread_local", "modes", "spared")


@pytest.mark.parametrize("writer", _DECIDED.split())
def test_what_a_secret_only_decides(decided, writer):
    """It has no other site, since the count beside the secret stays public."""
    assert [(x.kind, bool(x.method)) for x in decided if x.function == f"{writer}_read"] == [("load", True)]


@pytest.mark.parametrize("reader", ["modes_read", "spared_read"])
def test_an_element_that_its_reader_only_compares(decided, reader):
    """The key changes no element of the second."""
    assert [x.kind for x in decided if x.function == reader] == ["branch"]


def test_what_a_run_cannot_find_remains(decided):
    assert [site.function for site in decided if "cannot find" in (site.reason or "")] == ["thread_local"]


def test_what_there_is_no_time_to_follow_remains(files, monkeypatch):
    monkeypatch.setattr("vectbin.learning.runs.Runs.have_time", lambda _: False)
    assert any("no time" in (site.reason or "") for site in sites(files, "plain", "untaken"))


@pytest.mark.parametrize("way", ["memcpy", "signal"])
def test_a_state_that_the_host_passes_on(files, way):
    assert hardened_readers(sites(files, way, "copy")) == {"copy_read"}


def test_a_result_that_the_host_passes_back(files):
    assert hardened_readers(sites(files, "pair", "make_pair")) == {"pair_read"}


def test_other_code_may_come_where_a_library_was(files, monkeypatch):
    source = Path(__file__).with_name("unseen.c").read_text()
    source = source.replace("void copy(", "int copy(").replace("memcpy(s->flags, key, s->count * 4);", "return 77;")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(shared_library(files[0].with_name("libreloaded.so"), source).parent))
    assert not sites(files, "reload", "copy")  # the command fails if the old code runs


def test_a_copy_by_an_interpreter_that_runs_natively(files, monkeypatch):
    monkeypatch.setattr("vectbin.learning.tracing._MOST_HOST_BLOCKS", 0)
    script = """from ctypes import *
lib, state = CDLL("libunseen.so"), create_string_buffer(b"\\3", 56)
lib.copy(state, b"1bcdefgh+Kq7"), lib.copy_read(create_string_buffer(state.raw))"""
    assert hardened_readers(sites(files, None, "copy", command=[sys.executable, "-S", "-c", script])) == {"copy_read"}
