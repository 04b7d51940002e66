"""What imports return or fill, and what their models must not leave out."""

import pytest

import vectbin
from tests.support.build import program, shared_library
from vectbin.errors import InputError

_HEAD = """#define _GNU_SOURCE
#include <immintrin.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
static const unsigned char table[256] = {1, 2, 3};
long derive(void *to, long size);
static int scan(const char *format, ...) { va_list list; va_start(list, format); return vscanf(format, list); }
#define SUBJECT(name, ...) int name(void) { unsigned char b[64] = {0}, *k = b; __VA_ARGS__; return table[k[8]]; }
"""
_MESSAGE = "k = malloc(16); struct iovec *v = malloc(16); *v = (struct iovec){k, 16};"
_SECRET = {
    "getrandom": "getrandom(b, 16, 0)",
    "getentropy": "getentropy(b, 16)",
    "arc4random_buf": "arc4random_buf(b, 16)",
    "rand": "b[8] = rand()",
    "rdrand": "_rdrand64_step((unsigned long long *)(b + 8))",
    "syscall": "syscall(SYS_getrandom, b, 16, 0)",
    "getenv": 'k = (unsigned char *)getenv("KEY")',
    "getauxval": "k = (unsigned char *)getauxval(AT_RANDOM)",
    "filled": "derive(b, 16)",
    "returned": "b[8] = derive(0, 0)",
    "capacity": "char *line = 0; size_t room = 0; getline(&line, &room, stdin); memcpy(b, line, room & 63)",
    "second_message": _MESSAGE + "struct mmsghdr m[2] = {[1].msg_hdr = {0, 0, v, 1}}; recvmmsg(0, m, 2, 0, 0)",
    "control_data": "k = malloc(16); struct msghdr m = {.msg_control = k, .msg_controllen = 16}; recvmsg(0, &m, 0)",
    "peer": "k = malloc(16); socklen_t n = 16; recvfrom(0, b, 1, 0, (void *)k, &n)",
    "seventh_field": 'k = malloc(16); scanf("%c%c%c%c%c%c%16c", b, b, b, b, b, b, k)',
    "listed_field": 'k = malloc(16); scan("%16c", k)',
    "allocated_field": 'scanf("%ms", &k)',
}
_PUBLIC = {
    "count": "k = malloc(16); b[8] = getrandom(k, 16, 0); k = b",
    "presence": 'b[8] = getenv("KEY") != 0',
    "time": "b[8] = time(0)",
    "aligned": "posix_memalign((void **)&k, 64, 64); k[8] = getpid()",
}


@pytest.fixture(scope="module", params=["gcc -O2", "clang -O0"])
def library(request, tmp_path_factory):
    compiler, level = request.param.split()
    source = _HEAD + "".join(f"SUBJECT(by_{name}, {code})\n" for name, code in (_SECRET | _PUBLIC).items())
    source += "int at_offset(unsigned char key) { unsigned char b = 0; pread(3, &b, 1, key); return table[b]; }"
    path = tmp_path_factory.mktemp("imports") / "a.so"
    return shared_library(path, source, compiler=compiler, flags=[level, "-w", "-mrdrnd"])


def looking_up(report):
    return {site.function.removeprefix("by_") for site in report.sites if site.kind == "load"}


def test_inference_takes_what_imports_bring_for_secret(library):
    report = vectbin.scan(library, functions=[f"by_{name}" for name in _SECRET | _PUBLIC])
    assert looking_up(report) == set(_SECRET)


def test_only_what_is_named_is_secret_otherwise(library):
    assert looking_up(vectbin.scan(library, secrets=[f"by_{name}:arg0" for name in ("getrandom", "filled")])) == set()


@pytest.mark.parametrize(
    ("place", "found"),
    [("getrandom:arg0[:]", {"getrandom"}), ("derive:arg0[0:16]", {"filled"}), ("derive:arg0[16:32]", set())],
)
def test_an_import_is_named_for_what_it_fills(library, place, found):
    assert looking_up(vectbin.scan(library, secrets=[place])) == found


def test_the_output_remembers_a_named_import(library, tmp_path):
    report = vectbin.harden(library, tmp_path / "out.so", secrets=["getentropy:arg0[:]"])
    assert [(site.function, site.status) for site in report.sites] == [("by_getentropy", "hardened")]
    assert not vectbin.scan(tmp_path / "out.so").remaining


def test_an_import_fills_no_argument_that_is_passed_by_value(library):
    with pytest.raises(InputError, match="name the bytes that it fills"):
        vectbin.scan(library, secrets=["getrandom:arg0"])


def test_a_file_offset_shows_and_chooses_what_is_read(library):
    assert [site.kind for site in vectbin.scan(library, secrets=["at_offset:arg0"]).sites] == ["call", "load"]


def test_a_spilled_secret_pointer_is_no_base_for_a_sweep(tmp_path):
    source = """__attribute__((noinline)) static void clear(int *p) { *p = 0; }
    void f(int **rows, unsigned char key) { clear(rows[key]); }"""
    file = shared_library(tmp_path / "a.so", source, flags=["-O0"])
    assert "store" in {site.kind for site in vectbin.harden(file, secrets=["f:arg1"]).remaining}


@pytest.mark.parametrize("compiler", ["gcc", "musl-gcc"])
def test_a_linked_c_library_brings_the_same_secrets(tmp_path, compiler):
    source = """#include <stdlib.h>
    #include <sys/random.h>
    char *secure_getenv(const char *);
    static const unsigned char table[256] = {1, 2, 3};
    int main() {
        unsigned char made[4];
        int sum = table[*getenv("A") & 255];
        sum += table[*secure_getenv("B") & 255];
        getrandom(made, 4, 0);
        return sum + table[made[1]];
    }"""
    report = vectbin.scan(program(tmp_path / "a", source, compiler=compiler, flags=["-O2", "-static"]))
    found = sorted(site.secret.split()[1] for site in report.sites if site.kind == "load" and site.function == "main")
    assert [name.removeprefix("secure_") for name in found if "env" in name] == ["getenv"] * 2
    assert len(found) == 3


def test_listing_the_inputs_leaves_out_the_environment_but_no_random_bytes(library, tmp_path):
    policy = tmp_path / "policy.toml"
    policy.write_text('version = 1\nfunctions = ["by_getenv", "by_getrandom"]\ninputs = []')
    assert looking_up(vectbin.scan(library, policy=policy)) == {"getrandom"}


def test_a_function_that_the_environment_chose_makes_no_caller_a_reader(tmp_path):
    source = """#include <stdlib.h>
    static int one(void) { return 1; } static int two(void) { return 2; } static int (*chosen)(void) = one;
    void choose(void) { if (atoi(getenv("MODE"))) chosen = two; }
    int run(void) { return chosen(); }"""
    report = vectbin.scan(shared_library(tmp_path / "a.so", source), functions=["choose"])
    assert {site.function for site in report.sites} == {"choose"}
