"""An executable with no policy: the analysis starts at `main`, and what is read is secret."""

import pytest

import vectbin
from tests.policy.conftest import TABLE
from tests.support.build import program
from vectbin.results import assumptions

HEAD = f"""#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>
{TABLE}
#define READER(name, ...) __attribute__((noipa)) int name(int n) \\
    {{ unsigned char b[64] = {{0}}, *k = b; __VA_ARGS__; return table[k[0]]; }}
"""
READERS = {
    "read": "read(0, b, 16)",
    "pread": "pread(n, b, n, 0)",
    "recv": "recv(n, b, 16, 0)",
    "readv": "struct iovec v = {b, 16}; readv(0, &v, 1)",
    "fread": "fread(b, 1, n, stdin)",
    "fread_unlocked": "fread_unlocked(b, 2, n, stdin)",
    "fgets": "fgets((char *)b, n, stdin)",
    "getc": "b[0] = getc(stdin)",
    "getchar": "b[0] = getchar()",
    "getc_unlocked": "b[0] = getc_unlocked(stdin)",
    "getline": "char *line = 0; size_t size = 0; getline(&line, &size, stdin); k = (unsigned char *)line",
    "scanf": 'int x; scanf("%d", &x); b[0] = x',
    "syscall": 'long r; asm volatile("syscall" : "=a"(r) : "a"(0), "D"(0), "S"(b), "d"(8) : "rcx", "r11", "memory")',
    "number": "syscall(0, 0, b, 16)",
    "mmap": "k = mmap(0, 64, PROT_READ, MAP_PRIVATE, n, 0)",
    "recvmsg": "struct iovec v = {b, 16}; struct msghdr m = {.msg_iov = &v, .msg_iovlen = 1}; recvmsg(n, &m, 0)",
}
KINDS = [["-fPIE", "-pie"], ["-fno-pie", "-no-pie"], ["-static"], ["-static-pie"]]


def lookups(report):
    return [site for site in report.sites if site.kind == "load"]


@pytest.mark.parametrize(
    "command", ["gcc -pie", "gcc -pie -D_FORTIFY_SOURCE=2", "gcc -pie -fno-plt", "gcc -static", "musl-gcc -static"]
)
def test_each_way_to_read_gives_a_secret(tmp_path, command):
    compiler, *flags = command.split()
    source = "".join(f"READER(by_{name}, {code})\n" for name, code in READERS.items())
    source += "READER(no_input, b[0] = n)\n"
    source += f"int main(int n) {{ return no_input(n) + {' + '.join(f'by_{name}(n)' for name in READERS)}; }}"
    report = vectbin.scan(program(tmp_path / "a", HEAD + source, compiler=compiler, flags=["-O2", "-w", *flags]))
    in_table = [site for site in lookups(report) if site.extent and site.extent.size == 256]
    assert len({site.function for site in in_table}) == len(READERS)


@pytest.mark.parametrize("flags", KINDS, ids=" ".join)
def test_a_stripped_program_is_hardened_from_main(tmp_path, run_hardened, flags):
    source = """int main(int n, char **words) {
        unsigned char k[2] = {0}, odd = table[(unsigned char)words[0][0]];
        if (fread(k, 1, 2, stdin) != 2) return 99;
        return table[k[0]] + 8 * table[k[1]] + odd;
    }"""
    original = program(tmp_path / "a", HEAD + source, flags=["-O2", *flags])
    report = vectbin.harden(original)
    assert "main" in report.entry_points
    assert [(site.function, site.status) for site in report.sites] == [("main", "hardened")] * 3
    for data, status in ((b"\0\2", 25), (b"\xc8\1", 20), (b"", 99)):
        (tmp_path / "input").write_bytes(data)
        files = [report.output, tmp_path / "input"]
        assert run_hardened(["/bin/sh", "-c", 'exec "$0" < "$1"', *files], files=files).returncode == status


def test_the_arguments_are_secret_unless_the_inputs_are_listed(tmp_path, policy):
    source = "int main(int n, unsigned char **words) { return table[words[1][0]] + table[words[1][1]]; }"
    original = program(tmp_path / "a", HEAD + source)
    assert [site.secret for site in vectbin.scan(original).sites] == ["main:arg1[8]->[0:1]", "main:arg1[8]->[1:2]"]
    report = vectbin.scan(original, policy=policy(inputs=["stdin"]))
    assert report.sites == ()
    assert assumptions.PUBLIC_COMMAND_LINE in {guess.rule for guess in report.assumptions}
    assert len(vectbin.scan(original, functions=["main"]).sites) == 2
    assert len(vectbin.scan(original, secrets=["main:arg1[:]->[1:2]"]).sites) == 1


@pytest.mark.parametrize("flags", KINDS[:2], ids=" ".join)
def test_the_environment_and_options_are_secret(tmp_path, flags):
    source = """READER(variable, k = environ[n])
    READER(option, k = optarg)
    int main(int n, char **words, unsigned char **more) { return variable(n) + option(n) + table[more[0][0]]; }"""
    report = vectbin.scan(program(tmp_path / "a", HEAD + source, flags=["-O2", "-w", *flags]))
    assert [site.extent.size for site in report.sites] == [256] * 3


def test_a_thread_and_a_reader_in_a_table_are_entry_points(tmp_path):
    source = """READER(in_table, read(0, b, 1))
    int (*commands[])(int) = {in_table, abs};
    void *worker(void *shared) { return (void *)(long)table[getchar() & 255]; }
    int main(int n) { pthread_t t; pthread_create(&t, 0, worker, 0); return commands[n](n); }"""
    assert len(lookups(vectbin.scan(program(tmp_path / "a", HEAD + source, flags=["-O2", "-w"])))) == 2


_BY_KEY = "unsigned char key[16]; int by_key(const char *a, const char *b) { return key[*a & 15] - key[*b & 15]; }"
_FILL = "void *fill(void *p) { read(0, p, 16); return 0; }"
_THREAD = "char b[16] = {0}; pthread_t t; pthread_create(&t, 0, fill, b); pthread_join(t, 0);"
DETOURS = {
    "wide": ("", "int b[16] = {0}; fgetws(b, 16, stdin);"),
    "thread": (_FILL, _THREAD),
    "sort": (_BY_KEY, "char b[16] = {n, 1, 2}; read(0, key, 16); qsort(b, 16, 1, by_key);"),
    "other import": (_BY_KEY, "char b[16] = {n}; long m = 9; read(0, key, 16); lsearch(b + 15, b, &m, 1, by_key);"),
    "fixed": ("char b[4096] __attribute__((aligned(4096)));", "mmap(b, 4096, 1, MAP_FIXED | MAP_PRIVATE, 0, 0);"),
    "end of a copy": ("", "char b[64] = {0}; read(0, mempcpy(b, words[0], n), 16);"),
    "token": ("", 'char b[64], *s; strcpy(b, words[0]); read(0, strtok_r(b, " ", &s), 16);'),
}


@pytest.mark.parametrize(
    ("name", "link"), [*((name, "-pie") for name in DETOURS), ("thread", "-static"), ("sort", "-static")]
)
def test_input_that_takes_a_detour_through_the_c_library(tmp_path, name, link):
    helpers, body = DETOURS[name]
    source = f"#include <string.h>\n{helpers} int main(int n, char **words) {{ {body} return table[b[8] & 255]; }}"
    report = vectbin.scan(program(tmp_path / "a", HEAD + source, flags=["-O2", "-w", "-fno-builtin", link]))
    assert "main" in {site.function for site in lookups(report)}


def test_a_program_at_a_fixed_address_that_reads_through_a_pointer(tmp_path):
    source = """struct node { long (*get)(int, void *, long); } *head;
    __attribute__((noipa)) void keep(void *get) { head = malloc(8); head->get = get; }
    __attribute__((constructor)) void start(void) { keep(read); }
    int main(void) { unsigned char k[4] = {0}; head->get(0, k, 4); return table[k[1]]; }"""
    flags = ["-O2", "-w", "-no-pie", "-fno-pie"]
    assert lookups(vectbin.scan(program(tmp_path / "a", HEAD + source, flags=flags)))


def test_a_small_musl_program_that_only_maps_its_input(tmp_path):
    source = "int main(void) { return table[((unsigned char *)mmap(0, 4096, PROT_READ, MAP_PRIVATE, 0, 0))[40]]; }"
    original = program(tmp_path / "a", HEAD + source, compiler="musl-gcc", flags=["-O2", "-static", "-s"])
    assert lookups(vectbin.scan(original))


def test_a_switch_with_no_guard_keeps_the_cases_after_a_cold_one(tmp_path):
    source = """__attribute__((cold, noipa)) void rare(void) { puts("rare"); }
    __attribute__((noipa)) int pick(unsigned m, const unsigned char *k) {
        switch (m) {
        case 0: return k[0] + 1; case 1: rare(); return 7; case 2: return table[k[1]];
        case 3: return k[2] * 3; case 4: return k[3] ^ 5; case 5: return k[5] - 9;
        default: __builtin_unreachable();
        }
    }
    int main(int n) { unsigned char b[16]; read(0, b, 16); return pick(n, b); }"""
    assert len(lookups(vectbin.scan(program(tmp_path / "a", HEAD + source, flags=["-O2", "-w"])))) == 1


@pytest.mark.parametrize(
    ("inputs", "secrets"),
    [
        (["stdin"], {"bytes read from standard input"}),
        (["5"], {"bytes read from descriptor 5", "bytes read from a file"}),
        (["files"], {"bytes read from descriptor 5", "bytes read from a file"}),
        (["1"], set()),
        ([], set()),
    ],
)
def test_a_policy_chooses_the_inputs(tmp_path, policy, inputs, secrets):
    source = """__attribute__((noipa)) void fill(int from, void *to) { read(from, to, 4); }
    READER(first, fill(0, b)) READER(second, fill(5, b))
    READER(third, fread(b, 1, 4, fopen("settings", "r"))) READER(fourth, b[0] = getc(stdin))
    int main(int n) { return first(n) + second(n) + third(n) + fourth(n); }"""
    original = program(tmp_path / "a", HEAD + source, flags=["-O2", "-w"])
    assert {site.secret for site in lookups(vectbin.scan(original, policy=policy(inputs=inputs)))} == secrets


def test_input_is_public_beside_declared_secrets_unless_named(make_library, policy):
    file = make_library("long read(); int f(int x) { unsigned char c; read(0, &c, 1); return table[c]; }")
    assert vectbin.scan(file, policy=policy(secret=["f:arg0"])).sites == ()
    assert len(vectbin.scan(file, policy=policy(secret=["f:arg0"], inputs=["stdin"])).sites) == 1


def test_main_does_not_find_its_own_secrets_on_entry(tmp_path):
    source = """volatile unsigned char kept; void at_end(void) { exit(table[kept]); }
    int main() { int before = table[kept]; atexit(at_end); kept = getchar(); write(1, "done", 4); return before; }"""
    (site,) = lookups(vectbin.scan(program(tmp_path / "a", HEAD + source, flags=["-O2", "-w"])))
    assert site.function != "main"
