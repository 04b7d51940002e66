"""A whole-file run has one site for the calls that only hand the caller's data to the caller's own functions."""

import pytest

import vectbin
from tests.support.build import shared_library
from vectbin.policy import limits
from vectbin.results.assumptions import CALLBACKS

MODES = """#include <string.h>
typedef unsigned char u8;
typedef void cipher(void *context, size_t size, u8 *block);
static const u8 box[256] = {1, 2, 3, [200] = 4};
void encrypt(void *context, size_t size, u8 *block) { for (size_t i = 0; i < size; i++) block[i] = box[block[i]]; }
void chain(void *context, cipher *f, u8 *block) { block[0] ^= block[16]; f(context, 16, block); block[1]++; }
struct mode { cipher *f; };
void described(const struct mode *m, void *context, u8 *block) { m->f(context, 16, block); }
void trimmed(void *context, cipher *f, u8 *block) { f(context, block[15] & 15, block); }
void chosen(cipher *f, cipher *g, u8 *block) { (block[0] & 1 ? f : g)(0, 16, block); }
"""
EVERY_CALLER = {"chain", "described", "trimmed", "chosen"}


def calling(tmp_path, source="", **options):
    report = vectbin.scan(shared_library(tmp_path / "a.so", MODES + source, flags=["-O1"]), targets=["avx2"], **options)
    return {site.function for site in report.sites if site.kind == "call" and site.reason}, report


@pytest.mark.parametrize("large", [1 << 30, 0], ids=["small", "large"])
def test_only_a_secret_length_or_choice_of_callback_is_a_site_of_its_own(tmp_path, monkeypatch, large):
    monkeypatch.setattr(limits, "LARGE_CODE", large)
    remaining, report = calling(tmp_path)
    assert remaining == {"chain", "trimmed", "chosen"}
    assert any("the caller supplies, here and in 1 other call" in str(site.reason) for site in report.sites)
    assert {export.name for export in report.exports if export.status == "leaking"} == EVERY_CALLER
    assert {x.function for x in report.assumptions if x.rule == CALLBACKS} == {"chain", "described"}
    assert [site.reason for site in report.sites if site.function == "encrypt"] == [None]


def test_a_callback_remains_unless_every_export_is_analysed(tmp_path):
    assert calling(tmp_path, functions=sorted(EVERY_CALLER))[0] == EVERY_CALLER


@pytest.mark.parametrize("stored", ["memcmp", 'dlsym(0, "f")'])
def test_a_callback_remains_if_the_file_may_have_put_an_import_there(tmp_path, stored):
    source = f"void *dlsym(void *, const char *); void set(void **slot) {{ *slot = {stored}; }}"
    assert calling(tmp_path, source)[0] >= EVERY_CALLER
