"""What shows that a table can be read without masks, and what bounds an index that the code does not."""

import pytest

import vectbin
from tests.support import build
from tests.support.objects import Case, build_driver, failures, in_assembly, remaining
from tests.support.run import run_native
from vectbin.emit.descriptor import supported
from vectbin.results import assumptions

_LOOKUP = "mov ecx, edx; and ecx, 63; mov eax, [rdi+rcx*4]"
_LOOP = _LOOKUP + "; xor r8d, r8d; 1: add eax, [rdi+r8*4]; {}; 2: add r8, 1; cmp r8, {}; jb 1b; 3: ret"
_ON_PUBLIC = "bt rsi, r8; jnc"
PROVEN = {
    "loop": Case(_LOOP.format("nop", 64), 256),
    "loop_with_an_arm": Case(_LOOP.format(f"{_ON_PUBLIC} 2f; rol eax, 3", 64), 256),
}
UNPROVEN = {
    "short_loop": Case(_LOOP.format("nop", 63)),
    "loop_with_a_break": Case(_LOOP.format(f"{_ON_PUBLIC} 3f", 64)),
    "arm_that_skips": Case(_LOOP.format(f"{_ON_PUBLIC} 2f; add r8, 1", 64)),
    "later_table_on_one_path": Case(f"{_LOOKUP}; test esi, 1; jz 1f; movzx esi, sil; add eax, [rdi+rsi*4+256]; 1: ret"),
}


def _harden(folder, cases):
    original = in_assembly(folder, cases)
    secrets = [f"f_{name}:{place}" for name in cases for place in ("arg0[:]", "arg2")]
    return original, vectbin.harden(original, folder / "hardened.so", secrets=secrets, targets=["sse2"])


def test_a_loop_that_reads_a_table_shows_its_size(tmp_path):
    original, report = _harden(tmp_path, PROVEN)
    assert (len(report.hardened), remaining(report)) == (len(PROVEN), [])
    assert assumptions.READABLE_ARGUMENT in {guess.rule for guess in report.assumptions}
    assert failures(build_driver(tmp_path), original, PROVEN) == []


def test_what_may_stop_short_shows_nothing(tmp_path):
    _, report = _harden(tmp_path, UNPROVEN)
    assert (report.hardened, len(report.remaining)) == ((), len(UNPROVEN))


def test_only_the_last_of_an_arguments_tables_remains(tmp_path):
    _, report = _harden(tmp_path, {"two": Case(f"{_LOOKUP}; jmp 1f; nop; 1: add eax, [rdi+rcx*4+256]; ret")})
    assert len(report.hardened) == 1
    assert [site.policy_lines[0] for site in report.remaining] == ['owned = ["f_two:arg0[256:512]"]']


_CALLER = """
#include <stdio.h>
#include <stdlib.h>
unsigned f(unsigned *state);
int main(int count, char **words) {
    static unsigned state[300];
    for (int i = 0; i < 300; i++) state[i] = 1000 + i;
    for (int i = 1; i < count; i++) state[0] = atoi(words[i]), printf("%u ", f(state));
}
"""
_GIVEN_TABLES = """
static const unsigned one[256] = {[7] = 70, [255] = 25}, two[256] = {[7] = 700, [255] = 250};
__attribute__((noipa)) static unsigned find(const unsigned *table, unsigned char index) { return table[index]; }
unsigned f(unsigned *state) { return find(one, *state) + find(two, *state); }
"""


def _run(folder, source, indices, **options):
    original = build.shared_library(folder / "original" / "libf.so", source)
    report = vectbin.harden(original, folder / "libf.so", **options)
    assert (len(report.hardened), remaining(report)) == (1, [])
    caller = build.program(folder / "caller", _CALLER, libraries=[original])
    printed = run_native([caller, *indices.split()], env={"LD_LIBRARY_PATH": str(folder)}).stdout
    return printed, {guess.rule for guess in report.assumptions}


def test_a_whole_file_run_sweeps_the_tables_that_the_callers_pass(tmp_path):
    printed, guesses = _run(tmp_path, _GIVEN_TABLES, "7 255 1", targets=["sse2"])
    assert printed == "770 275 0 " and assumptions.CALLERS_RANGE in guesses


@pytest.mark.parametrize("wanted", supported())
def test_declared_bytes_bound_an_index_and_a_stray_one_still_works(wanted, tmp_path):
    source = "unsigned f(unsigned *state) { return state[state[0] + 1L]; }"
    printed, guesses = _run(
        tmp_path, source, "0 254 255 298", secrets=["f:arg0[:]"], owned=["f:arg0[0:1024]"], targets=[wanted]
    )
    assert printed == "1001 1255 1256 1299 " and assumptions.OBJECT_RANGE in guesses
