"""Two libraries between which a secret passes in every way, and the means to build others."""

from tests.support import build

TARGETS = ["avx2"]
SECRETS = ["seal:arg0[0:8]"]
PRELUDE = """
typedef unsigned char u8;
#define KEEP __attribute__((noipa))
static const u8 box[256] = {7, 1, 9, 4, [200] = 3};
"""
_CORE = """
const u8 shared_box[256] = {5, 6, [99] = 2};
static u8 kept;
int by_argument(int k) { return box[k & 255]; }
int by_result(const u8 *key) { return key[1] ^ 3; }
void by_memory(const u8 *key, u8 *out, int *size) { out[0] = key[2] + 1; *size = 1; }
int by_callback(int (*back)(int), const u8 *key) { return back(key[3]) + 1; }
int passed_back(int k) { return box[k & 255] + 1; }
void keep(int k) { kept = k; }
int fetch(void) { return kept; }
const u8 *lend_table(void) { return box; }
static KEEP int in_descriptor(int k) { return box[k & 255] + 2; }
const struct { long size; int (*run)(int); } descriptor = {4, in_descriptor};
int never_secret(int n) { return box[n & 255] + 3; }
"""
_FRONT = """
int by_argument(int), by_result(const u8 *), by_callback(int (*)(int), const u8 *), passed_back(int), fetch(void);
int never_secret(int);
void by_memory(const u8 *, u8 *, int *), keep(int);
const u8 *lend_table(void);
extern const u8 shared_box[256];
extern const struct { long size; int (*run)(int); } descriptor;
KEEP int of_result(int k) { return box[k & 255]; }
KEEP int of_memory(const u8 *p) { return box[*p] + 1; }
KEEP int of_global(int k) { return box[k & 255] + 2; }
KEEP int of_lent(const u8 *table, u8 k) { return table[k]; }
KEEP int of_shared(u8 k) { return shared_box[k]; }
static int called_back(int k) { return box[k & 255] + 3; }
int seal(const u8 *key) {
    u8 out[4];
    int size, sum = by_argument(key[0]) + of_result(by_result(key));
    by_memory(key, out, &size);
    sum += of_memory(out) + never_secret(size) + by_callback(called_back, key) + by_callback(passed_back, key + 1);
    keep(key[5]);
    return sum + of_global(fetch()) + descriptor.run(key[6]) + of_lent(lend_table(), key[7]) + of_shared(key[0]);
}
"""
MAIN = """
#include <stdio.h>
int seal(const unsigned char *);
int main(void) {
    unsigned char key[8] = {0};
    if (fread(key, 1, 8, stdin) < 8) return 1;
    printf("%d\\n", seal(key));
}
"""


def library(folder, name, source, needs=(), flags=()):
    return build.shared_library(folder / name, PRELUDE + source, flags=["-O2", *map(str, needs), *flags])


def build_pair(folder):
    core = library(folder, "libcore.so", _CORE)
    return [library(folder, "libfront.so", _FRONT, [core]), core]


def other_core(folder):
    """Another build of it, whose tables have other contents and places."""
    source = "const u8 padding[4096] = {1};" + _CORE.replace("{5, 6,", "{8, 1, 1,").replace(
        "return box;", "return padding;"
    )
    return library(folder, "libcore.so", source)


def places(sites):
    """The file and the function of each. A function with no symbol is a question mark."""
    return {(site.file, "?" if "0x" in site.function else site.function) for site in sites}
