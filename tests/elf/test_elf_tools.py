"""After packaging tools, an output still runs and finds its program headers, also by their offset."""

import subprocess

import pytest

import vectbin
from tests.elf.copying import STARTED, address_of, compile_file, drop_section_headers, rewrite, run
from tests.support.build import shared_library
from vectbin.elf import headers as elf
from vectbin.elf import notes
from vectbin.elf.read import load
from vectbin.errors import InputError

WORK = """
#include <elf.h>
extern const Elf64_Ehdr __ehdr_start __attribute__((visibility("hidden")));
static volatile char large[32 << 20];
__attribute__((noinline)) const Elf64_Phdr *work(int *count) {
    *count = __ehdr_start.e_phnum + large[*count];
    return (const void *)((const char *)&__ehdr_start + __ehdr_start.e_phoff);
}
"""
MAIN = """
#define _GNU_SOURCE
#include <link.h>
#include <stdio.h>
#include <sys/auxv.h>
const Elf64_Phdr *work(int *);
static int agrees(struct dl_phdr_info *module, size_t size, void *_) {
    int count = 0;
    return work(&count) == module->dlpi_phdr && count == module->dlpi_phnum;
}
int main() {
    const Elf64_Phdr *given = (const void *)getauxval(AT_PHDR);
    int stacks = 0;
    for (int i = 0; i < getauxval(AT_PHNUM); i++) stacks += given[i].p_type == PT_GNU_STACK;
    printf("%d %d", dl_iterate_phdr(agrees, 0), stacks);
}
"""
HUGE = ["-Wl,-z,max-page-size=0x200000,-z,noseparate-code"]
SHARED, FIXED = ["-shared", "-fPIC"], ["-no-pie", "-fno-pie"]
KINDS = {
    "library": SHARED,
    "library-gold": [*SHARED, "-fuse-ld=gold"],
    "library-lld": [*SHARED, "-fuse-ld=lld"],
    "library-mold": [*SHARED, "-fuse-ld=mold"],
    "library-bare": [*SHARED, "-nostdlib"],
    "library-bare-lld": [*SHARED, "-nostdlib", "-fuse-ld=lld", "-Wl,--hash-style=gnu,--build-id=none"],
    "library-bare-gold": [*SHARED, "-nostdlib", "-fuse-ld=gold"],
    "library-huge": [*SHARED, *HUGE, "-Wl,-e,work"],
    "pie": [],
    "pie-lld": ["-fuse-ld=lld"],
    "pie-mold": ["-fuse-ld=mold"],
    "pie-relr": ["-Wl,-z,pack-relative-relocs,--hash-style=both"],
    "fixed": FIXED,
    "fixed-gold": [*FIXED, "-fuse-ld=gold"],
    "fixed-lld": [*FIXED, "-fuse-ld=lld"],
    "fixed-mold": [*FIXED, "-fuse-ld=mold"],
    "fixed-exports": [*FIXED, "-rdynamic", "-Wl,--whole-archive,-l:libz.a,--no-whole-archive"],
    "fixed-huge": [*FIXED, *HUGE],
    "static": ["-static"],
    "static-huge": ["-static", *HUGE],
    "static-lld": ["-static", "-fuse-ld=lld"],
    "static-pie": ["-static-pie"],
    "static-musl": ["-static"],
}
STRIPS = [["strip"], ["llvm-strip"], ["eu-strip"]]
PATCHES = [["patchelf", "--set-rpath", "/a/long/path" * 40], ["patchelf", "--add-needed", "libm.so.6"]]
SONAME = ["patchelf", "--set-soname", "libanother-name.so.1"]
INTERPRETER = ["patchelf", "--set-interpreter", "/lib64/../lib64/ld-linux-x86-64.so.2"]


def build(kind, folder, work=WORK, flags=None):
    """The file to change, and the program that uses it."""
    flags, compiler = flags or KINDS[kind], "musl-gcc" if "musl" in kind else "gcc"
    if "-shared" not in flags:
        return (compile_file(folder / "program", MAIN + work, *flags, compiler=compiler),) * 2
    library = compile_file(folder / "libwork.so", work, *flags)
    return library, compile_file(folder / "program", MAIN, library)


def copy_work(file):
    return rewrite(file, [address_of(load(file), "work")])


def after(tools, file, program, data):
    """What the program prints, on this kernel and under qemu."""
    file.write_bytes(data)
    for tool in tools:
        done = subprocess.run([*tool, file], capture_output=True, text=True)
        if done.returncode or done.stderr:
            return done.stderr
    runs = (subprocess.run([*way, program], capture_output=True, text=True) for way in ([], ["qemu-x86_64"]))
    return [done.stdout for done in runs]


@pytest.mark.parametrize("kind", KINDS)
def test_tools_leave_an_output_working(kind, tmp_path):
    file, program = build(kind, tmp_path)
    original = copy_work(file)
    output = file.read_bytes()
    assert len(output) < 1.2 * len(original.data) + (24 << 10)
    assert output.index(load(file).build_id) < 2 * elf.PAGE or not original.build_id
    patches = [] if "static" in kind else [*PATCHES, SONAME if "library" in kind else INTERPRETER]
    # Each run of patchelf takes room, and after three or four it moves the code of a bare library, hardened or not.
    runs = patches[: 1 if "bare" in kind else None]
    chains = [[], *([tool] for tool in (*STRIPS, *patches)), [*STRIPS, *runs], [*runs, STRIPS[2]]]
    for tools in chains:
        got = after(tools, file, program, output)
        if got != [STARTED + "1 1"] * 2:
            # The tools have faults of their own. patchelf leaves `__ehdr_start` behind in a fixed program.
            before = after(tools, file, program, original.data)
            is_refused = isinstance(before, str) and isinstance(got, str)
            assert tools and (is_refused or got == [STARTED + text for text in before]), (tools, got, before)
        elif tools:
            assert notes.read(elf.Headers(file.read_bytes()), notes.MARK) is not None


@pytest.mark.parametrize("kind", ["library", "library-lld", "pie"])
def test_an_input_that_patchelf_has_changed(kind, tmp_path):
    file, program = build(kind, tmp_path)
    run(*PATCHES[0], file)
    copy_work(file)
    assert after([PATCHES[1]], file, program, file.read_bytes()) == [STARTED + "1 1"] * 2


@pytest.mark.parametrize("kind", ["library", "pie", "fixed"])
def test_a_file_without_sections(kind, tmp_path):
    file, program = build(kind, tmp_path, WORK.replace("32 << 20", "1 << 16"))
    function = address_of(load(file), "work")
    drop_section_headers(file)
    rewrite(file, [function])
    assert after([], file, program, file.read_bytes()) == [STARTED + "1 1"] * 2


def test_a_whole_output_keeps_its_record_and_added_relocations(tmp_path):
    source = """int inner(int x) { return x * 3; }
    int outer(int secret, int x) { return secret & 1 ? inner(x) + 1 : x; }"""
    library = compile_file(tmp_path / "libf.so", source, *SHARED)
    main = 'int outer(int, int); int main() { __builtin_printf("%d", outer(1, 5)); }'
    program = compile_file(tmp_path / "program", main, library)
    original = library.rename(tmp_path / "original.so")
    assert vectbin.harden(original, library, secrets=["outer:arg0"], targets=["sse2"]).exit_status == 0
    relocations, output = load(library).relocations, library.read_bytes()
    assert len(relocations) > len(load(original).relocations)
    for tools in ([*STRIPS], [*PATCHES, SONAME]):
        assert after(tools, library, program, output) == ["16"] * 2
        assert load(library).relocations == relocations
        assert vectbin.scan(library).rescan.confirmed == 1


def test_a_library_with_an_entry_address_is_not_padded(tmp_path):
    flags = ["-O2", "-Wl,-e,work,-z,max-page-size=0x200000,-z,noseparate-code,-z,norelro"]
    file = shared_library(tmp_path / "libold.so", "int calls; int work(int x) { return x * 7 + calls++; }", flags=flags)
    image = load(file)
    assert image.entry and image.segments[-1].start > 2 << 20
    rewrite(file, [address_of(image, "work")])
    assert load(file).hardened and file.stat().st_size < 64 << 10


def test_padding_has_a_limit(tmp_path):
    file, _ = build("library", tmp_path, WORK.replace("32 << 20", "1 << 29"))
    function = address_of(load(file), "work")
    drop_section_headers(file)
    with pytest.raises(InputError, match=r"libwork.so: has no room for more program headers.* 512 MiB"):
        rewrite(file, [function])
