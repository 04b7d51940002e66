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
from vectbin.policy.limits import LARGE_FILE, NAMED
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


def _findings(file, limits=NAMED):
    program = Program(load(file))
    analysis = analyse(Summarizer(program, limits), Policy(), entry_points(program, Policy()), lambda done, total: None)
    return {(program.name(finding.function), finding.channel) for finding in analysis.findings}


@pytest.mark.parametrize(("compiler", "level"), [("gcc", "-O2"), ("gcc", "-Os"), ("clang", "-O2")])
def test_counts_are_public_on_their_writers_evidence(tmp_path, compiler, level):
    source = Path(__file__).with_name("bookkeeping.c").read_text()
    found = _findings(shared_library(tmp_path / "a.so", source, compiler=compiler, flags=[level, "-fPIC"]))
    assert {name for name, channel in found if channel != "call"} == {
        "secret_tested",
        "secret_power",
        "secret_position",
    }
    assert {name for name, channel in found if channel == "call"} - {"tag"} == {"chain"}  # one site may stand for both


@pytest.mark.parametrize(("besides", "leaks"), [("", False), ("kept = text[1];", True), ("saved = text;", True)])
def test_the_environment_is_public_if_it_only_chooses_an_implementation(tmp_path, besides, leaks):
    source = f"""#include <stdlib.h>
    static int slow(int x) {{ return x * 3; }}
    static int fast(int x) {{ return x * 5; }}
    static int first(int x);
    static int (*volatile chosen)(int) = first;
    static volatile char kept; static const char *volatile saved;
    static __attribute__((constructor, noinline)) void choose(void) {{
        const char *text = getenv("CPU");
        while (*text == ' ') text++;
        {besides}
        chosen = *text == 'f' ? fast : slow;
    }}
    static int first(int x) {{ choose(); return chosen(x); }}
    int f(int x) {{ return chosen(x); }}
    int g(const unsigned char *key) {{ return key[0] & 1 ? chosen(1) : 0; }}"""
    found = _findings(shared_library(tmp_path / "a.so", source, flags=["-O1"]))
    assert ("g", "branch") in found
    assert (len(found) > 1) == leaks


def test_a_large_run_follows_a_call_that_reads_many_words(tmp_path):
    words = " ".join(f"x = (x ^ c->words[{n}]) * 3;" for n in range(150))
    source = f"""struct c {{ unsigned words[150]; }};
    __attribute__((noipa)) static unsigned mix(const struct c *c, unsigned x) {{ {words} return x; }}
    int f(const struct c *c) {{ return table[mix(c, 1) >> 24]; }}
    int g(void) {{ static const struct c plain = {{{{1}}}}; return table[mix(&plain, 1) >> 24]; }}
    int h(unsigned key) {{ struct c c = {{{{0}}}}; c.words[149] = key; return table[mix(&c, 1) >> 24]; }}"""
    file = shared_library(tmp_path / "a.so", TABLE + source, flags=["-O1"])
    assert _findings(file, LARGE_FILE) == {("f", "load"), ("h", "load")}


def test_a_digest_is_not_taken_for_its_context_nor_a_descriptor_for_its_name(tmp_path):
    source = """#include <fcntl.h>
    #include <unistd.h>
    struct sum { unsigned long state[2], count; unsigned char block[64]; };
    __attribute__((noipa)) void sum_init(struct sum *c) { c->state[0] = 1, c->count = 0; }
    __attribute__((noipa)) void sum_update(struct sum *c, const unsigned char *in, long n) {
        while (n--) { c->block[c->count++] = *in++; if (c->count == 64) c->state[0] ^= c->block[9], c->count = 0; }
    }
    void sum_file(unsigned long *digest, const char *path) {
        struct sum c; unsigned char bytes[64];
        sum_init(&c), sum_update(&c, bytes, read(open(path, O_RDONLY), bytes, 64));
        digest[0] = c.state[0], digest[2] = ~c.state[0];
    }
    void sum_text(char *text, const unsigned char *key) { text[16] = key[0], text[17] = key[1] + 1; }"""
    assert _findings(shared_library(tmp_path / "a.so", source, flags=["-O1"])) == {("sum_file", "call")}


@pytest.mark.parametrize("word", ["char", "int"])
def test_a_position_that_is_set_from_the_start_of_a_key_is_secret(tmp_path, word):
    source = f"""struct c {{ unsigned at; unsigned char wheel[256]; }};
    void rotor_reset(struct c *c) {{ c->at = 0; }}
    void rotor_set(struct c *c, const unsigned {word} *key) {{ c->at = key[0]; }}
    void rotor_put(struct c *c, unsigned char x) {{ c->wheel[c->at++ & 255] = x; }}"""
    assert _findings(shared_library(tmp_path / "a.so", source, flags=["-O2"])) == {("rotor_put", "store")}
