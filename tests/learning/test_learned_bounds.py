"""What a run shows bounds the sites that the code does not, and a caller that goes past it gets the right result."""

import re

import pytest

import vectbin
from tests.learning.test_learning import printed
from tests.support.build import program, shared_library

LIBRARY = """
typedef struct { unsigned index[64]; } state;
void set_key(state *s, const unsigned *key) { for (int i = 0; i < 64; i++) s->index[i] = key[i]; }
#define SUM(name) int name(state *s, int *table) { \\
    int sum = 0; \\
    for (int i = 0; i < 64; i++) sum = sum * 3 + table[(int)s->index[i]]; \\
    return sum; }
SUM(on_heap) SUM(on_stack)
int downwards(state *s, int *table) { return table[-(long)s->index[1]]; }
void count(state *s, unsigned char *seen) { seen[s->index[2]] += 1; }
int steps(state *s) { int n = 0; for (unsigned x = s->index[3]; x >> 27 != 9; n++) x = x * 69069 + 1; return n; }
"""
HOST = """
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
void set_key(), count();
int on_heap(), on_stack(), downwards(), steps();
static volatile int instructions;
static void on_step(int number) { instructions++; }
#define TOGGLE_TRAP_FLAG __asm__ volatile("pushfq; xorq $256, (%%rsp); popfq" ::: "memory")
int main(int given, char **words) {
    unsigned size = atoi(words[1]), key[64], state[64], seed = 0;
    int *heap = malloc(4 * size), stack[size];
    unsigned char *seen = calloc(size, 1);
    for (char *c = words[2]; *c; c++) seed = seed * 31 + *c;
    for (int i = 0; i < size; i++) heap[i] = stack[i] = i * i + 7;
    for (int i = 0; i < 64; i++) key[i] = (seed = seed * 69069 + 1) / 65536 % size;
    set_key(state, key), count(state, seen);
    printf("%d %d %d\\n", on_heap(state, heap), on_stack(state, stack), seen[key[2]]);
    if (given > 4) {
        signal(SIGTRAP, on_step);
        TOGGLE_TRAP_FLAG;
        int rounds = steps(state);
        TOGGLE_TRAP_FLAG;
        printf("%d %d\\n", rounds, instructions);
    } else if (given > 3)
        printf("%d %d\\n", downwards(state, heap + size - 1), steps(state));
}
"""


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bounds")
    library = shared_library(folder / "libbounds.so", LIBRARY)
    host = str(program(folder / "host", HOST, libraries=[library], flags=["-O2", "-std=gnu17"]))
    (folder / "out").mkdir()
    options = {"secrets": ["set_key:arg1[0:256]"], "commands": [[host, "100", "a", "all"]], "targets": ["avx2"]}
    return host, library, vectbin.harden(library, folder / "out" / library.name, **options)


def test_the_facts(case):
    found = re.findall(r'"(object|range|loop) 0x\w+ <=? (\d+)"', case[2].policy.text)
    steps = int(printed([case[0], "100", "a", "all"], case[1].parent).split()[-1])
    assert {*found} == {("object", "408"), ("object", "104"), ("range", "512"), ("loop", str(1 << steps.bit_length()))}


def test_they_bound_what_they_can(case):
    report = case[2]
    assert {site.function for site in report.hardened if site.kind != "branch"} == {"on_heap", "on_stack", "count"}
    assert {site.function for site in report.remaining} == {"downwards", "steps"}
    assert {x.function for x in report.assumptions if "run showed" in x.rule} == {"on_heap", "on_stack", "count"}


def test_a_loop_runs_to_its_line_from_the_first_call_on(case):
    host, library, report = case
    bound = int(re.search(r'"loop 0x\w+ <= (\d+)"', report.policy.text)[1])
    runs = (printed([host, "100", key, "count", "steps"], library.parent / "out").split()[-2:] for key in "abcdefgh")
    instructions = {int(rounds): int(count) for rounds, count in runs}
    within = [count for rounds, count in instructions.items() if rounds < bound]
    assert len(within) > 2
    assert {*within} == {within[0]}
    assert instructions[max(instructions)] > within[0]


@pytest.mark.parametrize("size", ["3", "100", "50000"])
def test_any_caller_gets_the_right_result(case, size):
    host, library, _ = case
    for command in ([host, size, key, "all"] for key in "abcd"):
        assert printed(command, library.parent / "out") == printed(command, library.parent)
