"""Networks in the eight registers that AVX2 borrows, with AES-NI and without it, against their originals."""

from dataclasses import replace

import pytest

import vectbin
from tests.passes.vectorize import programs, tables
from tests.passes.vectorize.programs import rounds
from tests.passes.vectorize.test_network_cases import CASES as SHARED
from tests.passes.vectorize.test_network_cases import census
from tests.stubs import harness
from tests.stubs.harness import Case
from tests.support import build
from tests.support.run import run_native
from vectbin.emit.descriptor import limited
from vectbin.support import cpu

pytestmark = pytest.mark.skipif(not cpu.supports("avx2"), reason="this CPU lacks AVX2")

_MOVING = "push rax; push r8; sub rsp, 24; mov [rsp], rdx; mov rbp, [rsp+24]; add rsp, 24; pop rax; pop rdi"
_UNTIDY = "; ".join(f"mov qword ptr [rsp-{at}], 0" for at in range(8, 48, 8))
_FIELDS = "mov ecx, edi; and ecx, {}; mov eax, [rsi+4*rcx]; mov ecx, edi; shr ecx, 8; and ecx, {}; add eax, [rsi+4*rcx]"
_SECRETLY = "test dil, 1; jz 9f"
OWN = [
    Case("longer_guest", "mov cl, [rsi+63]; " + _FIELDS.format(3, 15)),
    Case(
        "narrow_guest", "mov cl, [rsi+63]; " + _FIELDS.format(255, 15).replace("add eax,", "add al,"), offset=8192 - 23
    ),
    rounds("in_a_region", "[rip+fixed_forward]", start=_SECRETLY, end="9: nop"),
    rounds("in_place_in_a_region", "[rip+open_forward]", start=_SECRETLY, end="9: nop"),
    rounds("no_round", "[rip+fixed_forward]", columns=(0, 1, 2, 2)),
    rounds("callers", "[rsi+64]", start="mov cl, [rsi+4200]"),
    rounds("beside_sse", "[rsi+64]", middle="movd xmm1, r8d; paddd xmm2, xmm1"),
    rounds("pushes", "[rip+fixed_forward]", middle=_MOVING, end=_UNTIDY),
    Case("frame_pointer", f"mov r8d, [rsi]; mov rbp, rsp; xor edi, r8d; {_FIELDS.format(15, 15)}; xor ebp, ebp"),
    rounds("uses_xmm9", "[rip+fixed_forward]", start="movq xmm9, rdi", middle="paddd xmm9, xmm9"),
]
_MIXED = tables.families() | tables.algebraic()
CASES = {case.name: case for case in (*OWN, *SHARED.values(), *(programs.network(n, _MIXED) for n in range(6)))}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return harness.harden(tmp_path_factory.mktemp("avx2"), list(CASES.values()), tables.assembly(), targets=["avx2"])


def under_qemu(cpu_model):
    return lambda argv, **options: run_native(["qemu-x86_64", "-cpu", cpu_model, *argv], **options)


def test_they_compute_the_same(library, comparer):
    assert library.compare(comparer, run_native) == dict.fromkeys(CASES, "ok")


def test_so_do_the_sweeps_that_stand_in_for_aes_ni(library, comparer, tmp_path):
    sweeping = replace(library, path=tmp_path / "sweeping.so")
    sweeping.path.write_bytes(limited(library.path.read_bytes(), "avx2", aes=False))
    assert sweeping.compare(comparer, run_native) == dict.fromkeys(CASES, "ok")


def test_a_cpu_without_aes_ni_gets_a_sweep(library, comparer, tmp_path):
    few = replace(library, cases=[CASES[name] for name in ("forward", "backward", "no_round", "box")])
    assert set(few.compare(comparer, under_qemu("max,-aes")).values()) == {"ok"}
    # With `or al, 1` for `and al, cl`, the start-up routine finds it on any CPU.
    data, found = library.path.read_bytes(), bytes.fromhex("0f95c020c8")
    assert data.count(found) == 1
    (tmp_path / "rash.so").write_bytes(data.replace(found, bytes.fromhex("0f95c00c01")))
    verdicts = replace(few, path=tmp_path / "rash.so").compare(comparer, under_qemu("max,-aes"))
    assert set(verdicts.values()) == {"index 0: signal 4 in the hardened code"}


def test_a_cpu_without_gfni_gets_aes_ni(library, comparer, tmp_path):
    one = replace(library, cases=[CASES["box"]])
    assert one.compare(comparer, under_qemu("max,-gfni")) == {"box": "ok"}
    # With `setz` for `setnz`, the start-up routine finds it there.
    data, found = library.path.read_bytes(), bytes.fromhex("f6c5010f95c1")
    assert data.count(found) == 1
    (tmp_path / "rash.so").write_bytes(data.replace(found, bytes.fromhex("f6c5010f94c1")))
    verdicts = replace(one, path=tmp_path / "rash.so").compare(comparer, under_qemu("max,-gfni"))
    assert verdicts == {"box": "index 0: signal 4 in the hardened code"}


def test_they_compute_the_same_with_gfni(library, comparer, run_avx512):
    computed = [case for case in CASES.values() if any("GFNI" in str(x.method) for x in library.sites(case, "load"))]
    assert set(replace(library, cases=computed).compare(comparer, run_avx512).values()) == {"ok"}


@pytest.mark.parametrize(
    ("name", "strategy", "instructions"),
    [
        ("forward", "computed", {"vaesenc": 1, "vaesenclast": 0, "to_scalar": 4}),
        ("backward", "computed", {"vaesdec": 1}),
        ("no_round", "computed", {"vaesenc": 0, "vaesenclast": 1}),
        ("box", "computed", {"vaesenc": 0, "vaesenclast": 1, "vgf2p8affineqb": 1}),
        ("compared", "computed", {"vaesenc": 1}),
        ("callers", "select", {"vaesenc": 0, "vaesenclast": 0}),
        ("beside_sse", "select", {"vzeroupper": 2}),
        ("frame_pointer", "select", {}),
        ("pushes", "computed", {"vaesenc": 1, "push": 0, "pop": 0}),
        ("linear_table", "computed", {"vaesenclast": 0}),
    ],
)
def test_has_the_expected_code(name, strategy, instructions, library):
    sites, counts = library.sites(CASES[name], "load"), census(library, name, loop=False)
    assert {(site.strategy, "in a vector network" in site.method) for site in sites} == {(strategy, True)}
    assert all(site.method.startswith("computed") == (strategy == "computed") for site in sites)
    assert {mnemonic: counts[mnemonic] for mnemonic in instructions} == instructions


def test_a_region_has_no_network_but_computes_too(library):
    methods = {site.method for site in library.sites(CASES["in_a_region"], "load")}
    assert all(method.startswith("computed by AES-NI") and "network" not in method for method in methods) and methods


def test_there_is_none_where_the_program_uses_the_registers(library):
    assert not any("network" in site.method for site in library.sites(CASES["uses_xmm9"], "load"))


@pytest.mark.parametrize("doit", [False, True])
def test_verify_runs_both_ways(doit, tmp_path):
    box = ",".join(map(str, tables.algebraic()["inverted_bytes"][1][0]))
    lookups = " ^ ".join(f"(unsigned)box[key >> {at} & 255] << {at}" for at in (0, 8, 16, 24))
    source = f"static const unsigned char box[256] = {{{box}}}; unsigned f(unsigned key) {{ return {lookups}; }}"
    original, output = build.shared_library(tmp_path / "libf.so", source), tmp_path / "out.so"
    report = vectbin.harden(original, output, secrets=["f:arg0"], targets=["avx2"], doit=doit)
    assert not report.remaining and {site.strategy for site in report.sites if site.kind == "load"} == {"computed"}
    checks = vectbin.verify(original, output).checks
    ways = ["avx2", *["avx2 without GFNI"] * cpu.has_gfni(), "avx2 without AES-NI"]
    assert [(x.target, x.verdict) for x in checks] == [(way, "holds") for way in ways]
    assert checks[0].steps < checks[-1].steps
