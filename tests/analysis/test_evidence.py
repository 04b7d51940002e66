"""Inference takes an input for secret unless it is shown to be a pointer, a length or a mode."""

from pathlib import Path

import pytest

import vectbin
from tests.support.build import asm_function, shared_library
from vectbin.analysis.interproc.summarize import Summarizer
from vectbin.analysis.taint.entry_points import entry_points
from vectbin.analysis.taint.findings import analyse
from vectbin.cfg.recover import Program
from vectbin.elf.read import load
from vectbin.policy.model import Policy

SOURCE = Path(__file__).with_name("evidence.c").read_text()
TABLE = "static const unsigned char table[256] = {1, 2, 3, [200] = 4};\n"


@pytest.mark.parametrize("level", ["-O0", "-O2", "-O3", "-Os"])
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_every_compiler_gets_the_same_answer(tmp_path, compiler, level):
    program = Program(load(shared_library(tmp_path / "a.so", SOURCE, compiler=compiler, flags=[level])))
    analysis = analyse(Summarizer(program), Policy(), entry_points(program, Policy()), lambda done, total: None)
    names = set(map(program.name, program.exports))
    leaking = {program.name(finding.function) for finding in analysis.findings} - {"chosen_set"}
    assert leaking == {name for name in names if name.startswith("secret_")}


@pytest.mark.parametrize(("count", "leaks"), [("key & 15", True), ("key", False)])
def test_a_few_bits_that_are_a_length_to_a_callee_do_not_make_the_whole_public(tmp_path, count, leaks):
    source = f"""static __attribute__((noipa)) void walk(char *out, long n) {{ while (n--) *out++ ^= 1; }}
    long f(long key, char *out) {{ walk(out, {count}); return key * key; }}"""
    assert bool(vectbin.scan(shared_library(tmp_path / "a.so", source, flags=["-O1"])).sites) == leaks


def test_writers_count_even_if_they_are_no_entry_points(tmp_path):
    file = shared_library(tmp_path / "a.so", SOURCE, flags=["-O2"])
    report = vectbin.scan(file, functions=["public_rounds", "public_mode", "secret_chosen"])
    assert {site.function for site in report.sites} == {"secret_chosen"}


@pytest.mark.parametrize("functions", [[], ["first", "second", "other"]], ids=["whole file", "named"])
@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_a_global_that_is_handed_out_is_secret(tmp_path, level, functions):
    source = """static unsigned char own[16] = {1};
    static struct { unsigned char key[16], iv[16]; } state;
    void *buffer(void) { return &state; }
    void step(void) { own[3]++; }
    int first(void) { return table[state.key[1]]; }
    int second(int i) { int x = 0; for (i = 0; i < 16; i++) x += table[state.iv[i]]; return x; }
    int other(void) { return table[own[3]]; }"""
    file = shared_library(tmp_path / "a.so", TABLE + source, flags=[level])
    assert {site.function for site in vectbin.scan(file, functions=functions).sites} == {"first", "second"}


def test_a_scan_of_the_output_keeps_what_was_inferred(tmp_path):
    source = """unsigned char key[16];
    int f(unsigned char x, unsigned char *out, long n) { while (n--) out[n] = table[x ^ key[n & 15]]; }"""
    report = vectbin.harden(shared_library(tmp_path / "a.so", TABLE + source, flags=["-O1"]))
    assert (len(report.hardened), report.exit_status) == (1, 0)
    assert vectbin.scan(report.output).rescan.confirmed == 1


def test_a_loop_over_some_bits_of_a_byte_has_their_bound(tmp_path):
    body = """movzx edx, byte ptr [rdi]; mov ecx, edx; and ecx, 7; and edx, 7; jz 2f; xor edx, edx
    1: imul esi, esi; inc edx; cmp edx, ecx; jne 1b
    2: mov eax, esi; ret"""
    report = vectbin.harden(shared_library(tmp_path / "a.so", asm_function("f", body), language="asm"))
    assert ([site.bound for site in report.hardened], report.exit_status) == ([None, "proven"], 0)
