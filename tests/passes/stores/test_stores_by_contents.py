"""Stores whose bound or whose evidence lies in what the function itself has stored."""

import pytest

import vectbin
from tests.support.objects import Case, build_driver, failures, in_c

_STAGED = """uint32_t at[16];
    for (int i = 0; i < 16; i++) at[i] = {};
    __asm__("" : : "r"(at) : "memory");
    _Pragma("GCC unroll 1") for (int i = 0; i < 16; i++) a[at[i]] = i;"""
_HEAP = """_Alignas(4096) static uint16_t heap[3000];
    int at = 0;
    for (int child = 1; child < 2999; at = child, child = 2 * child + 1) {
        child += heap[child + 1] < (heap[child] ^ (uint16_t)s);
        if ((uint16_t)s <= heap[child] + child) break;
        heap[at] = heap[child];
    }
    heap[at] = s;"""


def _harden(folder, cases, build="gcc -O2"):
    original = in_c(folder, cases, build)
    secrets = [f"f_{name}:{place}" for name in cases for place in ("arg1[:]", "arg2")]
    report = vectbin.harden(original, folder / "hardened.so", secrets=secrets, targets=["avx2"])
    return original, {site.function: site for site in report.sites if site.kind == "store"}


@pytest.mark.parametrize("build", ["gcc -O2", "gcc -O3 -msse4.1"])
def test_indices_that_vector_code_has_reduced(build, tmp_path):
    reductions = {"remainder": "((uint16_t *)b)[i] % 53", "mask": "((uint32_t *)b)[i] >> 3 & 31"}
    cases = {name: Case(_STAGED.format(index), declared=False) for name, index in reductions.items()}
    unreduced = {"sum": Case(_STAGED.format("((uint32_t *)b)[i] + 1"), declared=False)}
    original, stores = _harden(tmp_path, cases | unreduced, build)
    assert {name: site.extent and site.extent.size for name, site in stores.items()} == {
        "f_remainder": 53,
        "f_mask": 32,
        "f_sum": None,
    }
    assert failures(build_driver(tmp_path, traces=3), original, cases) == []


def test_a_decoy_may_store_to_a_variable_that_every_path_stores_to(tmp_path):
    sometimes = _HEAP.replace("heap[at] = s;", "")
    _, stores = _harden(tmp_path, {"always": Case(_HEAP + "return heap[p];")})
    assert stores["f_always"].status == "hardened" and not any(site.reason for site in stores.values())
    original = in_c(tmp_path, {"sometimes": Case(sometimes + "return heap[p];")})
    report = vectbin.scan(original, secrets=["f_sometimes:arg2"], targets=["avx2"])
    assert any("cannot be a decoy" in (site.reason or "") for site in report.sites)


def test_a_guarded_store_sweeps_whole_elements(tmp_path):
    body = "static uint32_t bins[3000]; uint32_t *all = memset(bins, p, sizeof bins); all[(uint32_t)s % 3000]++;"
    _, stores = _harden(tmp_path, {"cleared": Case(body + "return bins[p];")}, "gcc -O2 -fno-builtin")
    assert stores["f_cleared"].extent.stride == 4
