"""Dummy-slot copies and batches under signals, on small stacks, at early exits, and before an observer."""

from pathlib import Path

import pytest

import vectbin
from tests.support import build
from tests.support.macros import break_macro
from tests.support.policies import owning
from tests.support.run import run_native
from tools.corpus.model import CORPUS
from vectbin.codegen.constants import data
from vectbin.emit import stack_scopes, writer
from vectbin.errors import InternalError
from vectbin.passes.memory.avx512 import copy_scopes, padded_copy

SECRETS = {
    "spread": ["spread:arg0[:]"],
    "swaps": ["swaps:arg0[:]", "swaps:arg1[0:256]"],
    "batch": ["batch:arg0[:]", "batch:arg1[0:1024]"],
    "page": ["page:arg0[:]", "page:arg1[0:4096]"],
    "pages": ["pages:arg0[:]", "pages:arg1[0:65536]"],
    "each": ["each:arg0[:]", "each:arg1[0:1024]"],
}
TRACED = [*SECRETS["spread"], *SECRETS["swaps"], *SECRETS["batch"]]
STEPPED = "stepped, 0 wrong, result kept"
EACH_FORM = pytest.mark.parametrize("form", ["auto", "packed", "gather", "avx2"])
EACH_TARGET = pytest.mark.parametrize("form", ["packed", "avx2"])


@pytest.fixture(scope="module")
def driver(original):
    tracer, source = CORPUS / "tracer", Path(__file__).with_name("copies.c").read_text()
    flags = [
        "-O1",
        "-pthread",
        "-Wl,--no-as-needed",
        "-l:libgcc_s.so.1",
        f"-I{tracer}",
        *map(str, sorted(tracer.glob("*.c"))),
        "-lZydis",
    ]
    return build.program(original.with_name("copies"), source, flags=flags, libraries=[original])


@pytest.fixture
def experiment(request, original, driver, tmp_path):
    def run(way, secrets, form="packed", batch=True):
        strategy, target = ("auto", "avx2") if form == "avx2" else (form, "avx512")
        runner = request.getfixturevalue("run_avx512") if target == "avx512" else run_native
        hardened = tmp_path / original.name
        report = vectbin.harden(original, hardened, **owning(secrets), strategy=strategy, batch=batch, targets=[target])
        assert not [site for site in report.remaining if site.kind in ("load", "store", "branch")]
        result = runner([driver, way], env={"LD_LIBRARY_PATH": str(tmp_path)}, files=[hardened])
        return result.stdout.strip() if result.returncode == 0 else f"status {result.returncode}"

    return run


@EACH_FORM
def test_a_signal_handler_may_reenter_after_any_instruction(form, experiment):
    assert experiment("reenter", SECRETS["spread"], form) == STEPPED


@EACH_TARGET
def test_every_instruction_unwinds(form, experiment):
    assert experiment("unwind", SECRETS["spread"], form) == STEPPED


def test_a_wrong_unwind_table_is_caught(experiment, monkeypatch):
    monkeypatch.setattr(writer, "within", lambda _, pieces: list(pieces))
    assert experiment("unwind", SECRETS["spread"]) != STEPPED


@EACH_TARGET
def test_the_smallest_thread_stack_is_enough(form, experiment):
    assert experiment("small stack", [*SECRETS["page"], *SECRETS["pages"]], form) == "2 4"


def test_a_copy_without_a_limit_is_caught(experiment, monkeypatch):
    monkeypatch.setattr(copy_scopes, "MAX_OBJECT", 1 << 20)
    monkeypatch.setattr(copy_scopes, "MAX_STACK", 1 << 20)
    assert experiment("small stack", SECRETS["pages"]) == "status -11"


def test_a_guard_page_is_not_skipped(experiment):
    assert experiment("overflow", SECRETS["page"]) == "fault in page 1, beyond it untouched"


def test_a_skipped_guard_page_is_caught(experiment, monkeypatch):
    monkeypatch.setattr(stack_scopes, "_PROBE_STEP", 1 << 20)
    assert experiment("overflow", SECRETS["page"]) == "fault in page 1, beyond it changed"


def test_the_copy_is_wiped(experiment):
    assert experiment("residue", SECRETS["page"]) == "0 words left"


def test_a_copy_left_behind_is_caught(experiment, monkeypatch):
    put_line = padded_copy.PaddedCopy._put_line

    def without_wipes(self, code, number, vector):
        if vector != code.vector("zero"):
            put_line(self, code, number, vector)

    monkeypatch.setattr(padded_copy.PaddedCopy, "_put_line", without_wipes)
    assert int(experiment("residue", SECRETS["page"]).split()[0]) > 900


@EACH_FORM
def test_a_trap_leaves_the_earlier_stores_and_no_other(form, experiment):
    assert experiment("trap", ["batch:arg0[:]", "batch:arg1[0:796]"], form) == "1 2 0 0"


@EACH_TARGET
def test_a_callee_that_never_returns_leaves_the_earlier_stores(form, experiment):
    assert experiment("longjmp", SECRETS["each"], form) == "1 1 0 0"


@EACH_TARGET
def test_a_loop_that_does_not_run_touches_nothing(form, experiment):
    assert experiment("no trips", SECRETS["page"], form) == "returned"


def test_the_original_leaks(driver):
    assert run_native([driver, "trace"]).stdout.startswith("leak")


@pytest.mark.parametrize("batch", [True, False], ids=["batched", "unbatched"])
@EACH_FORM
def test_the_trace_is_the_same_for_every_secret(form, batch, experiment):
    assert experiment("trace", TRACED, form, batch).startswith("clean")


def test_a_store_without_its_dummy_lane_is_caught(experiment, monkeypatch):
    monkeypatch.setattr(padded_copy.PaddedCopy, "pattern", lambda self, payload, _: data(bytes([payload]) * 64))
    assert experiment("trace", TRACED).startswith("leak first=empty")


def test_a_scatter_that_skips_lines_is_caught(experiment, monkeypatch):
    break_macro(monkeypatch, "vpminud zmm\\index, zmm\\index, zmm\\last", "vmovdqa32 zmm\\index, zmm\\last")
    assert experiment("trace", TRACED, "gather").startswith("leak first=lines")


@pytest.mark.parametrize(
    ("strategy", "right", "wrong", "found"),
    [
        ("gather", "{k\\full}, zmm\\values", "{k\\full}, zmm\\values; mov al, [\\table + rax]", "secret load"),
        ("gather", "kmovw k\\full, word ptr [\\ones]", "vptestmd k\\full, zmm\\index, zmm\\index", "secret mask"),
        (
            "packed",
            "vmovdqu\\bits zmmword ptr [\\address] {k\\kl}, zmm",
            "vmovdqu32 [\\address] {k\\kl}, xmm",
            "secret mask",
        ),
    ],
    ids=["plain load beside a scatter", "secret mask of a gather", "part of a line"],
)
def test_the_second_scan_accepts_only_the_declared_forms(
    strategy, right, wrong, found, original, tmp_path, monkeypatch
):
    break_macro(monkeypatch, right, wrong.replace("mov al,", "vmovq rax, xmm\\index; mov al,"))
    with pytest.raises(InternalError, match=found):
        vectbin.harden(original, tmp_path / "out.so", **owning(SECRETS["spread"]), strategy=strategy)


def test_the_report_lists_what_a_copy_assumes(original, tmp_path):
    secrets = [*SECRETS["page"], *SECRETS["pages"]]
    report = vectbin.harden(original, tmp_path / "out.so", **owning(secrets), strategy="packed")
    layouts = {site.function: site.layout for site in report.sites}  # the other exports may be handed the same bins
    assert (layouts["page"], layouts["pages"]) == ("dummy slots", "in place")
    assert [guess.function for guess in report.assumptions if "dummy-slot" in guess.rule] == ["page", "page"]


@pytest.mark.parametrize(("strategy", "layout"), [("auto", "in place"), ("packed", "dummy slots")])
def test_the_default_stores_under_no_secret_mask(strategy, layout, tmp_path):
    source = "void f(unsigned char *secret, int *to) { for (int n = 0; n < 64; n++) to[secret[n]] = n; }"
    path = build.shared_library(tmp_path / "libf.so", source)
    named = {"secrets": ["f:arg0[:]"], "owned": ["f:arg1[0:1024]"]}
    report = vectbin.harden(path, tmp_path / "out.so", **named, strategy=strategy)
    assert [(site.status, site.layout) for site in report.sites] == [("hardened", layout)]
