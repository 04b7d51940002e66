"""A decoy does only what is known to be harmless, whatever is said to be secret. Else its branch remains."""

from pathlib import Path

import pytest

import vectbin
from tests.support import build
from tests.support.macros import break_macro
from tests.support.objects import Case, build_driver, failures, harden, in_assembly, in_c, remaining
from tests.support.run import run_native
from vectbin.emit.descriptor import limited
from vectbin.passes.linearize import wipe

SOURCE = Path(__file__).with_name("harmless.c").read_text()
PRINTED = {
    "float_trap": "1b80 1f80 1fa8",
    "unaligned": "0",
    "null_until_checked": "rejected",
    "mapped_later": "0",
    "unmapped_since": "0",
    "spilled_by_callee": "clean",
    "spilled_in_frame": "clean",
    "deep": "5",
    "read_only": "115",
    "overlapping": "321",
    "freed": "0",
    "in_red_zone": "109",
}
REMAINING = {"deep": "more stack", "read_only": "are writable"}


@pytest.fixture(scope="module", params=["gcc", "clang"])
def built(request, tmp_path_factory):
    folder, flags = tmp_path_factory.mktemp("harmless"), ["-O2", "-Wl,-z,now"]
    library = build.shared_library(folder / "libharmless.so", SOURCE, compiler=request.param, flags=flags)
    flags = ["-O1", "-DCALLER", "-rdynamic", "-pthread", "-Wl,--no-as-needed", str(library)]
    return library, build.program(folder / "caller", SOURCE, flags=flags, libraries=[library])


def _harden(library, names, folder):
    """The extents are far too long, which must not matter."""
    secrets = [f"{name}:{place}" for name in names for place in ("arg0", "arg1[0:4096]")]
    return vectbin.harden(library, folder / library.name, secrets=secrets)


def _printed(program, names, folder, run=run_native):
    env, files = {"LD_LIBRARY_PATH": str(folder)}, list(folder.glob("*.so"))
    return {name: run([program, name], env=env, files=files).stdout.strip() for name in names}


@pytest.fixture(scope="module")
def hardened(built, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hardened")
    return folder, _harden(built[0], PRINTED, folder)


def test_the_original_prints_what_is_expected(built):
    assert _printed(built[1], PRINTED, built[0].parent) == PRINTED


@pytest.mark.parametrize("target", ["avx512", "avx2"])
def test_the_output_prints_the_same(target, built, hardened, tmp_path, request):
    name, run = built[0].name, request.getfixturevalue("run_avx512") if target == "avx512" else run_native
    (tmp_path / name).write_bytes(limited((hardened[0] / name).read_bytes(), target))
    assert _printed(built[1], PRINTED, tmp_path, run) == PRINTED


def test_only_what_cannot_be_harmless_remains(hardened):
    report = hardened[1]
    left = {site.function: site.reason for site in report.remaining if site.kind != "call"}
    assert left.keys() == REMAINING.keys() and all(REMAINING[name] in left[name] for name in left)
    assert {site.function for site in report.hardened} == PRINTED.keys() - REMAINING.keys()


def test_a_decoy_that_raises_flags_is_caught(built, tmp_path, monkeypatch):
    break_macro(monkeypatch, "load_float_state pand,", "load_float_state movaps,")
    _harden(built[0], ["float_trap"], tmp_path)
    assert _printed(built[1], ["float_trap"], tmp_path) != {"float_trap": PRINTED["float_trap"]}


def test_a_spill_that_is_not_wiped_is_caught(built, tmp_path, monkeypatch):
    monkeypatch.setattr(wipe, "_clear", lambda *_: None)
    _harden(built[0], ["spilled_by_callee"], tmp_path)
    assert _printed(built[1], ["spilled_by_callee"], tmp_path) == {"spilled_by_callee": "key left"}


@pytest.mark.parametrize(
    ("before", "arm", "target", "status", "checked"),
    [
        ("", "aesenc xmm0, xmm1", "avx512", 1, False),
        ("aesenc xmm2, xmm1", "aesenc xmm0, xmm1", "sse2", 0, False),
        ("", "pshufb xmm0, xmm1", "sse2", 1, False),
        ("", "pshufb xmm0, xmm1", "avx2", 0, True),
        ("ptest xmm2, xmm2", "pshufb xmm0, xmm1", "avx2", 0, False),
        ("", "tzcnt eax, edi", "sse2", 0, False),
    ],
)
def test_a_decoy_needs_a_cpu_that_is_known_to_have_its_instructions(before, arm, target, status, checked, tmp_path):
    source = build.asm_function("f", f"{before}; test edi, edi; jz 1f; {arm}; 1: ret")
    library = build.shared_library(tmp_path / "libf.so", source, language="asm")
    report = vectbin.harden(library, secrets=["f:arg0"], targets=[target])
    assert (report.exit_status, report.needs_avx2) == (status, checked)
    assert all("the CPU may lack" in site.reason for site in report.remaining)


@pytest.mark.parametrize(("callee", "status"), [("watch", 1), ("keep", 0)])
def test_a_decoy_never_writes_to_a_local_whose_address_has_escaped(callee, status, tmp_path):
    source = f"""void watch(volatile int *); __attribute__((noipa)) static void keep(volatile int *p) {{ *p = 2; }}
        int f(int secret) {{ volatile int state; {callee}(&state); if (secret) state = 1; return state; }}"""
    report = vectbin.harden(build.shared_library(tmp_path / "libf.so", source), secrets=["f:arg0"])
    assert [site.status for site in report.sites if site.kind == "branch"] == [("hardened", "remaining")[status]]


def test_a_decoy_reads_the_stack_where_the_real_path_does(tmp_path):
    arm = "test dl, 1; jz 1f; movzx eax, byte ptr [{}]; ret; 1: xor eax, eax; ret"
    minus_one = "lea r8, [rcx-1]; sub r8, rcx; bswap r8"
    cases = {
        "by_value": Case("and ecx, 7; " + arm.format("rsp+rcx+8")),
        "backwards": Case(f"mov [rsp-24], rcx; {minus_one}; " + arm.format("rsp+r8-16")),
    }
    original = in_assembly(tmp_path, cases)
    report = vectbin.harden(original, tmp_path / "hardened.so", secrets=[f"f_{name}:arg2" for name in cases])
    assert report.exit_status == 0
    assert failures(build_driver(tmp_path), original, cases) == []


@pytest.mark.parametrize(
    ("variable", "status"),
    [
        ("counts[4]", "hardened"),
        ("counts[4] __attribute__((aligned(4096)))", "remaining"),
        ("counts[4096]", "remaining"),
    ],
)
def test_a_variable_that_only_a_secret_path_writes_must_share_its_page(variable, status, tmp_path):
    """Or else a caller that was handed its address could protect it."""
    source = f"""static volatile int {variable}; volatile int *all(void) {{ return counts; }}
    void f(int s) {{ if (s & 1) counts[sizeof counts / 8] += s; }}"""
    original = build.shared_library(tmp_path / "libf.so", source, flags=["-O2"])
    report = vectbin.harden(original, tmp_path / "hardened.so", secrets=["f:arg0"], targets=["avx2"])
    assert [site.status for site in report.sites] == [status]


def test_an_index_of_unknown_range_misses_the_slots_of_unoptimised_code(tmp_path):
    body = """uint32_t local[8] = {p}; memset(local, p, 32);
    if (s & 1) for (uint32_t i = 0; i < 2 && (p & 7) < 6; i++) ((uint32_t *)a)[i] ^= s;
    return local[1];"""
    cases = {"slots": Case(body)}
    original = in_c(tmp_path, cases, "clang -O0")
    assert remaining(harden(original, cases, targets=["avx2"])) == []
    assert failures(build_driver(tmp_path, traces=3), original, cases) == []


def test_an_offset_of_unknown_sign_may_lead_from_another_object_to_the_frame(tmp_path):
    """As it does where a mask selects one of two pointers."""
    body = """static const uint32_t table[256] = {1, 2, 3, 4, [100] = 5, [255] = 6};
    volatile uint32_t local[2] = {0, 3}; {};
    uintptr_t start = (uintptr_t)other, distance = ((uintptr_t)local - start) & -(p >> 3 & 1);
    ((volatile uint32_t *)(start + distance))[1] = 255;
    return table[s & local[1] & 255];"""
    others = {"static": "static uint32_t other[2]", "variable": "uint32_t other[2 + p % 4]"}
    cases = {name: Case(body.replace("{}", other)) for name, other in others.items()}
    original = in_c(tmp_path, cases)
    assert remaining(harden(original, cases, targets=["avx2"])) == []
    assert failures(build_driver(tmp_path, traces=2), original, cases) == []
