"""What a large run does about secret lengths, and that its second scan agrees with its first."""

import pytest

import vectbin
from tests.support.build import shared_library
from vectbin.policy import limits

LENGTHS = """typedef unsigned char u8;
static const u8 box[256] = {1, 2, 3, [200] = 4};
__attribute__((noipa)) void mix(u8 *out, const u8 *in, unsigned long n) { while (n--) *out++ ^= box[*in++]; }
void whole(u8 *out, const u8 *in) { mix(out, in, 64); }
void trimmed(u8 *out, const u8 *in) { mix(out, in, in[0] ^ in[1]); }"""


@pytest.fixture(autouse=True)
def every_file_is_large(monkeypatch):
    monkeypatch.setattr(limits, "LARGE_CODE", 0)


def test_a_secret_length_is_one_site_at_the_call_until_that_is_named(tmp_path):
    file = shared_library(tmp_path / "a.so", LENGTHS, flags=["-O1"])
    report = vectbin.harden(file, targets=["avx2"])
    assert [(site.function, site.kind, site.status) for site in report.sites] == [
        ("mix", "load", "hardened"),
        ("trimmed", "call", "remaining"),
    ]
    assert [export.status for export in report.exports] == ["hardened", "leaking", "hardened"]
    assert vectbin.scan(report.output).rescan.unexpected == 0
    named = vectbin.scan(file, functions=["trimmed"], targets=["avx2"])
    assert ("mix", "branch") in {(site.function, site.kind) for site in named.sites}


def test_the_variables_of_a_shared_store_are_no_secrets(tmp_path):
    source = """void swap(unsigned char *s, const unsigned char *key) {
        for (int i = 0; i < 256; i++) s[i] = i;
        for (int i = 0, j = 0; i < 256; i++) { int t = s[i]; j = (j + t + key[i]) & 255; s[i] = s[j]; s[j] = t; }
    }"""
    report = vectbin.harden(shared_library(tmp_path / "a.so", source, flags=["-O1"]), targets=["avx2"])
    assert {site.kind for site in report.hardened} == {"load", "store"} and not report.remaining
