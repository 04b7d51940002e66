"""Stores to bytes that are writable but not owned keep what others write there meanwhile."""

from pathlib import Path

import pytest

import vectbin
from tests.support import build
from tests.support.macros import break_macro
from tests.support.objects import Case, build_driver, failures, in_c
from tests.support.run import run_native
from vectbin.emit.descriptor import limited

_UNALIGNED = """typedef uint32_t __attribute__((aligned(1))) u32;
typedef uint8_t __attribute__((vector_size(16), aligned(1))) v;"""
_APART = '__asm__ volatile("" ::: "memory");'
CASES = {
    name: Case(f"memset(a, p, 64); {_APART} {body}", declared=False)
    for name, body in {
        "bytes": "a[s & 63] = s >> 8;",
        "words": "((uint16_t *)a)[s & 31] += s >> 8;",
        "dwords": "for (int n = 0; n < 3; n++) ((uint32_t *)a)[s >> 4 * n & 15] ^= s;",
        "qwords": "((uint64_t *)a)[s & 7] = s; ((uint64_t *)a)[s >> 3 & 7] = ~s;",
        "column": "((uint32_t (*)[2])a)[s & 7][1] = s;",
        "unaligned": "*(u32 *)(a + 3 * (s & 15) + 1) = s;",
        "flags": 'char c; __asm__("addb %b2, %1; setc %0" : "=q"(c), "+m"(a[s & 63]) : "q"(s >> 8)); return c;',
        "compared": 'char c; __asm__("ucomisd %2, %2; movb $1, %1; setp %0" : "=q"(c), "+m"(a[s & 63]) : "x"(1.)); '
        "return c;",
        "under_a_branch": f"if (s >> 9 & 1) {{ {_APART} a[s & 63] = 7; }}",
        "decoy": f"if (s & 1) {{ {_APART} *(u32 *)(a + 1) += s; *(v *)(a + 16) ^= *(v *)b; a[63] = 1; }}",
        "stand_in": "memcpy(a + (s & 15), a + 32, s >> 8 & 15);",
    }.items()
}
VARIANTS = [("auto", "avx512"), ("packed", "avx512"), ("gather", "avx512"), ("auto", "avx2"), ("auto", "sse2")]


@pytest.fixture
def runner(request, target):
    return request.getfixturevalue("run_avx512") if target == "avx512" else run_native


@pytest.fixture(scope="module")
def comparer(tmp_path_factory):
    return build_driver(tmp_path_factory.mktemp("driver"), traces=3)


@pytest.mark.parametrize(("strategy", "target"), VARIANTS)
def test_results_and_traces(strategy, target, comparer, runner, tmp_path):
    cases = {name: case for name, case in CASES.items() if (name, target) != ("decoy", "sse2")}
    original = in_c(tmp_path, cases, "gcc -O2 -fno-builtin", _UNALIGNED)
    secrets = [f"f_{name}:arg2" for name in cases]
    report = vectbin.harden(original, tmp_path / "hardened.so", secrets=secrets, strategy=strategy, targets=[target])
    assert [site.reason for site in report.remaining if site.kind != "unanalysed"] == []
    assert {site.extent.evidence for site in report.sites if site.kind == "store"} == {"readable"}
    assert failures(comparer, original, cases, run=runner) == []


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    """The library of `busy.c`, and the program that interrupts it after every instruction."""
    folder, source = tmp_path_factory.mktemp("busy"), Path(__file__).with_name("busy.c").read_text()
    library = build.shared_library(folder / "libbusy.so", source, flags=["-O2", "-fno-builtin"])
    return library, build.program(folder / "busy", source, flags=["-O1", "-DCALLER", "-rdynamic"], libraries=[library])


_BUSY = ["cleared", "frame_in_global", "frame_passed", "frame_via_callee", "allocated", "decoy", "stand_in"]
_BUSY += ["by_member", "through_frame"]


def _disturb(busy, folder, runner, target="avx2", **options):
    library, program = busy
    output = folder / library.name
    report = vectbin.harden(library, output, secrets=[f"{name}:arg0" for name in _BUSY], **options)
    assert [site for site in report.remaining if site.kind != "call"] == []
    output.write_bytes(limited(output.read_bytes(), target))
    result = runner([program], env={"LD_LIBRARY_PATH": str(folder)}, files=[output])
    return dict(line.split(" ", 1) for line in result.stdout.splitlines())


@pytest.mark.parametrize(("strategy", "target"), VARIANTS[:4])
def test_a_handler_after_every_instruction_loses_nothing(strategy, target, busy, runner, tmp_path):
    assert _disturb(busy, tmp_path, runner, target, strategy=strategy) == dict.fromkeys(_BUSY, "lost 0, stored 1")


def test_a_store_that_is_not_atomic_is_caught(busy, tmp_path, monkeypatch):
    for step, at in ((".Lswapped\\@:\n", "byte ptr [\\at]"), ("jne \\busy\n", "qword ptr [\\table + \\index]")):
        old = "cl" if at.startswith("byte") else "rcx"
        break_macro(monkeypatch, step, f"{step} mov {old}, {at}; mov {at}, {old}\n")
    assert set(_disturb(busy, tmp_path, run_native).values()) == {"lost 1, stored 1"}


def test_the_instruction_level_channels_ask_for_ownership(tmp_path):
    original = in_c(tmp_path, {"bytes": CASES["bytes"]})
    (site,) = (x for x in vectbin.scan(original, secrets=["f_bytes:arg2"], doit=True).sites if x.kind == "store")
    assert site.method is None and site.remedy.endswith("--owned 'f_bytes:arg0[0:64]'")
