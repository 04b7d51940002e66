"""One secret, named where the key enters, reaches each function that the file shows to get the same object."""

import shutil
import subprocess

import pytest

import vectbin
from tests.support.build import program, shared_library
from vectbin.driver import pipeline
from vectbin.driver.planner import make_plans
from vectbin.errors import InternalError
from vectbin.results import assumptions

HEAD = """#include <stdlib.h>
#include <string.h>
typedef unsigned char u8;
static const u8 table[256] = {1, 2, 3, [200] = 4};
#define APART __attribute__((noinline))
"""
BUILDS = [("gcc", "-O2"), ("clang", "-O2"), ("gcc", "-O0")]
SHAPES = {
    "a pointer beside the key": """struct c { int (*run)(struct c *); u8 key[16]; };
        static int a(struct c *c) { return table[c->key[1]]; }
        static int b(struct c *c) { return table[c->key[2]] + 1; }
        int start(int kind, const u8 *k, struct c **out) {
            struct c *c = *out = malloc(sizeof *c);
            c->run = kind ? a : b;
            return !memcpy(c->key, k, 16);
        }""",
    "a callback with its context": """struct c { int (*run)(u8 *); u8 *key; };
        static int a(u8 *key) { return table[key[1]]; }
        static int b(u8 *key) { return table[key[2]] + 1; }
        void make(struct c *c, int kind) { c->run = kind ? a : b; c->key = malloc(16); }
        void start(struct c *c, const u8 *k) { memcpy(c->key, k, 16); }""",
    "a dispatcher": """struct c { long uses; int (*run)(u8 *); u8 *key; };
        static int a(u8 *key) { return table[key[1]]; }
        static int b(u8 *key) { return table[key[2]] + 1; }
        struct c *make(int kind) { struct c *c = malloc(24); *c = (struct c){0, kind ? a : b, malloc(16)}; return c; }
        void start(struct c *c, const u8 *k) { memcpy(c->key, k, 16); }
        int run(struct c *c) { c->uses++; return c->run(c->key) + 1; }""",
    "a table behind the object": """struct c { const struct ops *ops; u8 key[16]; };
        struct ops { long size; int (*run)(struct c *); };
        static int a(struct c *c) { return table[c->key[1]]; }
        static int b(struct c *c) { return table[c->key[2]] + 1; }
        static const struct ops first = {1, a}, second = {2, b};
        void start(struct c *c, const u8 *k, int kind) { c->ops = kind ? &first : &second; memcpy(c->key, k, 16); }
        int run(struct c *c) { return c->ops->run(c) + 1; }""",
    "one table lists both": """void start(u8 *c, const u8 *k) { for (int i = 0; i < 16; i++) c[i] = k[i] + 3; }
        static int a(u8 *c) { return table[c[1]]; }
        static int b(u8 *c) { return table[c[2]] + 1; }
        static int other(u8 *c) { return table[c[3]] + 2; }
        const struct { void *start, *a, *b; } cipher = {start, a, b}, unrelated = {0, other, other};""",
    "a variable that is handed out": """static struct c { long rounds; u8 key[16]; } only;
        struct c *start(long rounds, const u8 *k) { only.rounds = rounds; memcpy(only.key, k, 16); return &only; }
        int a(struct c *c) { return table[c->key[1]] + c->rounds; }
        int b(struct c *c) { return table[c->key[2]] + 1; }""",
    "an aligned allocation": """struct c { long rounds; u8 key[16]; };
        struct c *start(long rounds, const u8 *k) {
            struct c *c = (struct c *)((size_t)malloc(100) + 63 & -64);
            c->rounds = rounds, memcpy(c->key, k, 16);
            return c;
        }
        int a(struct c *c) { return table[c->key[1]] + c->rounds; }
        int b(struct c *c) { return table[c->key[2]] + 1; }""",
    "an allocator's wrapper": """struct c { long rounds; u8 *key; int (*run)(struct c *); };
        APART static void *get(size_t n) { void *p = malloc(n); if (!p) abort(); return p; }
        int a(struct c *c) { int x = 0; for (long i = 0; i < c->rounds; i++) x += table[c->key[i]]; return x; }
        static int b(struct c *c) { return table[c->key[2]] + 1; }
        struct c *start(long rounds, const u8 *k) {
            struct c *c = get(sizeof *c);
            *c = (struct c){rounds, memcpy(get(16), k, 16), b};
            return c;
        }""",
    "a mode that keeps the handle": """struct c { long rounds; u8 key[16]; };
        struct mode { u8 iv[8]; struct c *cipher; };
        void start(struct c *c, const u8 *k) { c->rounds = 10; memcpy(c->key, k, 16); }
        int a(struct c *c) { return table[c->key[1]] + c->rounds; }
        struct mode *wrap(struct c *c) { struct mode *m = calloc(c->rounds, 16); m->cipher = c; return m; }
        int b(long unused, struct mode *m) { return table[m->cipher->key[2] ^ m->iv[0]]; }""",
}


def build(tmp_path, source, compiler="gcc", level="-O2"):
    return shared_library(tmp_path / "a.so", HEAD + source, compiler=compiler, flags=[level])


def scan(file, secret="start:arg1[:]"):
    """The number of functions with a secret load, and the reasons of the sites that would remain."""
    sites = vectbin.scan(file, secrets=[secret], targets=["avx2"]).sites
    return len({site.function for site in sites if site.kind == "load"}), [x.reason for x in sites if x.reason]


@pytest.mark.parametrize(("compiler", "level"), BUILDS)
@pytest.mark.parametrize("name", SHAPES)
def test_both_readers_are_found(tmp_path, name, compiler, level):
    assert scan(build(tmp_path, SHAPES[name], compiler, level)) == (2, [])


def test_the_scan_of_an_output_follows_the_same_pointers_and_secrets(tmp_path):
    report = vectbin.harden(build(tmp_path, SHAPES["a dispatcher"]), secrets=["start:arg1[:]"])
    assert assumptions.STORED_POINTERS in {guess.rule for guess in report.assumptions}
    again = vectbin.scan(report.output)
    assert (len(report.hardened), again.sites, again.functions_analysed > report.functions_analysed) == (2, (), True)


def test_a_reader_that_is_left_as_it_was_fails_the_second_scan(tmp_path, monkeypatch):
    def without_last_copy(*arguments):
        (plan,) = (plans := make_plans(*arguments)).values()
        del plan.trampolines[last := max(plan.trampolines)]
        plan.copies[:] = [copy for copy in plan.copies if copy.function != last]
        return plans

    monkeypatch.setattr(pipeline, "make_plans", without_last_copy)
    with pytest.raises(InternalError, match="second scan found a secret load"):
        vectbin.harden(build(tmp_path, SHAPES["a dispatcher"]), secrets=["start:arg1[:]"], targets=["avx2"])


def test_a_key_in_memory_from_an_unknown_allocator_is_followed(tmp_path):
    source = """void *get(size_t);
    u8 *start(long unused, const u8 *k) { u8 *c = get(16); memcpy(c, k, 16); return c; }
    int a(u8 *c) { return table[c[1]]; }"""
    assert scan(build(tmp_path, source))[0] == 1


def test_a_pointer_that_a_caller_may_set_remains(tmp_path):
    source = SHAPES["a dispatcher"] + "void set(struct c *c, int (*run)(u8 *)) { c->run = run; }"
    found, remaining = scan(build(tmp_path, source))
    assert (found, "a secret reaches a call through an unknown pointer" in remaining) == (2, True)


def test_the_ciphers_behind_a_callers_descriptor_keep_their_own_layouts(tmp_path):
    source = """struct ops { void (*set)(void *, const u8 *); int (*run)(void *); };
    struct c { const struct ops *ops; void *state; };
    struct one { int rounds; u8 key[16]; }; struct two { u8 key[16]; int rounds; };
    #define CIPHER(T) \\
        static void set_##T(void *p, const u8 *k) { struct T *s = p; s->rounds = 9; memcpy(s->key, k, 16); } \\
        static int run_##T(void *p) { struct T *s = p; int x = 0; \\
            for (int i = 0; i < s->rounds; i++) x = table[(u8)x ^ s->key[i & 15]]; return x; } \\
        const struct ops T = {set_##T, run_##T};
    CIPHER(one) CIPHER(two)
    void start(struct c *c, const u8 *k) { c->ops->set(c->state, k); }"""
    sites = vectbin.scan(build(tmp_path, source), secrets=["start:arg1[:]"], targets=["avx2"]).sites
    assert len({site.function for site in sites if site.kind == "load" and not site.reason}) == 2
    assert {(site.function, site.kind) for site in sites if site.kind != "load"} <= {
        ("start", "call"),
        ("start", "unanalysed"),
    }
    assert "call" in {site.kind for site in sites}


def test_a_function_that_a_program_passes_the_same_object_is_a_reader(tmp_path):
    source = """__attribute__((noipa)) void start(u8 *c, const u8 *k) { for (int i = 0; i < 16; i++) c[i] = k[i] + 3; }
    __attribute__((noipa)) static int use(long i, u8 *c) { return table[c[1]]; }
    __attribute__((noipa)) static int other(long i, u8 *c) { return table[c[2]]; }
    int main(int n, char **words) { u8 c[16]; start(c, (u8 *)words[1]); return use(n, c) + other(n, (u8 *)*words); }"""
    assert scan(program(tmp_path / "a", HEAD + source, flags=["-O2", "-rdynamic"])) == (1, [])


def test_a_family_with_a_set_up_of_its_own_is_another_class(tmp_path):
    family = """struct F { long count; u8 state[SIZE]; };
    void F_init(struct F *c) { c->count = 0; }
    void F_start(struct F *c, const u8 *k) { for (int i = 0; i < SIZE; i++) c->state[i] ^= k[i]; c->count++; }
    int F_end(struct F *c) { return table[c->state[SIZE - 9]] + table[c->state[3]] + c->count; }"""
    source = "".join(family.replace("SIZE", n).replace("F", name) for name, n in (("red", "80"), ("blue", "96")))
    sites = vectbin.scan(build(tmp_path, source), secrets=["red_start:arg1[:]"], targets=["avx2"]).sites
    assert {site.function for site in sites} == {"red_end"}


VIRTUAL = """#include <cstring>
typedef unsigned char u8;
static const u8 table[256] = {1, 2, 3, 5, 8};
struct Cipher { virtual ~Cipher() {} virtual int run(int) = 0; };
namespace {
struct A : Cipher { u8 key[16]; A(const u8 *k) { memcpy(key, k, 16); } int run(int) { return table[key[1]]; } };
struct B : Cipher { u8 key[16]; B(const u8 *k) { memcpy(key, k, 16); } int run(int x) { return table[key[2]] + x; } };
}
extern "C" Cipher *start(int kind, const u8 *k) { if (kind) return new A(k); return new B(k); }
"""


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
@pytest.mark.parametrize("caller", ["", 'extern "C" int run(Cipher *c) { return c->run(1) + 1; }'], ids=len)
def test_virtual_methods_are_readers(tmp_path, compiler, caller):
    assert scan(shared_library(tmp_path / "a.so", VIRTUAL + caller, language="c++", compiler=compiler)) == (2, [])


TRAIT = """
static TABLE: [u8; 256] = { let mut t = [0; 256]; t[7] = 3; t[200] = 4; t };
pub trait Cipher { fn run(&self, x: u8) -> u8; }
struct A([u8; 16]);
struct B([u8; 16]);
impl Cipher for A { fn run(&self, x: u8) -> u8 { TABLE[(self.0[1] ^ x) as usize] } }
impl Cipher for B { fn run(&self, x: u8) -> u8 { TABLE[self.0[2] as usize] ^ x } }
#[no_mangle] pub extern "C" fn start(kind: i32, key: &[u8; 16]) -> Box<Box<dyn Cipher>> {
    Box::new(if kind == 0 { Box::new(A(*key)) } else { Box::new(B(*key)) })
}
#[no_mangle] pub extern "C" fn run(cipher: &Box<dyn Cipher>, x: u8) -> u8 { cipher.run(x) ^ 1 }
"""


@pytest.mark.skipif(not shutil.which("rustc"), reason="needs rustc")
def test_the_methods_of_a_trait_object_are_readers(tmp_path):
    (source := tmp_path / "a.rs").write_text(TRAIT)
    options = ["-O", "-Cpanic=abort", "-Cstrip=symbols", "--crate-type=cdylib"]
    subprocess.run(["rustc", *options, source, "-o", tmp_path / "a.so"], check=True)
    assert scan(tmp_path / "a.so") == (2, [])


def test_verify_calls_the_readers_and_sees_the_leak_in_the_original(tmp_path):
    report = vectbin.harden(
        file := build(tmp_path, SHAPES["a dispatcher"]), secrets=["start:arg1[:]"], targets=["avx2"]
    )
    verdict = vectbin.verify(file, report.output)
    assert (verdict.exit_status, verdict.unreached) == (0, ())
    assert any("1 reader of a handle, as run" in note for note in verdict.notes)


def test_an_output_buffer_and_its_length_are_not_taken_for_the_context(tmp_path):
    source = """struct c { long uses; u8 key[128]; };
    void box_start(struct c *c, const u8 *k) { c->uses = 0; for (int i = 0; i < 128; i++) c->key[i] = k[i] + 3; }
    void box_read(u8 *out, long *length, struct c *c) {
        for (long i = 0; i < *length; i++) out[i] ^= table[c->key[i & 127]];
        if (c->uses++ > 9) *length = 0;
    }"""
    assert scan(build(tmp_path, source), "box_start:arg1[:]") == (1, [])


def test_a_copy_of_any_length_misses_a_count_but_not_an_exponent(tmp_path):
    source = """struct c { long first; unsigned long exponent; long count; };
    void box_start(struct c *c, const u8 *k, size_t n) { c->count = 4; memcpy(c, k, n); }
    void box_power(struct c *c, volatile int *out)
        { for (unsigned long e = c->exponent; e; e >>= 1) if (e & 1) *out = 1; }
    void box_clear(struct c *c, volatile int *out) { for (long i = 0; i < c->count; i++) out[i] = 0; }"""
    sites = vectbin.scan(build(tmp_path, source), secrets=["box_start:arg1[:]"], targets=["avx2"]).sites
    assert {site.function for site in sites} == {"box_power"}


def test_a_reader_of_a_union_is_followed(tmp_path):
    source = """struct c { long kind; union { u8 key[16]; u8 *far; }; };
    void box_start(struct c *c, const u8 *k) { c->kind = 1; memcpy(c->key, k, 16); }
    int box_run(struct c *c) { return table[c->kind ? c->key[9] : *c->far]; }"""
    assert scan(build(tmp_path, source), "box_start:arg1[:]")[0] == 1


def test_a_schedule_that_is_walked_for_some_rounds_is_followed_to_another_position(tmp_path):
    source = """void box_start(const unsigned *k, unsigned *c) { for (int i = 0; i < 44; i++) c[i] = k[i & 3] * i; }
    int box_run(const unsigned *c, int rounds, int x) { while (rounds--) x = table[(x ^ *c++) & 255]; return x; }"""
    assert scan(build(tmp_path, source), "box_start:arg0[:]") == (1, [])


def test_a_mode_that_only_sets_its_iv_has_no_key_of_its_own(tmp_path):
    source = """struct c { u8 key[64], iv[16]; };
    void box_start(struct c *c, const u8 *k) { for (int i = 0; i < 64; i++) c->key[i] = k[i & 15] + i; }
    int box_run(const struct c *c) { return c->key[0] ^ c->key[63]; }
    void mode_set(struct c *c, const u8 *iv) { memcpy(c->iv, iv, 16); }
    int mode_run(struct c *c, u8 *out) { memcpy(out, c->iv, 16); return table[c->key[9]]; }"""
    assert scan(build(tmp_path, source), "box_start:arg1[:]") == (1, [])


_BEHIND = "struct job { long at; const u8 *key; }; int run(struct job *job) { return table[job->key[job->at & 31]]; }"


def test_a_key_that_no_export_fits_remains(tmp_path):
    source = "void expand(u8 *c, const u8 *k) { for (int i = 0; i < 32; i++) c[i] = k[i & 15] + i; }" + _BEHIND
    report = vectbin.scan(build(tmp_path, source), secrets=["expand:arg1[:]"], targets=["avx2"])
    (reason,) = (site.reason for site in report.sites if site.reason)
    assert reason == "the secret that it leaves in arg0 is not followed into run"


def test_a_sibling_with_an_object_of_another_size_has_readers_of_its_own(tmp_path):
    source = "".join(
        f"""void mac_{name}_start(u8 *c, const u8 *k) {{ for (int i = 0; i < {size}; i++) c[i] = k[i & 15] + i; }}
        int mac_{name}_run(const u8 *c) {{ return table[c[70]]; }}"""
        for name, size in (("short", 96), ("twin", 96), ("long", 192))
    )
    sites = vectbin.scan(build(tmp_path, source), secrets=["mac_short_start:arg1[:]"], targets=["avx2"]).sites
    assert {site.function for site in sites} == {"mac_short_run", "mac_twin_run"}


def test_the_buffer_that_the_secret_comes_in_is_no_handle(tmp_path):
    """What lies behind so many pointers is unidentified memory, which counts as secret."""
    source = """void pw_hash(u8 *word, size_t n, u8 ******deep) { memcpy(word, *****deep, n); word[100] = 0; }
    int pw_check(u8 *word, size_t n) { int x = word[100]; while (n--) x += table[word[n]]; return x; }"""
    report = vectbin.scan(build(tmp_path, source), secrets=["pw_hash:arg0[:]"], targets=["avx2"])
    assert report.entry_points == ("pw_hash",)
