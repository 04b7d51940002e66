"""Generated inputs, what a policy says of them, and calls that go wrong."""

import shutil

import pytest

import vectbin
from tests.support.build import shared_library
from vectbin.cli import main

SOURCE = """
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>
#include <x86intrin.h>
typedef unsigned char byte;
const byte table[256] = {1, 2, 3};
struct context { long magic; const byte *table; byte key[16]; };
void set_key(struct context *c, const byte *key, int bits) {
    c->magic = 1000 * bits; c->table = table; memcpy(c->key, key, 16);
}
struct context *new_context(const byte *key) { struct context *c = malloc(sizeof *c); set_key(c, key, 128); return c; }
void open_context(struct context **c, const byte *key) { *c = new_context(key); }
int use_context(const struct context *c) { if (c->magic != 128000) abort(); return c->table[c->key[3]]; }
int by_key_size(const byte *key, int bits) { return bits == 192 ? table[key[0]] : -1; }
int length_first(size_t n, const byte *data) { int sum = 0; while (n--) sum += table[data[n]]; return sum; }
struct stream { int count; const byte *data; };
int through_a_field(const struct stream *s) { return table[s->data[s->count]]; }
int on_the_stack(long a, long b, long c, long d, long e, long f, long g, const byte *key) { return table[key[g]]; }
int by_value(long index) { return table[index]; }
int by_float(float x, double y) { return table[(int)x] + table[(int)y]; }
int if_small(unsigned long index) { return index < 200 ? table[index] : -1; }
int counting(unsigned long n) { int x = 0; for (volatile long i = n; i > 0 || n << 1 > 99; i--) x++; return x; }
int constant(void) { return table[1]; }
int dividing(int divisor) { return 1000 / divisor; }
byte global_key[16];
int from_a_global(void) { return table[global_key[9]]; }
int past_the_end(const byte *key) { return key[16]; }
int in_the_c_library(const char *key) { return strlen(key); }
int jumping(const byte *key) { jmp_buf b; if (!_setjmp(b)) _longjmp(b, 1); return table[key[0]]; }
int salted(const byte *key, byte *salt) { return getrandom(salt, 8, 0) + key[0]; }
int unrepeatable(const byte *key) { return key[0] + __rdtsc(); }
int endless(const byte *key) { for (;;) sleep(key[0] + 100); }
int removing(const byte *key, const char *path) { return unlink(path) + key[0]; }
int exiting(const byte *key) { exit(0); }
int rare_crash(const byte *key) { return key[0] == 77 && key[1] > 100 ? *(volatile int *)8 : 0; }
int slow_on_zero(const byte *key) { for (volatile int i = key[0] ? 0 : 2000; i; i--); return 0; }
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return shared_library(tmp_path_factory.mktemp("inputs") / "libinputs.so", SOURCE)


@pytest.fixture
def check(library, tmp_path):
    def run(function, *lines, secrets=(), **options):
        policy = tmp_path / "policy.toml"
        policy.write_text("\n".join(["version = 1", "[[verify.calls]]", f'function = "{function}"', *lines]))
        functions = [] if secrets else [function]
        report = vectbin.verify(library, library, functions=functions, secrets=secrets, policy=policy, **options)
        assert report.exit_status == 1 or report.checks[0].verdict == "holds"
        return report.checks[0]

    return run


def test_typical_interfaces_need_no_policy(library):
    functions = ["by_key_size", "length_first", "through_a_field", "on_the_stack", "jumping"]
    report = vectbin.verify(library, library, functions=functions)
    found = {check.subject: (check.problem, {leak.channel for leak in check.leaks}) for check in report.checks}
    assert found == {function: (None, {"load"}) for function in functions}


def test_leak_in_an_import_is_placed_there(check):
    assert {leak.module for leak in check("in_the_c_library").leaks} == {"libc.so.6"}


@pytest.mark.parametrize(
    "line",
    [
        'setup = ["set_key(arg0, secret[16], 128)"]',
        'setup = ["arg0 = new_context(secret[16])"]',
        'setup = ["open_context(&arg0, secret[16])"]',
        'values = { "arg0[0:8]" = 128000, "arg0[8:16]" = "&table" }',
    ],
)
def test_policy_prepares_a_context(check, line):
    found = check("use_context", line)
    assert (found.problem, [leak.function for leak in found.leaks]) == (None, ["use_context"])


def test_crash_of_the_original_comes_with_lines_for_the_policy(library, capsys):
    assert main(["verify", str(library), str(library), "--function", "use_context"]) == 1
    text = capsys.readouterr().out
    assert "the original aborted" in text
    assert '[[verify.calls]]\n      function = "use_context"' in text


def test_range_of_a_secret(check):
    assert check("by_value", secrets=["by_value:arg0"]).inputs == ("secret arg0 in 0..15",)
    assert "SIGFPE" in check("dividing", secrets=["dividing:arg0"]).problem
    found = check("dividing", "ranges = { arg0 = [1, 255] }", secrets=["dividing:arg0"])
    assert (found.problem, found.verdict) == (None, "leaks")


@pytest.mark.parametrize(("function", "loads"), [("by_value", 1), ("if_small", 1), ("by_float", 2)])
def test_inferred_secret_that_comes_by_value_is_varied(check, function, loads):
    found = check(function)
    assert (found.problem, [leak.channel for leak in found.leaks].count("load")) == (None, loads)


def test_secret_count_is_narrowed(check):
    found = check("counting", secrets=["counting:arg0"])
    assert (found.problem, found.inputs) == (None, ("secret arg0 in 0..15",))


def test_secret_global_and_waiver(library, tmp_path):
    policy = tmp_path / "policy.toml"
    policy.write_text('version = 1\nfunctions = ["from_a_global"]\nsecret = ["global:global_key"]\n')
    (leak,) = vectbin.verify(library, library, policy=policy).checks[0].leaks
    policy.write_text(f'{policy.read_text()}waive = ["{leak.address:#x}: reviewed"]\n')
    (check,) = vectbin.verify(library, library, policy=policy).checks
    assert (check.verdict, check.waived_leaks) == ("holds", (leak,))


def test_wrong_value_in_a_global_is_a_difference(tmp_path):
    source = 'int total; void add(const char *key) { total += key[0] + %d; __asm__ volatile("" :: "a"(0)); }'
    old, new = (shared_library(tmp_path / f"lib{number}.so", source % number) for number in (1, 2))
    assert vectbin.verify(old, new, functions=["add"]).checks[0].difference.startswith("the data at 0x")


def test_copy_elsewhere_finds_the_libraries_beside_the_original(tmp_path):
    needed = shared_library(tmp_path / "vendor" / "libneeded.so", "int twice(int x) { return 2 * x; }")
    source = "int twice(int); int f(const char *key) { return twice(*key); }"
    old = shared_library(needed.with_name("libold.so"), source, flags=[str(needed), "-Wl,-rpath,$ORIGIN"])
    assert vectbin.verify(old, shutil.copy(old, tmp_path), functions=["f"]).exit_status == 0


def test_size_puts_a_guard_page_behind_the_buffer(check):
    assert "offset 16 of arg0, which has 16 bytes" in check("past_the_end", "sizes = { arg0 = 16 }").problem


def test_addresses_and_random_bytes_in_results_are_no_difference(library):
    report = vectbin.verify(library, library, functions=["set_key", "new_context", "salted"])
    assert [(check.verdict, check.results_compared > 1000) for check in report.checks] == [("holds", True)] * 3


@pytest.mark.parametrize(
    ("function", "problem"),
    [
        ("unrepeatable", "differ between two runs"),
        ("exiting", "exited with status 0"),
        ("rare_crash", "crashed with SIGSEGV"),
    ],
)
def test_call_that_shows_nothing_is_no_pass(check, function, problem):
    assert problem in check(function, secrets=[f"{function}:arg0[0:2]"]).problem


def test_time_out_is_no_pass(check):
    assert "did not finish within 0.5 s" in check("endless", timeout=0.5).problem


def test_generated_call_cannot_change_files(check, tmp_path):
    kept = tmp_path / "kept"
    kept.touch()
    assert "system call 87" in check("removing", f'values = {{ arg1 = "text:{kept}" }}').problem
    assert kept.exists()


def test_no_secret_is_no_pass(library):
    report = vectbin.verify(library, library, functions=["constant"])
    assert (report.exit_status, report.untested) == (1, "no input is secret")


def test_timing_sees_a_gross_leak(check):
    timing = check("slow_on_zero", timing=True).timing
    assert timing.leaks


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("size = {}", "unknown key 'size'; did you mean 'sizes'"),
        ("sizes = { arg0 = 0 }", "a size is a number of bytes"),
        ("sizes = { key = 16 }", "expected argN"),
        ('values = { "arg0[0:1]" = 256 }', "does not suit a field of 1 bytes"),
        ('values = { arg0 = "&missing" }', "has no 'missing'"),
        ("ranges = { arg0 = [2, 1] }", "the least and the greatest"),
        ('setup = ["set_kye(arg0)"]', "did you mean 'set_key'"),
        ('setup = ["set_key(key)"]', "'key' is not an argument"),
        ('returns = "char"', "'returns' is one of"),
    ],
)
def test_bad_setting_names_its_line(check, line, message):
    with pytest.raises(vectbin.InputError, match=f"policy.toml:4: .*{message}"):
        check("use_context", line)
