"""Programs, and libraries under the user's command."""

import subprocess

import pytest

import vectbin
from tests.support.build import program
from tests.verification.subjects import TABLE, cipher

CALLER = """
#include <pthread.h>
#include <stdio.h>
unsigned two_lookups(const unsigned char *);
static void *work(void *key) { printf("%u\\n", two_lookups(key)); return 0; }
int main(int count, char **words) {
    unsigned char key[2] = {0};
    pthread_t thread;
    if (count > 1 && !fread(key, 2, 1, fopen(words[1], "rb"))) return 3;
    work(key);
    pthread_create(&thread, 0, work, key);
    return pthread_join(thread, 0);
}
"""
FILTER = """
#include <unistd.h>
static const unsigned char table[256] = {%s};
__attribute__((noinline))
void substitute(unsigned char *block) { for (int i = 0; i < 8; i++) block[i] = table[block[i]]; }
int main(void) {
    unsigned char block[8];
    while (read(0, block, 8) == 8) { substitute(block); if (write(1, block, 8) != 8) return 1; }
    return 0;
}
""" % ", ".join(map(str, TABLE))  # noqa: UP031


@pytest.fixture(scope="module")
def hardened(original, best_target):
    return vectbin.harden(original, functions=["two_lookups"], targets=best_target).output


@pytest.fixture(scope="module")
def caller(original):
    return program(original.with_name("caller"), CALLER, libraries=[original], flags=["-O2", "-pthread"])


def run(original, other, command, **options):
    report = vectbin.verify(original, other, functions=["two_lookups"], command=command, **options)
    assert report.exit_status == (report.checks[0].verdict != "holds")
    return report.checks[0]


def test_library_through_a_shell_and_threads(original, hardened, caller):
    check = run(original, hardened, ["sh", "-c", f"'{caller}' {{secret}} | cat > {{output}}"])
    assert (check.verdict, [leak.function for leak in check.original_leaks]) == ("holds", ["two_lookups"] * 2)


def test_wrong_output(original, caller, tmp_path):
    check = run(original, cipher(tmp_path, TABLE[::-1]), [str(caller), "{secret}"])
    assert check.difference.startswith("the standard output differs")


def test_command_that_ignores_the_secret_is_no_pass(original, hardened, caller):
    assert "nothing was tested" in run(original, hardened, [str(caller)]).problem


def test_command_that_ignores_the_file_is_no_pass(original, hardened):
    assert "called no entry point" in run(original, hardened, "cat").problem


def test_crash_behind_a_shell_is_no_pass(original, hardened, caller):
    assert "SIGSEGV" in run(original, hardened, ["sh", "-c", f"'{caller}' /no/such/file; true"]).problem


def test_time_out_is_no_pass(original, hardened):
    assert "did not finish within 0.3 s" in run(original, hardened, "sleep 100", timeout=0.3).problem


def test_unknown_program_is_refused(original, hardened):
    with pytest.raises(vectbin.InputError, match="'no-such-program' was not found"):
        run(original, hardened, "no-such-program")


def test_static_program_gets_its_secret_on_standard_input(tmp_path, best_target):
    file = tmp_path / "filter"
    subprocess.run(["gcc", "-O2", "-static", "-xc", "-", "-o", file], input=FILTER, text=True, check=True)
    output = vectbin.harden(file, functions=["substitute"], targets=best_target).output
    report = vectbin.verify(file, output, functions=["substitute"])
    assert (report.exit_status, report.unreached) == (0, ())
    assert {leak.function for leak in report.checks[0].original_leaks} == {"substitute"}


def test_command_is_timed_as_a_whole(original, hardened, caller):
    assert run(original, hardened, [str(caller), "{secret}"], timing=True).timing.trials == 96
