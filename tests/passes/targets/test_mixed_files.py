"""One file for several targets, on CPUs that qemu-user imitates."""

import subprocess

import pytest
from elftools.elf.elffile import ELFFile

import vectbin
from tests.emit.subjects import Pair, address_of, asm_library
from tests.emit.test_emit_entries import SOURCES
from tests.support import build
from tests.support.run import run_native
from vectbin.emit.descriptor import limited, supported, targets_of
from vectbin.errors import InputError

_LIBRARY = """
static const unsigned table[256] = {[0 ... 255] = 5, [7] = 70, [9] = 90};
static void *caller, *early_caller;
__attribute__((noipa)) static unsigned note(unsigned value) { caller = __builtin_return_address(0); return value; }
__attribute__((noipa)) static unsigned inner(unsigned char secret) { return note(table[secret]) + 1; }
unsigned lookup(unsigned char secret) { return inner(secret); }
unsigned unproven(unsigned char secret, const unsigned *from) { return from[secret]; }

/* The loader runs this before the library's initialisers. */
static void *resolve(void) { inner(7); early_caller = caller; return note; }
static unsigned chosen(unsigned) __attribute__((ifunc("resolve")));
void *places(int early) { return early ? early_caller : caller; }
unsigned use_resolver(void) { return chosen(0); }

/* The carry flag is an argument. */
__asm__(".intel_syntax noprefix; .globl with_carry; .type with_carry, @function; with_carry: .cfi_startproc;"
        "movzx edi, dil; lea rax, [rip+table]; mov eax, [rax+rdi*4]; adc eax, 0; ret; .cfi_endproc;"
        ".size with_carry, . - with_carry; .att_syntax");
"""
_PROGRAM = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
unsigned lookup(unsigned char), with_carry(unsigned char), unproven(unsigned char, const unsigned *);
char *places(int);
__asm__("carrying: stc; jmp *with_carry@GOTPCREL(%rip)");
unsigned carrying(unsigned char);
int main(void) {
    Dl_info library;
    unsigned numbers[256] = {[3] = 33}, found = lookup(9);
    dladdr(places(0), &library);
    printf("%u %u %u ", found, carrying(7), unproven(3, numbers));
    printf("%ld %ld", places(1) - (char *)library.dli_fbase, places(0) - (char *)library.dli_fbase);
}
"""
_SECRETS = ["lookup:arg0", "with_carry:arg0", "unproven:arg0"]
OLD_CPU, AVX_CPU, AVX2_CPU = "qemu64", "max,-avx2", "max"


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixed")
    original = build.shared_library(folder / "libf.so", _LIBRARY)
    return build.program(folder / "program", _PROGRAM, libraries=[original])


def _harden(program, *targets):
    output = program.parent / "-".join(targets) / "libf.so"
    output.parent.mkdir()
    return output, vectbin.harden(program.with_name("libf.so"), output, secrets=_SECRETS, targets=targets)


@pytest.fixture(scope="module")
def mixed(program):
    return _harden(program, "sse2", "avx512", "avx2")


def _run(program, library, cpu=None):
    emulator = ["qemu-x86_64", "-cpu", cpu] if cpu else []
    environment = {"LD_LIBRARY_PATH": str(library.parent), "PATH": "/usr/bin"}
    return subprocess.run([*emulator, program], env=environment, capture_output=True, text=True, timeout=60)


def _variants_run(program, library, cpu=None):
    """The copy that the resolver's call ran in, and the one that the program's did."""
    result = _run(program, library, cpu)
    *results, early, late = map(int, result.stdout.split())
    assert (result.returncode, results) == (0, [91, 71, 33])
    with library.open("rb") as file:
        symbols = [
            (s["st_value"], s["st_size"], s.name) for s in ELFFile(file).get_section_by_name(".symtab").iter_symbols()
        ]
    names = (next((name for start, size, name in symbols if 0 <= at - start < size), "") for at in (early, late))
    return [name.partition(".hardened")[2].lstrip(".") if name else "original" for name in names]


@pytest.mark.parametrize(("cpu", "best"), [(OLD_CPU, "sse2"), (AVX_CPU, "sse2"), (AVX2_CPU, "avx2")])
def test_each_cpu_gets_its_best_variant_and_the_lowest_until_then(program, mixed, cpu, best):
    assert _variants_run(program, mixed[0], cpu) == ["sse2", best]


@pytest.mark.parametrize("strip", ["strip", "llvm-strip"])
def test_a_file_with_variables_of_its_own_survives_strip(program, mixed, strip, tmp_path):
    stripped = tmp_path / mixed[0].name
    subprocess.run([strip, mixed[0], "-o", stripped], check=True)
    assert _run(program, stripped, AVX2_CPU).stdout.split()[:3] == ["91", "71", "33"]


@pytest.mark.parametrize("wanted", ["avx512", "avx2", "sse2"])
def test_a_copy_can_be_limited(program, mixed, wanted, tmp_path):
    if wanted not in supported():
        pytest.skip(f"this CPU lacks {wanted}")
    copy = tmp_path / "libf.so"
    copy.write_bytes(limited(mixed[0].read_bytes(), wanted))
    assert _variants_run(program, copy) == ["sse2", wanted]
    assert _variants_run(program, copy, OLD_CPU) == ["sse2", "sse2"]


def test_a_site_is_hardened_only_if_it_is_so_in_every_variant(program, mixed):
    output, report = mixed
    assert report.targets == targets_of(output.read_bytes()) == ("avx512", "avx2", "sse2")
    assert (report.needs_avx512, report.needs_avx2) == (False, False)
    ((function, reason),) = [(site.function, site.reason) for site in report.remaining]
    assert function == "unproven" and reason.startswith("for sse2, nothing shows")
    assert all(f"{name}: " in site.method for site in report.hardened for name in report.targets)
    original = program.with_name("libf.so").read_bytes()
    assert targets_of(original) == ()
    with pytest.raises(InputError, match="no avx2 variant"):
        limited(original, "avx2")


@pytest.mark.parametrize(
    ("targets", "cpu", "lacking"), [(["avx512"], AVX2_CPU, "AVX-512"), (["avx512", "avx2"], AVX_CPU, "AVX2")]
)
def test_a_cpu_that_lacks_every_target_gets_a_message(targets, cpu, lacking, tmp_path):
    source = _LIBRARY.replace("inner(7);", "")
    program = build.program(
        tmp_path / "program", _PROGRAM, libraries=[build.shared_library(tmp_path / "libf.so", source)]
    )
    output, report = _harden(program, *targets)
    assert (report.needs_avx512, report.needs_avx2, report.remaining) == (lacking == "AVX-512", lacking == "AVX2", ())
    result = _run(program, output, cpu)
    assert (result.returncode, result.stdout) == (127, "")
    assert result.stderr == f"libf.so was hardened by vectbin and needs {lacking}, which this CPU or kernel lacks\n"


@pytest.mark.parametrize("options", [{}, {"doit": True}], ids=["plain", "doit"])
def test_a_function_with_no_room_for_a_jump_is_redirected_to_its_selector(options, tmp_path):
    original, output = asm_library(tmp_path, SOURCES["no room"]), tmp_path / "hardened" / "libsubject.so"
    output.parent.mkdir()
    report = vectbin.harden(original, output, secrets=["f:arg0"], targets=["avx2", "sse2"], **options)
    assert report.hardened and not report.remaining
    assert address_of(output, "f") != address_of(original, "f")
    assert Pair(original, output, report).same_output(run_native)
