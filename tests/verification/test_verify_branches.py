"""A branch that parts two traces hides nothing behind it, and is blamed for nothing behind it."""

import pytest

import vectbin
from tests.support.build import program, shared_library

SOURCE = """
#include <setjmp.h>
typedef const volatile unsigned char *key;
volatile unsigned char table[256], sink;
#define CALLED __attribute__((noinline, noipa))
CALLED void public_work(int n) { for (int i = 0; i < n; i++) sink = table[i]; }
CALLED void leak(key k) { sink = table[k[9]]; }
CALLED void second_branch(key k) { if (k[9] & 1) sink = 1; }
CALLED void leave(jmp_buf b) { _longjmp(b, 1); }
CALLED void nest(int n) { if (n) nest(n - 1); sink = 0; }

#define CASE(name, body) void name(key k) { body; public_work(3); } \\
    void name##_leaking(key k) { body; if ((k[0] ^ k[1]) & 1) leak(k); else sink = 2; public_work(3); }
CASE(one_sided, if (k[0] & 1) sink = 1)
CASE(in_a_loop, for (int i = 0; i < 8; i++) { if (k[i] & 1) public_work(40); sink = table[i]; })
CASE(trip_count, for (int i = k[0] & 15; i; i--) public_work(2))
CASE(recursion, nest(k[0] & 7))
CASE(long_jump, jmp_buf b; if (!_setjmp(b) && k[0] & 1) leave(b))
void only_on_one_side(key k) { if (k[0] & 1) leak(k); sink = 0; }
void only_on_the_other(key k) { if (~k[0] & 1) leak(k); sink = 0; }
void two_branches(key k) { if (k[0] & 1) sink = 1; second_branch(k); sink = 0; }
"""
CALLER = """
#include <unistd.h>
void in_a_loop(char *), leak(char *);
int main(int count, char **words) {
    char key[32];
    if (read(0, key, 32) != 32) return 1;
    in_a_loop(key); in_a_loop(key + 8);
    if (count > 1) leak(key);
    return 0;
}
"""
QUIET = ["one_sided", "in_a_loop", "trip_count", "recursion", "long_jump"]
LEAKING = [*(f"{name}_leaking" for name in QUIET), "only_on_one_side", "only_on_the_other"]


@pytest.fixture(scope="module", params=["gcc -O0", "clang -O2"])
def library(request, tmp_path_factory):
    compiler, level = request.param.split()
    return shared_library(
        tmp_path_factory.mktemp("parted") / "libparted.so",
        SOURCE,
        compiler=compiler,
        flags=[level, "-fno-unroll-loops"],
    )


def data_leaks(check):
    assert (check.problem, check.difference) == (None, None)
    return [leak.function for leak in check.leaks if leak.channel != "branch"]


def test_only_the_leak_behind_a_branch_is_seen(library):
    report = vectbin.verify(library, library, secrets=[f"{f}:arg0[0:16]" for f in (*QUIET, *LEAKING, "two_branches")])
    checks = {check.subject: check for check in report.checks}
    assert {leak.function for leak in checks.pop("two_branches").leaks} == {"two_branches", "second_branch"}
    assert {name: data_leaks(check) for name, check in checks.items()} == {
        name: ["leak"] * (name in LEAKING) for name in checks
    }
    assert {name: len(checks[name].leaks) for name in QUIET[:2]} == dict.fromkeys(QUIET[:2], 1)


def test_waiving_a_branch_waives_nothing_else(library, tmp_path):
    policy = tmp_path / "policy.toml"
    policy.write_text('version = 1\nsecret = ["one_sided_leaking:arg0[0:16]", "one_sided:arg0[0:16]"]\n')
    branches = [
        f"{site.address:#x}: ok" for site in vectbin.scan(library, policy=policy).sites if site.kind == "branch"
    ]
    policy.write_text(f"{policy.read_text()}waive = {branches}\n")
    report = vectbin.verify(library, library, policy=policy)
    assert {check.subject: check.verdict for check in report.checks} == {
        "one_sided": "holds",
        "one_sided_leaking": "leaks",
    }


def test_later_calls_of_a_command_are_compared(library):
    caller, functions = program(library.with_name("caller"), CALLER, libraries=[library]), ["in_a_loop", "leak"]
    for words, expected in ([], []), (["leak"], ["leak"]):
        (check,) = vectbin.verify(library, library, functions=functions, command=[str(caller), *words]).checks
        assert (data_leaks(check), len(check.leaks)) == (expected, 1 + len(expected))
