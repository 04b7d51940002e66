"""What keeps a program's report short, and that it hides no lookup."""

import pytest

import vectbin
from tests.policy.test_programs import HEAD, lookups
from tests.support.build import asm_function, program
from vectbin.analysis.models import imports

HEAD += "#include <ctype.h>\n#include <error.h>\n#include <libintl.h>\n#include <string.h>\n#include <wchar.h>\n"


@pytest.fixture
def scan(tmp_path):
    def run(source, *flags):
        return vectbin.scan(program(tmp_path / "a", HEAD + source, flags=["-O2", "-w", "-fno-builtin", *flags]))

    return run


def functions(report):
    return {site.function for site in lookups(report) if site.extent and site.extent.size == 256}


def test_a_program_that_reads_nothing_has_no_secrets(scan):
    source = """int order(const void *a, const void *b) { return table[*(unsigned char *)a] - *(char *)b; }
    char word[64];
    int main(int n) {
        qsort(word, n, 1, order);
        if (READ) read(0, word, 1);
        return table[*(unsigned char *)(long)(n * 77777)];
    }"""
    assert scan(source, "-DREAD=0").sites == ()
    assert len(lookups(scan(source, "-DREAD=1"))) == 2


CARRIERS = {
    "strcpy": "strcpy(b, in)",
    "strncat": "strncat(b, in, n)",
    "strdup": "k = strdup(in)",
    "memchr": "k = memchr(in, 1, n)",
    "strtol": "b[0] = strtol(in, 0, 10)",
    "end": "in[0] = 0; strtol(in, (char **)&k, 10); k++",
    "strtod": "b[0] = strtod(in, 0)",
    "mbrtowc": "mbrtowc((wchar_t *)b, in, n, 0)",
    "snprintf": 'snprintf(b, n, gettext("%d %s"), 1, in)',
    "toupper": "b[0] = (toupper)(in[0])",
}


def test_the_c_library_passes_secrets_on(scan):
    source = "".join(f"READER(by_{name}, char in[8]; read(0, in, 8); {code})\n" for name, code in CARRIERS.items())
    source += 'READER(beside, char in[8]; read(0, in, 8); strcpy(b, strerror(n)); error(0, 0, gettext("%s"), in))\n'
    source += f"int main(int n) {{ return beside(n) + {' + '.join(f'by_{name}(n)' for name in CARRIERS)}; }}"
    assert len(functions(scan(source))) == len(CARRIERS)


def test_each_function_has_one_signature():
    names = [name for _, listed in imports.TABLE for name in listed.split()]
    assert len(names) == len(set(names))


def test_a_branch_around_output_remains_and_taints_nothing_unless_waived(scan, tmp_path):
    source = """volatile int count;
    int main() { if (getchar() == 5) { count++; OUTPUT; } return table[count & 255]; }"""
    report = scan(source, '-DOUTPUT=puts("five")')
    assert [(site.kind, bool(site.reason)) for site in report.sites] == [("branch", True)]
    policy = tmp_path / "waived.toml"
    policy.write_text(f'version = 1\nwaive = ["{report.sites[0].address:#x}: it cannot be seen"]')
    assert len(lookups(vectbin.scan(tmp_path / "a", policy=policy))) == 1
    assert len(lookups(scan(source, "-DOUTPUT="))) == 1


def test_a_secret_branch_within_one_around_output_still_taints(scan):
    source = """volatile int count;
    int main() { int c; while ((c = getchar()) != EOF) if (c & 1) count++; return table[count & 255]; }"""
    assert functions(scan(source)) == {"main"}


@pytest.mark.parametrize(("register", "found"), [("atexit(copy)", set()), ("signal(2, copy)", {"main"})])
def test_main_does_not_find_what_an_exit_handler_leaves(scan, register, found):
    source = """volatile unsigned char first, second; void copy(void) { second = first; }
    int main() { REGISTER; first = getchar(); return table[second]; }"""
    assert functions(scan(source, f"-DREGISTER={register}")) == found


def test_each_call_of_an_allocator_wrapper_gives_its_own_object(scan):
    source = """__attribute__((noipa)) unsigned char *make(void) { void *p = calloc(8, 1); if (!p) abort(); return p; }
    int main() { unsigned char *a = make(), *b = make(); read(0, a, 8); return table[a[0]] + table[b[0]]; }"""
    assert len(lookups(scan(source))) == 1


@pytest.mark.parametrize("flags", ["-O0", "-O2", "-static"])
def test_a_byte_from_a_streams_own_buffer_is_secret(scan, flags):
    source = """int main() {
        FILE *f = fopen("key", "r");
        return f->_IO_read_ptr < f->_IO_read_end ? table[*f->_IO_read_ptr++ & 255] : __uflow(f);
    }"""
    assert functions(scan(source, flags)) == {"main"}


@pytest.mark.parametrize(("status", "found"), [(1, 0), (0, 1)])
def test_a_fatal_error_does_not_run_on_into_the_next_path(tmp_path, status, found):
    body = f"""push rbx; mov ebx, edi; test edi, edi; je 1f
    call getchar@PLT; mov ebx, eax; mov edi, {status}; xor esi, esi; lea rdx, [rip + table]; call error@PLT
    1: movzx ebx, bl; lea rax, [rip + table]; movzx eax, byte ptr [rax + rbx]; pop rbx; ret"""
    source = asm_function("main", body) + ".section .rodata; table: .zero 256"
    assert len(lookups(vectbin.scan(program(tmp_path / "a", source, language="asm")))) == found
