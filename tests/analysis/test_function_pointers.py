"""A call through a pointer is followed to each function that its caller or the file's tables put there."""

import pytest

import vectbin
from tests.support.build import shared_library

HEAD = """#include <stdlib.h>
#include <string.h>
typedef unsigned char u8;
typedef int step(const u8 *);
static const u8 table[256] = {1, 2, 3, [200] = 4};
#define APART __attribute__((noinline))
APART int first(const u8 *k) { return table[k[0]]; }
APART int second(const u8 *k) { return table[k[1]] + 1; }
APART int unused(const u8 *k) { return table[k[20]] + 2; }
"""
BUILDS = [("gcc", "-O2"), ("clang", "-O2"), ("gcc", "-O0")]
CALLS = {
    "struct on the stack": """struct job { const u8 *key; step *run; };
        APART int inner(struct job *j) { return j->run(j->key) + 1; }
        APART int outer(struct job *j) { return inner(j) + inner(j + 1); }
        int f(const u8 *k) { struct job j[2] = {{k, first}, {k, second}}; return outer(j); }""",
    "argument on the stack": """
        APART int run(long a, long b, long c, long d, long e, const u8 *k, step *s) { return s(k) + a; }
        int f(const u8 *k, int n) { return run(1, 2, 3, 4, 5, k, n ? first : second); }""",
    "mode over a cipher": """struct mode { step *cipher; int (*run)(struct mode *, const u8 *); };
        static int chained(struct mode *m, const u8 *k) { return m->cipher(k) + second(k); }
        APART int run(struct mode *m, const u8 *k) { return m->run(m, k) + 1; }
        int f(const u8 *k) { struct mode m = {first, chained}; return run(&m, k); }""",
    "array of functions": """static step *const steps[] = {first, second, first};
        int f(const u8 *k, long n) { return steps[n](k); }""",
    "array of records": """static const struct kind { const char *name; step *run, *other; long size; } kinds[] = {
            {"a", first, unused, 1}, {"b", second, unused, 2}, {"c", first, unused, 3}, {0}};
        APART const struct kind *find(const char *name) {
            const struct kind *kind = kinds;
            while (kind->name && strcmp(kind->name, name)) kind++;
            return kind;
        }
        int f(const u8 *k, const char *name) { return find(name)->run(k); }""",
    "array of descriptors": """const struct kind { long size; step *run; } a = {1, first}, b = {2, second};
        static const struct kind *const kinds[] = {&a, &b, &a};
        int f(const u8 *k, long n) { return kinds[n]->run(k); }""",
}


def leaking(tmp_path, source, compiler="gcc", level="-O2", secret="f:arg0[:]"):
    """The functions with a secret load, and the reasons of all other sites."""
    file = shared_library(tmp_path / "a.so", HEAD + source, compiler=compiler, flags=[level])
    sites = vectbin.scan(file, secrets=[secret], targets=["avx2"]).sites
    return {x.function for x in sites if x.kind == "load"}, [x.reason for x in sites if x.kind != "load"]


@pytest.mark.parametrize(("compiler", "level"), BUILDS)
@pytest.mark.parametrize("name", CALLS)
def test_a_pointer_that_the_caller_knows_is_followed(tmp_path, name, compiler, level):
    functions, others = leaking(tmp_path, CALLS[name], compiler, level)
    assert (functions >= {"first", "second"}, others) == (True, [])
    assert "unused" not in functions


def test_a_pointer_that_the_caller_knows_only_on_one_path_remains(tmp_path):
    source = """struct job { step *run; };
    APART int inner(struct job *j, const u8 *k) { return j->run(k) + 1; }
    int f(const u8 *k, step *theirs) { struct job j = {theirs ? theirs : first}; return inner(&j, k); }"""
    functions, others = leaking(tmp_path, source)
    assert (functions, others[0]) == ({"first"}, "a secret reaches a call through an unknown pointer")


_OPERATIONS = """static const unsigned char box[256] = {1, 2, [200] = 4};
static int quiet(const unsigned char *k) { return *k; }
static struct ops { long size; int (*run)(const unsigned char *); } ops[2] = {{1, quiet}, {1, quiet}};
int run(const unsigned char *k) { return ops[0].run(k); }"""
SETTERS = {
    "by a helper": """static int leaky(const unsigned char *k) { return box[*k]; }
        __attribute__((noipa)) static void pick(struct ops *o) { o->run = leaky; } void init(void) { pick(ops); }""",
    "assigned whole": "void set(const struct ops *o) { ops[0] = *o; }",
    "by index": "void set(int i, void *f) { ops[i].run = f; }",
    "handed out": "struct ops *get(void) { return ops; }",
}


@pytest.mark.parametrize("setter", SETTERS)
def test_a_global_pointer_may_be_set_through_the_structure_around_it(tmp_path, setter):
    file = shared_library(tmp_path / "a.so", _OPERATIONS + SETTERS[setter], flags=["-O2"])
    (site,) = vectbin.scan(file, secrets=["run:arg0[:]"], targets=["avx2"]).sites
    assert site.kind == ("load" if setter == "by a helper" else "call")
