"""Generated programs that once showed a fault or kept a site, most of them cut down."""

import pytest

import vectbin
from tests.support import build
from tools.generator.programs import generate
from tools.generator.trials import Judge, Verdict, prepare

_ONCE_LEFT = {
    "an array's address that a decoy loads": 110,
    "a sweep of a variable array beside a spill": 156,
    "a sweep of a caller's local": 1000,
    "a store by the high half of a product": 1098,
    "a count of rows that is only a divisor": 1141,
    "a spill below an array whose index may be negative": 4567,
    "a secret choice of callee, whose result a later branch tests": 4584,
    "a branch that no real path reaches": 4275,
    "a length less one, on a path on which it is zero": 4352,
    "an array that one arm stores to, and the other tests": 2709,
    "a return under a secret branch, past an array of variable length": 4332,
    "a loop to the high half of a product whose secret factor is a sum": 2300,
}


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    return Judge(tmp_path_factory.mktemp("judge"), None)


@pytest.mark.parametrize("shape", _ONCE_LEFT)
def test_no_site_remains(shape, judge, tmp_path):
    seed = _ONCE_LEFT[shape]
    assert judge.judge(prepare(seed, generate(seed, plain=True), tmp_path, "avx2")).verdict is Verdict.HARDENED


def test_a_region_in_dead_code(tmp_path):
    body = "push rbx; xor eax, eax; test eax, eax; jz 1f; test edi, edi; jz 1f; call 2f; 1: pop rbx; ret"
    source = build.asm_function("f", body) + "2: push rax; mov edi, 65; call tolower@PLT; pop rcx; ret\n"
    library = build.shared_library(tmp_path / "libf.so", source, language="asm")
    report = vectbin.harden(library, tmp_path / "hardened.so", secrets=["f:arg0"], targets=["sse2"])
    assert [site.kind for site in report.sites] == ["branch"]


def test_a_reader_of_a_copied_key_is_found_though_it_calls_an_import(tmp_path):
    source = """
    void complain(int), *memcpy(void *, const void *, unsigned long);
    void setup(void *handle, const void *key) { memcpy(handle, key, 32); }
    int other(int fails, int *out, const int *handle) {
        if (handle[4] & 4) *out += 5;
        if (fails) complain(0);
        return fails;
    }"""
    report = vectbin.scan(
        build.shared_library(tmp_path / "libf.so", source, flags=["-Os"]), secrets=["setup:arg1[0:32]"]
    )
    assert ("other", "branch") in {(site.function, site.kind) for site in report.sites}


@pytest.mark.parametrize(
    "seed", [334, 475, 209], ids=["a popped length", "a block across an import", "a callee's array"]
)
def test_no_fault_under_hazards(seed, judge, tmp_path):
    assert not judge.judge(prepare(seed, generate(seed, plain=False), tmp_path, "avx2")).verdict.is_fault
