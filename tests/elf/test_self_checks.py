"""A file that may check itself gets a warning, and an ordinary one gets none."""

from pathlib import Path

import pytest

from tests.elf.copying import STARTED, compile_file, rewrite, run
from tests.support import build
from vectbin.elf.read import load
from vectbin.elf.record import embed
from vectbin.report.self_checks import warnings

_WORK = "int work(int x) { return x * 7; }\n"
_SUM = "for (int i = 0; i < n; i++) sum += p[i]; return sum;"
READERS = {
    "one byte": "int check(int n) { return *(unsigned char *)work == 0xcc; }",
    "a loop": f"int check(int n) {{ const char *p = (const char *)work; int sum = 0; {_SUM} }}",
    "a helper": f"__attribute__((noinline)) int add(const char *p, int n) {{ int sum = 0; {_SUM} }}"
    "int check(int n) { return add((const char *)work, n) == 5; }",
}


@pytest.mark.parametrize("flags", ["-O2 -fPIC -shared", "-O0 -fPIE -pie", "-O1 -fno-pie -no-pie"])
@pytest.mark.parametrize("name", READERS)
def test_code_that_reads_code(name: str, flags: str, tmp_path: Path) -> None:
    file = build.program(tmp_path / "file", _WORK + READERS[name] + "int main() {}", flags=flags.split())
    (warning,) = warnings(load(file))
    assert "as data" in warning


def test_pointers_to_functions_and_tables_in_the_code_are_no_sign(tmp_path: Path) -> None:
    source = """
    struct A { int f(); int x; };
    int A::f() { return x; }
    __attribute__((noipa)) int call(A *a, int (A::*m)()) { return (a->*m)(); }
    __attribute__((section(".text#"))) static const char table[4] = {1, 2, 3, 5};
    int use(A *a, int n) { return call(a, &A::f) + table[n]; }
    """
    assert warnings(load(build.shared_library(tmp_path / "liba.so", source, language="c++", compiler="g++"))) == []
    assert warnings(load(run("gcc", "-print-file-name=libnettle.so.8").strip())) == []


@pytest.mark.parametrize(("ending", "signs"), [("ud2", 0), ("ret", 1), ("jmp work", 1)])
def test_a_path_ends_at_a_call_that_never_returns(ending: str, signs: int, tmp_path: Path) -> None:
    """Rust leaves a formatter's address on the stack for a panic, and keeps a string there on the path after it."""
    compare = "test rdi, rdi; jz 1f; lea rax, [rip + work]; mov [rsp - 8], rax; call [rip + slot]\n"
    compare += "1: mov rcx, [rsp - 8]; cmp word ptr [rcx], 0x2e2e; ret"
    bodies = {"work": "ret", "panic": ending, "compare": compare}
    source = "".join(build.asm_function(name, body, exported=False) for name, body in bodies.items())
    library = build.shared_library(tmp_path / "liba.so", source + ".data\nslot: .quad panic", language="asm")
    assert len(warnings(load(library))) == signs


@pytest.mark.parametrize("name", [".liba.so.hmac", "liba.so.hmac", "liba.chk", "liba.so.sig"])
def test_a_checksum_beside_the_file(name: str, tmp_path: Path) -> None:
    library = build.shared_library(tmp_path / "real" / "liba.so", _WORK)
    library.with_name(name).touch()
    (tmp_path / "link").symlink_to(library)
    for path in (library, tmp_path / "link"):
        (warning,) = warnings(load(path))
        assert warning.startswith(name)


def test_signatures_inside_the_file(tmp_path: Path) -> None:
    library = build.shared_library(tmp_path / "liba.so", '__attribute__((section(".rodata.x"))) const char a = 1;')
    data = library.read_bytes()
    for ending, sign in ((b"0\x82~Module signature appended~\n", "appended signature"), (b"abc", "3 bytes")):
        library.write_bytes(data + ending)
        (warning,) = warnings(load(library))
        assert sign in warning
    library.write_bytes(data + bytes(100))
    assert warnings(load(library)) == []
    library = build.shared_library(tmp_path / "libb.so", '__attribute__((section(".hmac"))) const char a[32] = {1};')
    assert "'.hmac'" in warnings(load(library))[0]


def test_a_program_still_finds_what_was_appended_to_it(tmp_path: Path) -> None:
    source = """
    #include <stdio.h>
    int main(int count, char **words) {
        char text[8] = "";
        FILE *self = fopen(words[0], "rb");
        fseek(self, -7, SEEK_END), fread(text, 1, 7, self), puts(text);
    }
    """
    program = compile_file(tmp_path / "program", source)
    program.write_bytes(program.read_bytes() + b"payload")
    rewrite(program, [])
    program.write_bytes(embed(program.read_bytes(), b"record"))
    assert run(program) == STARTED + "payload\n"
