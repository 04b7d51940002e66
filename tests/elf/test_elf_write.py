import resource
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from tests.elf.copying import STARTED, address_of, announcing_startup, compile_file, copying_addition, rewrite, run
from vectbin.elf.layout import Addition, plan_layout
from vectbin.elf.read import load
from vectbin.elf.write import build
from vectbin.errors import InputError, InternalError
from vectbin.support.output_files import write_atomically

PROGRAM = """
__attribute__((noipa)) int work(int x) { return x * x * x + x / 7; }
int main() { return work(0); }
"""


@pytest.fixture
def program(tmp_path: Path) -> Path:
    return compile_file(tmp_path / "program", PROGRAM)


def test_the_output_depends_only_on_the_contents(program: Path) -> None:
    other = program.with_name("other")
    other.write_bytes(program.read_bytes())
    function = address_of(load(program), "work")
    rewrite(program, [function])
    rewrite(other, [function])
    assert program.read_bytes() == other.read_bytes()


def test_an_output_is_not_hardened_again(program: Path) -> None:
    rewrite(program, [])
    with pytest.raises(InputError, match="already hardened"):
        plan_layout(load(program))


def test_a_large_bss_does_not_grow_the_file(tmp_path: Path) -> None:
    program = compile_file(tmp_path / "program", "char b[1 << 28]; int main(int n) { return b[n << 27]++; }")
    rewrite(program, [])
    assert program.stat().st_size < 1 << 16
    assert run(program) == STARTED


def test_function_pointers_stay_equal_across_modules(tmp_path: Path) -> None:
    """This rests on undefined symbols in the program's hash table, which LIEF drops if it rebuilds the table."""
    library = compile_file(tmp_path / "libself.so", "void *self(void) { return self; }", "-shared", "-fPIC")
    source = "void *self(void); int main() { return self() != self; }"
    program = compile_file(tmp_path / "program", source, "-no-pie", "-fno-pie", library)
    rewrite(program, [])
    assert run(program) == STARTED


@pytest.mark.parametrize("flags", [[], ["-Wl,-z,pack-relative-relocs"], ["-fuse-ld=lld"]], ids=["ld", "relr", "lld"])
def test_redirects_and_added_data(flags: list[str], tmp_path: Path) -> None:
    source = """
    int exported(void) { return 0; }
    static int local(void) { return -1; }
    int (*table[])(void) = {exported, local};
    """
    library = compile_file(tmp_path / "libsmall.so", source, "-shared", "-fPIC", *flags)
    source = """
    extern int exported(void), (*table[2])(void);
    int main() { int a = exported(), b = table[0](), c = table[1](); __builtin_printf("%d %d %d", a, b, c); }
    """
    program = compile_file(tmp_path / "program", source, library)
    image = load(library)
    layout = plan_layout(image)
    code = announcing_startup(layout)
    counter = layout.code_address + len(code)
    for opcode in (b"\xff\x05", b"\x8b\x05"):  # inc dword ptr [data]; mov eax, [data]
        code += opcode + (layout.data_address - layout.code_address - len(code) - 6).to_bytes(4, "little", signed=True)
    redirects = {address_of(image, name): counter for name in ("exported", "local")}
    addition = Addition(code + b"\xc3", {}, [], layout.code_address, redirects, data_size=4)
    write_atomically(library, build(image, layout, addition), 0o755)
    assert run(program) == STARTED + "1 2 3"
    run("strip", library)
    assert run(program) == STARTED + "1 2 3"


@pytest.mark.parametrize("stripped", [False, True])
def test_copies_can_be_named(stripped: bool, program: Path) -> None:
    function = address_of(load(program), "work")
    if stripped:
        run("strip", program)
    image = load(program)
    layout = plan_layout(image)
    addition = copying_addition(image, layout, [function])
    copy = addition.frames[0]
    write_atomically(program, build(image, layout, replace(addition, names={copy.start: "work.vectbin"})), 0o755)
    assert f"{copy.start:016x} {copy.end - copy.start:016x} T work.vectbin" in run("nm", "-S", program)
    assert set(image.symbols) < set(load(program).symbols)
    run("strip", program)
    assert run(program) == STARTED


def test_a_wrong_addition_is_our_own_failure(program: Path) -> None:
    image = load(program)
    layout = plan_layout(image)
    function = address_of(image, "work")
    good = copying_addition(image, layout, [function])
    for wrong, cause in [
        (replace(good, startup=function), "not in the added code"),
        (replace(good, patches={function: b"ab", function + 1: b"c"}), "overlaps"),
        (replace(good, patches={layout.code_address: b"a"}), "outside the file"),
        (replace(good, frames=[*good.frames, *good.frames]), "overlaps"),
        (replace(good, frames=[replace(good.frames[0], rows=good.frames[0].rows[::-1])]), "out of order"),
    ]:
        with pytest.raises(InternalError, match=cause):
            build(image, layout, wrong)


def test_the_mode_is_set(tmp_path: Path) -> None:
    write_atomically(tmp_path / "out", b"#!/bin/sh\n", 0o100751)
    assert (tmp_path / "out").stat().st_mode & 0o7777 == 0o751
    subprocess.run([tmp_path / "out"], check=True)


@pytest.mark.parametrize(("name", "cause"), [("missing/out", "No such file"), (".", "a folder")])
def test_an_unwritable_output(name: str, cause: str, tmp_path: Path) -> None:
    with pytest.raises(InputError, match=cause):
        write_atomically(tmp_path / name, b"new", 0o644)
    assert not list(tmp_path.iterdir())


def test_a_failed_write_leaves_the_old_file(tmp_path: Path) -> None:
    path = tmp_path / "out"
    path.write_bytes(b"old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1024, limits[1]))
    try:
        with pytest.raises(InputError, match="too large"):
            write_atomically(path, bytes(4096), 0o644)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]
