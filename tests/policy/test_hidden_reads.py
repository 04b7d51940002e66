"""Input that arrives by no direct call must not give a clean result."""

import pytest

import vectbin
from tests.policy.conftest import TABLE
from tests.policy.test_programs import HEAD, lookups
from tests.support.build import program

OWN_LIBRARY = """
struct stream { long (*fill)(void *); };
static long from_input(void *to) {
    long r; asm volatile("syscall" : "=a"(r) : "a"(0), "D"(0), "S"(to), "d"(8) : "rcx", "r11", "memory"); return r;
}
struct stream input = {from_input}, *volatile current = &input;
__attribute__((noipa)) int main(void) { unsigned char b[8] = {0}; BODY; return table[b[0]]; }
asm(".globl _start; _start: lea main(%rip), %rdi; call begin; hlt;"
    "begin: call *%rdi; mov %eax, %edi; mov $60, %eax; syscall; hlt");
"""
BARE = ["-O2", "-static", "-nostdlib", "-fno-stack-protector", "-fno-asynchronous-unwind-tables"]


def test_an_unknown_c_library_is_followed_through_its_stream(tmp_path):
    body = '-DBODY=struct stream *s = current; asm("not %0; not %0" : "+r"(s)); s->fill(b)'
    report = vectbin.scan(program(tmp_path / "a", TABLE + OWN_LIBRARY, flags=[*BARE, body]))
    assert [site for site in lookups(report) if site.function == "main"]
    assert [site for site in report.sites if "may read input" in (site.reason or "") and site.function == "main"]


def test_a_read_that_is_not_reached_remains(tmp_path, policy):
    file = program(tmp_path / "a", TABLE + OWN_LIBRARY, flags=[*BARE, "-DBODY="])
    (site,) = vectbin.scan(file).sites
    assert (site.kind, site.instruction, site.status) == ("unanalysed", "syscall", "remaining")
    assert vectbin.scan(file, policy=policy(inputs=[])).sites == ()


@pytest.mark.parametrize(("method", "found"), [("read", 1), ("own", 1), ("write", 0)])
def test_a_pointer_may_lead_to_a_reader(tmp_path, method, found):
    source = """long own(int from, void *to, size_t n) { return fread(to, 1, n, stdin); }
    __attribute__((noipa)) int use(long (**methods)(), int n)
        { unsigned char b[8] = {0}; methods[n](0, b, 8); return table[b[0]]; }
    int main(int n) { void **methods = calloc(n, 8); methods[n - 1] = METHOD; return use(methods, n - 1); }"""
    file = program(tmp_path / "a", HEAD + source, flags=["-O2", "-w", f"-DMETHOD={method}"])
    assert len(lookups(vectbin.scan(file))) == 1  # unknown code may fill a secret of its own
    assert sum("may read input" in (site.reason or "") for site in vectbin.scan(file).sites) == found


def test_stream_buffers_are_input(tmp_path):
    source = """#include <iostream>
    static const unsigned char table[256] = {1, 2, 3};
    #define READER(name, code) __attribute__((noipa)) int name() { char b[8] = {}; code; return table[b[0] & 255]; }
    READER(block, std::cin.rdbuf()->sgetn(b, 8))
    READER(byte, b[0] = *std::istreambuf_iterator<char>(std::cin))
    int main(int n, char **) { return n ? block() : byte(); }"""
    report = vectbin.scan(program(tmp_path / "a", source, language="c++", compiler="g++"))
    assert len({site.function for site in lookups(report) if site.extent and site.extent.size == 256}) == 2


def test_an_unknown_import_may_fill_a_secret(tmp_path):
    source = "int main() { unsigned char b[8]; getxattr(0, 0, b, 8); return table[b[0]]; }"
    report = vectbin.scan(program(tmp_path / "a", HEAD + source, flags=["-O2", "-w"]))
    assert len(lookups(report)) == 1


def test_a_musl_program_is_hardened_completely(tmp_path, run_hardened):
    source = """int main(int n) {
        unsigned char k[2] = {0};
        printf("%d\\n", n);
        return fread(k, 1, 2, stdin) == 2 ? table[k[0]] + 8 * table[k[1]] : 99;
    }"""
    report = vectbin.harden(program(tmp_path / "a", HEAD + source, compiler="musl-gcc", flags=["-O2", "-static"]))
    assert [(site.function, site.status) for site in report.sites] == [("main", "hardened")] * 2
    (tmp_path / "input").write_bytes(b"\xc8\1")
    files = [report.output, tmp_path / "input"]
    assert run_hardened(["/bin/sh", "-c", 'exec "$0" < "$1"', *files], files=files).returncode == 20
