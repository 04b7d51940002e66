"""A report groups sites by the input that makes them secret, ranks key material first, and judges each export."""

import json
from dataclasses import replace

import pytest

import vectbin
from tests.report.test_report_forms import HOSTILE, REPORT, crowded
from tests.support.build import shared_library
from vectbin.report.document import to_json
from vectbin.report.summary import summarize
from vectbin.results.model import Export
from vectbin.support.text import width

SOURCE = """#include <unistd.h>
typedef unsigned char u8;
static const u8 box[256] = {1, 2, 3, [200] = 4};
#define APART __attribute__((noipa))
APART int pick(const u8 *bytes, unsigned long at) { return bytes[at]; }
APART static int unbounded(const u8 *bytes, unsigned long at) { return bytes[at]; }
int cipher_block(const unsigned *key, const u8 *rows) { return unbounded(rows, key[0] ^ key[1] * 3) ^ rows[key[2]]; }
int cipher_fixed(const u8 *rows) { return unbounded(rows, 7); }
int cipher_box(const u8 *key) { return box[key[0] ^ key[1]]; }
void report_digit(const u8 *text) { if (text[0] == '7') write(1, "y", 1); }
struct buffer { u8 bytes[80]; unsigned long size; };
void buffer_clear(struct buffer *b, volatile u8 *out) { for (unsigned long i = 0; i < b->size; i++) out[i] = 0; }
void hand_over(void (*use)(int), const u8 *key) { use(*key); }
int add(int a, int b) { return a + b; }"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    file = shared_library(tmp_path_factory.mktemp("causes") / "a.so", SOURCE, flags=["-O1"])
    return vectbin.harden(file, targets=["avx2"])


def test_each_export_is_judged_by_its_own_secrets(report):
    assert {export.name: (export.status, export.concern) for export in report.exports} == {
        "add": ("clean", None),
        "buffer_clear": ("leaking", "bookkeeping"),
        "cipher_block": ("leaking", "key material"),
        "cipher_box": ("hardened", None),
        "cipher_fixed": ("clean", None),
        "hand_over": ("leaking", "not followed"),
        "pick": ("leaking", "data"),
        "report_digit": ("leaking", "data"),
    }


def test_sites_are_grouped_by_their_input_with_key_material_first(report):
    causes = json.loads(to_json(report))["causes"]
    assert (causes[0]["cause"], causes[0]["remaining"], len(causes[0]["functions"])) == (
        "cipher_block:arg0[0:12]",
        2,
        2,
    )
    left = [cause for cause in causes if cause["remaining"]]
    assert [cause["concern"] for cause in left] == ["key material", "data", "data", "not followed", "bookkeeping"]
    assert left[-1]["cause"] == "buffer_clear:arg0[80:88]"
    assert sum(cause["remaining"] for cause in causes) == len(report.remaining)


def test_the_summary_names_what_leaks_a_key(report):
    summary = summarize(report)
    assert "Exports: 2 clean, 1 hardened, 5 leaking (1 through code that was not followed)." in summary
    assert "Key material still leaks from:\n  cipher_block\n" in summary
    assert summary.index("cipher_block:arg0[0:12]") < summary.index("buffer_clear:arg0[80:88]")


def test_no_family_of_ciphers_is_left_out_of_a_crowded_summary():
    names = [f"lib_c{family}{HOSTILE}_{verb}{n}" for family in range(12) for verb in ("set", "run") for n in range(20)]
    exports = tuple(Export(name, "leaking", "key material") for name in names)
    lines = summarize(replace(crowded(REPORT, "f"), exports=exports)).splitlines()
    assert all(width(line) <= 100 and line.isprintable() for line in lines)
    assert all(any(f"lib_c{family}a" in line and "(+39)" in line for line in lines) for family in range(12))
