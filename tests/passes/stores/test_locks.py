"""A sweep of shared bytes leaves out the lock only where no other thread or process can write to them."""

import pytest

import vectbin
from tests.support import build
from tests.support.macros import break_macro
from tests.support.run import run_native

_LIBRARY = """static long own[8];
void f(long *a, int s) { a[s & 7] = 1; }
void g(int s) { own[s & 7] = 1; }
long own_at(int n) { return own[n]; }"""
_MAIN = """#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>
void f(long *, int), g(int);
long own_at(int);
void *idle(void *unused) { return unused; }
int main(int count, char **words) {
    static long data[8];
    long stack[8] = {0}, *heap = calloc(1 << 20, 8);
    pthread_t thread;
    if (count > 9)
        USE;
    f(data, 1), f(stack, 1), f(heap, 1), g(1), pthread_create(&thread, 0, idle, 0), f(data, 2), g(2);
    printf("%ld%ld%ld %ld %ld%ld", data[1], stack[1], heap[1], own_at(1), data[2], own_at(2));
}"""
_MAP = "mmap(0, 64, 3, MAP_SHARED, 0, 0)"
_RAW = '__asm__ volatile("syscall" : : "a"(39))'


def _harden(folder, source, secrets, flags=()):
    original = build.shared_library(folder / "libf.so", source, flags=["-O2", *flags])
    (folder / "out").mkdir()
    assert vectbin.harden(original, folder / "out" / original.name, secrets=secrets, targets=["sse2"]).exit_status == 0
    return original


def _without_locked_stores(folder, source=_LIBRARY, flags=()):
    """The locked loop is broken, so that it stores nothing."""
    with pytest.MonkeyPatch.context() as patch:
        break_macro(patch, "    cmovne rcx, rax\n", ".ifb \\lock; cmovne rcx, rax; .else; mov rcx, rax; .endif\n")
        return _harden(folder, source, ["f:arg1", "g:arg0"], flags)


def _output(folder, library, source, flags=(), others=()):
    program = build.program(folder / "main", source, flags=["-pthread", *flags], libraries=[library, *others])
    return run_native([program], env={"LD_LIBRARY_PATH": str(library.parent / "out")}).stdout


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return _without_locked_stores(tmp_path_factory.mktemp("locks"))


@pytest.mark.parametrize("flags", ["-Wl,--hash-style=gnu", "-Wl,--hash-style=sysv", "-Wl,--no-as-needed,-lc"])
def test_one_thread_needs_no_lock(flags, tmp_path):
    library = _without_locked_stores(tmp_path, flags=[flags])
    assert _output(tmp_path, library, _MAIN.replace("USE", "")) == "111 1 00"


@pytest.mark.parametrize(
    ("use", "flags", "stored"),
    [
        (_MAP, [], "000 1 00"),
        (_MAP, ["-D_FILE_OFFSET_BITS=64", "-fno-plt"], "000 1 00"),
        (_MAP, ["-no-pie", "-Wl,-z,now"], "000 1 00"),
        ("shmat(0, 0, 0)", [], "000 1 00"),
        ("dlopen(*words, 0)", [], "000 1 00"),
        ("dlsym(0, *words)", [], "000 1 00"),
        ("syscall(9)", [], "000 1 00"),
        ("clone(0, 0, 0, 0)", [], "000 0 00"),
        ("mprotect(0, 0, 7)", [], "000 1 00"),
        (_RAW, [], "000 1 00"),
        (_RAW, ["-no-pie", "-Wl,--hash-style=sysv"], "000 1 00"),
        ('__asm__ volatile("int $0x80")', [], "000 1 00"),
        ("", ["-Wl,-z,execstack"], "000 1 00"),
    ],
)
def test_a_program_that_could_share_memory_gets_the_lock(use, flags, stored, library, tmp_path):
    assert _output(tmp_path, library, _MAIN.replace("USE", use), flags) == stored


@pytest.mark.parametrize("use", [_MAP, _RAW], ids=["mmap", "raw"])
def test_so_does_one_whose_library_could(use, library, tmp_path):
    other = build.shared_library(tmp_path / "libmap.so", f"#include <sys/mman.h>\nvoid map(void) {{ {use}; }}")
    assert _output(tmp_path, library, _MAIN.replace("USE", "{ void map(); map(); }"), others=[other]) == "000 1 00"


def test_a_module_may_lie_below_the_address_that_it_was_linked_for(library, tmp_path):
    source = "#include <unistd.h>\nlong page(void) { return sysconf(_SC_PAGESIZE); }"
    other = build.shared_library(tmp_path / "libhigh.so", source, flags=["-Wl,-Ttext-segment=0x900000000000"])
    assert _output(tmp_path, library, _MAIN.replace("USE", "{ long page(); page(); }"), others=[other]) == "111 1 00"


@pytest.mark.parametrize("use", [_MAP, _RAW, "long syscall(); syscall(9)"], ids=["mmap", "raw", "syscall"])
def test_a_file_that_maps_memory_has_no_private_data(use, tmp_path):
    source = f"#include <sys/mman.h>\n{_LIBRARY} __attribute__((used)) static void map(void) {{ {use}; }}"
    library = _without_locked_stores(tmp_path, source)
    assert _output(tmp_path, library, _MAIN.replace("USE", "")) == "000 0 00"


_RAW_MMAP = """#define mmap(at, size, access, flags, file, offset) ({ \\
    register long r10 __asm__("r10") = flags, r8 __asm__("r8") = file, r9 __asm__("r9") = offset; long rax = 9; \\
    __asm__ volatile("syscall" : "+a"(rax) : "D"(at), "S"(size), "d"(access), "r"(r10), "r"(r8), "r"(r9) \\
                     : "rcx", "r11", "memory"); })"""


@pytest.mark.parametrize("mmap", ["", _RAW_MMAP], ids=["import", "raw"])
def test_another_process_loses_no_write_to_a_page_mapped_over_a_variable(mmap, tmp_path):
    library = _harden(tmp_path, "void bump(unsigned char *t, unsigned char k) { t[k]++; }", ["bump:arg1"])
    main = """#include <stdio.h>
    #include <sys/mman.h>
    #include <sys/wait.h>
    #include <unistd.h>
    MMAP
    void bump(unsigned char *, unsigned char);
    static _Atomic int page[1024] __attribute__((aligned(4096)));
    int main(void) {
        mmap(page, 4096, 3, MAP_SHARED | MAP_FIXED | MAP_ANONYMOUS, -1, 0);
        if (!fork()) {
            for (int n = 0; n < 5000000; n++)
                page[32]++;
            page[512] = 1, _exit(0);
        }
        while (!page[512])
            bump((unsigned char *)page, 3);
        wait(0), printf("%d", page[32]);
    }"""
    assert _output(tmp_path, library, main.replace("MMAP", mmap)) == "5000000"
