"""A store into a caller's array needs no declaration, and its sweep enters no page that may not be writable."""

from pathlib import Path

import pytest

import vectbin
from tests.support import build
from tests.support.macros import break_macro
from tests.support.objects import Case, build_driver, failures, in_c, remaining
from tests.support.run import run_native
from tools.corpus.model import CORPUS
from vectbin.errors import InternalError
from vectbin.results import assumptions

_TYPES = "".join(f"typedef uint{n}_t __attribute__((aligned(1))) u{n};" for n in (16, 32, 64))
_APART = '__asm__ volatile("" ::: "memory");'
_UPDATE = '__asm__ volatile("{} %1, %0; xor %%eax, %%eax" : "+m"({}) : "r"(({})(s >> 8)) : "eax");'
CASES = {
    name: Case(body, a=192, declared=False)
    for name, body in {
        "raced_bytes": "a[s & 15] = s >> 8;",
        "words": "((u16 *)a)[s & 15] = s >> 8;",
        "qwords": "((u64 *)a)[s & 15] = s;",
        "raced_sum": _UPDATE.format("sub", "((u32 *)a)[s & 15]", "u32"),
        "raced_byte_sum": _UPDATE.format("add", "a[s & 15]", "uint8_t"),
        "masking": _UPDATE.format("and", "((u64 *)a)[s & 15]", "u64"),
        "product": "((u32 *)a)[s & 15] *= s;",
        "column": "((u32 (*)[3])a)[s & 15][1] = s;",
        "overlapping": "*(u32 *)(a + 3 * (s & 15)) = s;",
        "decoy": f"if (s >> 9 & 1) {{ {_APART} a[20 + (s & 15)] = 7; }} {_APART} a[s >> 5 & 7] = 1;",
        "decoy_field": f"if (s >> 9 & 1) {{ {_APART} *(u32 *)(a + 20) += s; }} {_APART} a[2] = 1;",
        "decoy_element": f"a[p & 7] = 1; {_APART} if (s >> 9 & 1) {{ {_APART} a[9 + (p & 15)] = s; }}",
    }.items()
}


def _harden(folder, cases, target="avx2"):
    original = in_c(folder, cases, prologue=_TYPES)
    secrets = [f"f_{name}:arg2" for name in cases]
    return original, vectbin.harden(original, folder / "hardened.so", secrets=secrets, targets=[target])


@pytest.fixture(scope="module")
def compare(tmp_path_factory):
    source = Path(__file__).with_name("pages.c").read_text()
    flags = ["-O1", "-pthread", "-Wl,-z,now", f"-I{CORPUS / 'tracer'}"]
    program = build.program(tmp_path_factory.mktemp("pages") / "pages", source, flags=flags)

    def wrong(original, names, run=run_native):
        libraries = [original, original.with_name("hardened.so")]
        result = run([program, *libraries, *names], files=libraries)
        assert (result.returncode, result.stderr, result.stdout.count("\n")) == (0, "", len(names))
        return [line for line in result.stdout.splitlines() if not line.endswith(" ok")]

    return wrong


@pytest.mark.parametrize("target", ["avx512", "avx2", "sse2"])
def test_results_and_traces(target, compare, request, tmp_path):
    run = request.getfixturevalue("run_avx512") if target == "avx512" else run_native
    cases = {name: case for name, case in CASES.items() if (name, target) != ("product", "sse2")}
    original, report = _harden(tmp_path, cases, target)
    assert remaining(report) == []
    listed = {x.function for x in report.assumptions if x.rule in (assumptions.ONE_PAGE, assumptions.WITNESSED_PAGES)}
    assert listed == {f"f_{name}" for name in cases}
    assert compare(original, [f"f_{name}" for name in cases], run) == []
    assert failures(build_driver(tmp_path, traces=3), original, cases, run=run) == []


def test_a_short_array_at_the_end_of_a_page_shows_nothing(tmp_path):
    """Its index could reach the next page. The second decoy has the address of an earlier store."""
    bodies = {
        "decoy": f"a[0] = 1; {_APART} if (s >> 9 & 1) {{ {_APART} a[(uint8_t)((s & 15) + 16 * !p)] = 7; }}",
        "again": f"a += p % 16 + 9999 * !p; *a = 1; {_APART} if (s & 1) {{ {_APART} *a += s; }}",
    }
    cases = {name: Case(body, a=16, declared=False) for name, body in bodies.items()}
    original, report = _harden(tmp_path, cases)
    assert remaining(report) == []
    assert failures(build_driver(tmp_path, traces=5), original, cases) == []


def test_a_failed_range_guard_makes_the_original_store(compare, tmp_path):
    source = """
    __attribute__((noipa)) void set(unsigned *a, void *unused, unsigned long s, unsigned long at) { a[at] = s; }
    void caller(unsigned *a, unsigned long s) { set(a, 0, s, s & 3); }"""
    original = build.shared_library(tmp_path / "libf.so", source, flags=["-O2", "-Wl,-Bsymbolic"])
    report = vectbin.harden(original, tmp_path / "hardened.so", secrets=["caller:arg1"], targets=["avx2"])
    (site,) = report.sites
    assert site.status == "hardened" and "guard" in site.method and site.extent.size == 16
    assert compare(original, ["set"]) == []  # which passes 5


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("    cmp \\index, \\target\n", "    mov rax, \\target\n"),
        ("    mov ecx, 0\n    cmovnz rcx, \\real\n", "    mov rcx, \\real\n"),
    ],
    ids=["race", "retry"],
)
def test_the_second_scan_trusts_no_tag_alone(right, wrong, tmp_path, monkeypatch):
    break_macro(monkeypatch, right, wrong)
    with pytest.raises(InternalError, match="secret branch"):
        _harden(tmp_path, {"words": CASES["words"]})
