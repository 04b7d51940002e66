"""A writable table is computed only while it holds what was guessed, and only if no secret can be in it."""

import pytest

import vectbin
from tests.passes.vectorize import tables
from tests.support import build
from tests.support.run import run_native
from vectbin.support import cpu

pytestmark = pytest.mark.skipif(not cpu.supports("avx2"), reason="this CPU lacks AVX2")

_BOX = ",".join(map(str, tables.algebraic()["inverted_bytes"][1][0]))
LIBRARY = f"""
static const volatile unsigned char box[256] = {{{_BOX}}};
static unsigned char given[256] = {{{_BOX}}}, keyed[256] = {{{_BOX}}}, changing[256] = {{{_BOX}}};
static unsigned filled[256];

void fill(void) {{ for (int i = 0; i < 256; i++) filled[i] = box[i] * 0x10001; }}
void change(unsigned char at) {{ given[at] ^= 1, filled[at] ^= 1 << 31; }}
void set_key(unsigned char key) {{ keyed[7] = key; }}

#define ROUNDS(table, also)                                                                          \\
    unsigned with_##table(unsigned x, int rounds) {{                                                  \\
        for (int i = 0; i < rounds; i++) {{                                                           \\
            x = table[x & 255] ^ table[x >> 8 & 255] << 8 ^ table[x >> 16 & 255] << 16 \\
                ^ table[x >> 24] << 24 ^ x >> 3; \\
            also;                                                                                    \\
        }}                                                                                            \\
        return x;                                                                                    \\
    }}
ROUNDS(given, ) ROUNDS(filled, ) ROUNDS(keyed, ) ROUNDS(changing, changing[3] ^= 1)

/* A handle's bytes stay public, though they are read after the comparison. */
void with_local(const unsigned char *order, unsigned *block, int rounds) {{
    unsigned x[4] = {{block[0], block[1], block[2], block[3]}};
    for (int i = 0; i < rounds; i++)
        x[i & 3] ^= given[x[order[i] & 3] & 255] ^ given[x[order[i + 1] & 3] >> 24] << 8;
    *block = x[0];
}}

static volatile unsigned char swapped[256] = {{{_BOX}}};
void swap(void) {{ for (int i = 0; i < 256; i++) swapped[i] ^= 0x55; }}
unsigned with_swapped(unsigned x, int rounds, const volatile unsigned *keys) {{
    for (int i = 0; i < rounds; i++)
        x ^= keys[i], x = swapped[x & 255] ^ swapped[x >> 8 & 255] << 8 ^ swapped[x >> 24] << 24 ^ x >> 3;
    return x;
}}
"""
PROGRAM = """
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
void fill(void), change(unsigned char), set_key(unsigned char);
unsigned with_given(unsigned, int), with_filled(unsigned, int), with_keyed(unsigned, int), with_changing(unsigned, int);
static void show(void) {
    unsigned (*const each[])(unsigned, int) = {with_given, with_filled, with_keyed, with_changing};
    for (int n = 0; n < 4; n++) {
        unsigned total = 0;
        for (unsigned x = 0; x < 256; x++) total = 3 * total + each[n](x * 0x01030507, 4);
        printf("%x ", total);
    }
}
/* A handler changes the table in the third round. */
void swap(void);
unsigned with_swapped(unsigned, int, const unsigned *);
static _Alignas(4096) unsigned keys[2048];
static void on_fault(int number) { mprotect(keys + 1024, 4096, PROT_READ), swap(); }
int main(void) {
    signal(SIGSEGV, on_fault), mprotect(keys + 1024, 4096, PROT_NONE);
    printf("%x ", with_swapped(12345, 9, keys + 1022));
    show(), fill(), show(), set_key(9);
    for (int at = 0; at < 256; at += 15) change(at), show(), change(at);
}
"""
NAMES = ("given", "filled", "keyed", "changing", "swapped")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return build.shared_library(tmp_path_factory.mktemp("writable") / "libtables.so", LIBRARY)


def harden(original, folder):
    secrets = ["set_key:arg0", "with_local:arg1[0:16]", *(f"with_{name}:arg0" for name in NAMES)]
    return vectbin.harden(original, folder / original.name, secrets=secrets, targets=["avx2"])


def is_the_same(original, folder):
    program = build.program(folder / "program", PROGRAM, libraries=[original])
    before, after = (run_native([program], env={"LD_LIBRARY_PATH": str(each)}) for each in (original.parent, folder))
    assert (before.returncode, after.returncode) == (0, 0)
    return before.stdout == after.stdout


def test_which_are_computed(original, tmp_path):
    report = harden(original, tmp_path)
    found = {name: {site.strategy for site in report.sites if site.function == f"with_{name}"} for name in NAMES}
    assert found == {name: {"select" if name in ("keyed", "changing") else "computed"} for name in NAMES}
    assert [site.strategy for site in report.sites if site.function == "with_local"] == ["computed"] * 2
    assert not report.remaining and is_the_same(original, tmp_path)


@pytest.mark.parametrize(
    ("target", "broken"),
    [
        ("comparison._joined", lambda _: []),
        ("comparison.watch.unless_undisturbed", lambda *_: None),
        ("borrowing._stores_only_to_stack", lambda *_: True),
    ],
)
def test_a_broken_rule_is_caught(target, broken, original, tmp_path, monkeypatch):
    monkeypatch.setattr(f"vectbin.passes.memory.vectorize.{target}", broken)
    harden(original, tmp_path)
    assert not is_the_same(original, tmp_path)
