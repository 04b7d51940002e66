"""Exception handlers get the stack and registers that the unwinder gives them, from calls and from traps."""

import pytest

import vectbin
from tests.emit.subjects import C_TABLE, Pair
from tests.support import build
from tests.support.run import run_native
from vectbin.cfg.recover import Program
from vectbin.elf.read import load

HEAD = f"""{C_TABLE}
#define EXPORT extern "C" unsigned long
typedef unsigned long word;
void fail(long, long, long, long, long, long, long, long, long, long), note(long);
"""
CALLS = """
EXPORT pushed_range(word secret, long n) {
    volatile long a = 3, mask = n * 51, b = 3, c = 3, d = 3, e = 3;
    try { fail(n, 2, 3, 4, 5, 6, n, n, n, n); } catch (int) { return table[secret & 255 & mask] + a + b + c + d + e; }
    return 0;
}
EXPORT pushed_secret(word secret, long n) {
    volatile long a = 1, kept = secret, b = 1;
    try { fail(n, 2, 3, 4, 5, 6, n, n, n, n); } catch (...) { return table[kept & 255] + a + b; }
    return 0;
}
EXPORT several(word secret, long n) {
    word sum = table[secret & 255];
    for (long i = 0; i < n; i++) {
        try { if (i & 1) note(i); } catch (char) { sum += 5; } catch (int) { sum += table[secret >> i & 255]; }
        try { note(n - i); } catch (long) { sum *= 3; } catch (int) { sum ^= 77; }
    }
    return sum;
}
"""
TRAPS = """
EXPORT divided(word secret, long n) {
    word a = n * 3, b = n * n, c = n ^ 5, d = b + 11, e = a * b;
    asm("" : "+r"(a), "+r"(b), "+r"(c), "+r"(d), "+r"(e));
    try { return secret * 99 / (word)(n - 1) + a + b + c + d + e; } catch (int) { return a ^ b << 1 ^ c << 2 ^ d ^ e; }
}
EXPORT loaded(word secret, long n) {
    try { return *(volatile word *)(n & 1 ? nullptr : (word *)table); } catch (int) { return table[secret & 255]; }
}
EXPORT between_calls(word secret, long n) {
    word index = 0;
    try { note(0), index = secret & 255, n = *(volatile word *)(n & 1 ? nullptr : table), index = 1, note(0); }
    catch (int) { return table[index]; }
    return n;
}
static inline __attribute__((always_inline)) word peek(long n) { return *(volatile word *)(n & 1 ? nullptr : table); }
word cleaned;
EXPORT cleanup(word secret, long n) {
    struct Look { word index; __attribute__((always_inline)) ~Look() { cleaned = table[index & 255]; } } look{0};
    note(0), look.index = secret, n = peek(n), look.index = 1, note(0);
    return n + cleaned;
}
EXPORT beside(word secret, long n) {
    word x = n * 7, y = table[secret & 255];
    try { y += table[y & 255], x = *(volatile word *)(n & 1 ? nullptr : table), y = table[y & 255]; }
    catch (int) { return x + y; }
    return x ^ y;
}
"""
UNSAFE = """
EXPORT faulting_lookup(word secret, long n) {
    const unsigned *volatile at = n & 1 ? nullptr : table;
    try { return at[secret & 255]; } catch (int) { return n * 5; }
}
EXPORT decoy(word secret, long n) {
    const unsigned *volatile at = n & 1 ? nullptr : table;
    try { if (secret & 1) n += *(volatile unsigned *)at; } catch (int) { return 9; }
    return n;
}
EXPORT secret_divisor(word secret, long n) {
    try { return n / (secret & 3); } catch (int) { return 100 + n; }
}
"""
CALLER = r"""
#include <signal.h>
#include <stdio.h>
#include <dlfcn.h>
void fail(long n, long, long, long, long, long, long, long, long, long) { if (n & 1) throw 1; }
void note(long n) { if (n == 1) throw 1; if (n == 2) throw 2L; if (n == 3) throw 'c'; }
int main(int, char **names) {
    struct sigaction action = {};
    action.sa_handler = [](int) { throw 1; }, action.sa_flags = SA_NODEFER;
    sigaction(SIGFPE, &action, 0), sigaction(SIGSEGV, &action, 0);
    void *library = dlopen(*++names, RTLD_NOW);
    while (*++names)
        for (long n = 0; n < 6; n++)
            for (unsigned long secret = 0; secret < 256; secret += 37)
                try { printf("%lx ", ((unsigned long (*)(unsigned long, long))dlsym(library, *names))(secret, n)); }
                catch (...) { printf("thrown "); }
}
"""


@pytest.fixture(scope="module")
def caller(tmp_path_factory):
    output = tmp_path_factory.mktemp("handlers") / "caller"
    return build.program(output, CALLER, language="c++", compiler="g++", flags=["-O1", "-rdynamic"])


def names_in(source):
    return [part.partition("(")[0] for part in source.split("EXPORT ")[1:]]


def check(folder, caller, source, command, **options):
    compiler, *flags = command.split()
    original = build.shared_library(folder / "libh.so", HEAD + source, language="c++", compiler=compiler, flags=flags)
    names, hardened = names_in(source), folder / "hardened.so"
    report = vectbin.harden(original, hardened, secrets=[f"{name}:arg0" for name in names], **options)
    before, after = (run_native([caller, file, *names]) for file in (original, hardened))
    assert before.returncode == 0 and (after.returncode, after.stdout) == (0, before.stdout)
    return Pair(original, hardened, report)


def functions_of(sites, *kinds):
    return {site.function for site in sites if site.kind in kinds}


@pytest.mark.parametrize(
    "command",
    ["clang++ -O2", "clang++ -O1 -fno-omit-frame-pointer -fbasic-block-sections=all", "g++ -O2", "g++ -Os"],
)
def test_handlers_of_calls(command, caller, tmp_path):
    pair = check(tmp_path, caller, CALLS, command)
    assert functions_of(pair.report.hardened, "load") == set(names_in(CALLS))
    assert functions_of(pair.report.remaining, "load") == set()


@pytest.mark.parametrize(
    ("level", "options"),
    [("-O2", {}), ("-O0", {}), ("-O1", {"targets": ["sse2"]}), ("-O2", {"targets": ["avx2"], "comp_simp": True})],
    ids=str,
)
def test_handlers_of_traps(level, options, caller, tmp_path):
    report = check(tmp_path, caller, TRAPS + UNSAFE, f"g++ {level} -fnon-call-exceptions", **options).report
    assert functions_of(report.hardened, "load", "division") >= {*names_in(TRAPS), "secret_divisor"}
    # Unoptimised, a handler's calls into the C++ runtime are within reach of the spilled secret.
    remaining = functions_of(report.remaining, "load", "branch", "division")
    assert remaining >= set(names_in(UNSAFE)) and (level == "-O0" or remaining == set(names_in(UNSAFE)))


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_ordinary_code_between_calls_has_no_handler(compiler, tmp_path):
    source = """
    struct Guard { ~Guard(); };
    EXPORT guarded(word *p, long n) { Guard guard; note(n), p[n] = p[0] / n, note(p[1]); return 0; }
    """
    file = build.shared_library(tmp_path / "libh.so", HEAD + source, language="c++", compiler=compiler)
    program = Program(load(file))
    (entry,) = (address for address in program.exports if program.name(address) == "guarded")
    blocks = program.function(entry).blocks.values()
    assert any(block.landing_pad for block in blocks) and not any(block.may_trap for block in blocks)
