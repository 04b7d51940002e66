"""Every kind of file still runs, throws and strips after code is added to it."""

import shutil
from pathlib import Path

import pytest

from tests.elf.copying import STARTED, address_of, compile_file, drop_section_headers, rewrite, run
from vectbin.elf import headers as elf
from vectbin.elf.image import Image
from vectbin.elf.read import load
from vectbin.elf.room import SLIDING

# No C++ headers, which would take most of the time. The cleanups and handlers stay in the function's own frame.
WORK = """
struct Count { int *count; ~Count() { ++*count; } };
extern "C" __attribute__((noinline)) int work(void (*callback)(int), int kind, int *cleanups) {
    Count count{cleanups};
    try { callback(kind); } catch (int value) { return value; } catch (const char *text) { return *text; }
    return 0;
}
"""
MAIN = """
extern "C" { int work(void (*)(int), int, int *); int printf(const char *, ...); int backtrace(void **, int); }
static int depth;
static char large[1 << 16];
static void callback(int kind) {
    void *frames[32];
    depth = backtrace(frames, 32);
    if (kind == 1) throw 7;
    if (kind == 2) throw "A";
    if (kind == 3) throw 9L;
}
int main(int count, char **) {
    int cleanups = large[count]++;
    for (int kind = 0; kind < 4; kind++) {
        try { printf("%d ", work(callback, kind, &cleanups)); } catch (long value) { printf("outer %ld ", value); }
    }
    printf("cleanups %d depth %d\\n", cleanups, depth);
}
"""
WHOLE = "-fno-reorder-blocks-and-partition"
HUGE_PAGES = "-Wl,-z,max-page-size=0x200000"

PROGRAMS = {
    "pie": ["-pie", "-fPIE"],
    "non-pie": ["-no-pie", "-fno-pie"],
    "static": ["-static"],
    "static-pie": ["-static-pie"],
    "gold": ["-fuse-ld=gold"],
    "lld": ["-fuse-ld=lld"],
    "mold": ["-fuse-ld=mold"],
    "huge-pages": [HUGE_PAGES],
    "huge-pages-non-pie": [HUGE_PAGES, "-no-pie", "-Wl,-z,noseparate-code"],
    "debug-information": ["-g3", "-Wl,--emit-relocs"],
    "no-sections": [],
    "static-no-sections": ["-static"],
}
LIBRARIES = {
    "plain": [],
    "gold": ["-fuse-ld=gold"],
    "lld": ["-fuse-ld=lld"],
    "mold": ["-fuse-ld=mold"],
    "huge-pages": [HUGE_PAGES, "-Wl,-z,noseparate-code"],
    "relr": ["-Wl,-z,pack-relative-relocs"],
    "noseparate-code": ["-Wl,-z,noseparate-code"],
    "no-notes": ["-Wl,--build-id=none"],
    "cet-now": ["-fcf-protection", "-Wl,-z,ibt,-z,shstk,-z,now"],
    "no-init": ["-nostartfiles"],
    "no-init-no-room": ["-nostartfiles", "-fuse-ld=lld"],
    "large-model": ["-mcmodel=large"],
    "no-sections": [],
}


@pytest.fixture(scope="module")
def main_object(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return compile_file(tmp_path_factory.mktemp("main") / "main.o", MAIN, "-c", "-fPIC", compiler="g++")


@pytest.mark.parametrize("kind", PROGRAMS)
def test_program(kind: str, main_object: Path, tmp_path: Path) -> None:
    program = compile_file(tmp_path / "program", WORK, main_object, WHOLE, *PROGRAMS[kind], compiler="g++")
    assert load(program).is_program
    check(program, program, sections="no-sections" not in kind)


@pytest.mark.parametrize("kind", LIBRARIES)
def test_library(kind: str, main_object: Path, tmp_path: Path) -> None:
    library = compile_file(tmp_path / "libwork.so", WORK, "-shared", "-fPIC", WHOLE, *LIBRARIES[kind], compiler="g++")
    run("g++", main_object, library, "-o", tmp_path / "program")
    assert not load(library).is_program
    check(library, tmp_path / "program", sections=kind != "no-sections")


def test_clang(main_object: Path, tmp_path: Path) -> None:
    program = compile_file(tmp_path / "program", WORK, main_object, compiler="clang++")
    check(program, program)


def test_landing_pads_may_stay_in_the_old_code(main_object: Path, tmp_path: Path) -> None:
    program = compile_file(tmp_path / "program", WORK, main_object, compiler="g++")
    expected = run(program)
    rewrite(program, [address_of(load(program), "work")], move_pads=False)
    assert run(program) == STARTED + expected


def test_exception_specifications_and_noexcept_keep_their_meaning(tmp_path: Path) -> None:
    source = """
    #include <exception>
    #include <unistd.h>
    __attribute__((noipa)) void fail(int kind) { if (kind) throw kind; throw 'x'; }
    extern "C" __attribute__((noipa)) void listed(int kind) throw(long, int) { fail(kind); }
    extern "C" __attribute__((noipa)) void never(int kind) noexcept { fail(kind); }
    int main() {
        std::set_unexpected([] { throw 5L; });
        std::set_terminate([] { write(1, "terminate", 9); _exit(0); });
        try { listed(1); } catch (int) { write(1, "int ", 4); }
        try { listed(0); } catch (long) { write(1, "unexpected ", 11); }
        void (*volatile call)(int) = never;
        try { call(1); } catch (...) { write(1, "escaped", 7); }
    }
    """
    program = compile_file(tmp_path / "program", source, "-std=c++14", WHOLE, compiler="g++")
    image = load(program)
    rewrite(program, [address_of(image, "listed"), address_of(image, "never")])
    assert run(program) == STARTED + "int unexpected terminate"


def test_a_program_finds_its_headers_under_qemu(main_object: Path, tmp_path: Path) -> None:
    program = compile_file(tmp_path / "program", WORK, main_object, WHOLE, "-static", compiler="g++")
    expected = run(program)
    rewrite(program, [address_of(load(program), "work")])
    assert run("qemu-x86_64", program) == STARTED + expected


@pytest.mark.parametrize(
    ("name", "function", "call", "expected"),
    [
        ("libbearssl.so.0", "br_sha256_init", "((void (*)(void *))f)(b), b[80]", 0x67),
        ("libtomcrypt.so.1", "sha256_init", "((void (*)(void *))f)(b), b[8]", 0x67),
        ("libmbedcrypto.so.7", "mbedtls_sha256_starts_ret", "((void (*)(void *, int))f)(b, 0), b[8]", 0x67),
        ("libnettle.so.8", "nettle_sha256_init", "((void (*)(void *))f)(b), b[0]", 0x67),
        ("libcrypto.so.3", "SHA256_Init", "((void (*)(void *))f)(b), b[0]", 0x67),
    ],
)
def test_debian_library(name: str, function: str, call: str, expected: int, tmp_path: Path) -> None:
    library = Path(shutil.copy(run("gcc", f"-print-file-name={name}").strip(), tmp_path / name))
    source = f"""
    #include <dlfcn.h>
    #include <stdio.h>
    unsigned char b[1024];
    int main() {{ void *f = dlsym(dlopen("{library}", RTLD_NOW), "{function}"); printf("%d", ({call})); }}
    """
    program = compile_file(tmp_path / "program", source)
    address = address_of(load(library), function)
    check_kept(rewrite(library, [address]), load(library), address)
    assert run(program) == f"{STARTED}{expected}"
    run("strip", library)
    assert run(program) == f"{STARTED}{expected}"


def check(file: Path, program: Path, *, sections: bool = True) -> None:
    expected = run(program)
    assert expected.startswith("0 7 65 outer 9 cleanups 4 depth")
    function = address_of(load(file), "work")
    if not sections:
        drop_section_headers(file)
    original = rewrite(file, [function])
    check_kept(original, load(file), function)
    assert run(program) == STARTED + expected
    if not sections:
        return
    run("readelf", "--all", "--wide", file)
    output = file.read_bytes()
    # llvm-strip refuses a static program, hardened or not.
    for strip in ("strip", "llvm-strip") if original.headers.program(elf.PT_DYNAMIC) else ("strip",):
        file.write_bytes(output)
        run(strip, file)
        assert run(program) == STARTED + expected
        assert load(file).hardened


def check_kept(old: Image, new: Image, function: int) -> None:
    assert new.hardened and not old.hardened
    assert new.symbols == old.symbols
    assert new.relocations == old.relocations
    first, *others = old.segments
    assert new.segments[0].start <= first.start and first.end <= new.segments[0].end
    assert list(new.segments[1 : len(old.segments)]) == others
    assert not any(segment.writable and segment.executable for segment in new.segments)
    assert described(old) <= described(new)

    *kept, copy = new.frames
    assert kept == list(old.frames)
    assert any(start <= copy.start and copy.end <= end for start, end in new.code_ranges)
    frame = old.frames.at(function)
    assert frame is not None
    states = {frame.state_at(address) for address in range(frame.start, frame.end)}
    assert {state for _, state in copy.rows} == states


def described(image: Image) -> set[tuple[int, int, int, int]]:
    """The other program headers. Those that may slide count without their addresses."""
    programs = (p for p in image.headers.programs if p.type not in (elf.PT_LOAD, elf.PT_PHDR, elf.PT_GNU_EH_FRAME))
    return {(p.type, p.flags, p.size, 0 if p.type in SLIDING else p.address) for p in programs}
