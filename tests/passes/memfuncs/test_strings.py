"""The stand-ins for the string functions against the C library: results, memory, unmapped neighbours and traces."""

import ctypes
import mmap
import random

import pytest

from tests.support.macros import break_macro
from tests.support.objects import Case, build_driver, failures, harden, in_assembly, in_c, remaining
from vectbin.results import assumptions

_PROLOGUE = """char *__strcpy_chk(char *, const char *, size_t);
static const char *const WORDS[4] = {"", "\\x80\\x80", "juniper", "\\x80\\x80\\x80"};
/* Each object gets a terminator at its end, and another at a secret place. */
#define END(x, size, at) for (int i = 0; i < size; i++) ((volatile uint8_t *)x)[i] &= -(i != size - 1 & i != (at))
#define A (char *)a
#define B (char *)b
#define AT(found, start) ({ char *at = found; (at - (char *)(start) + 1) & -(long)!!at; })"""
_ENDS = "END(a, 12, s >> 8 & 15); END(b, 12, s >> 12 & 15); "
_BODIES = {
    "length": "return strlen(A);",
    "length_at": "return strlen(A + (s & 7));",
    "length_at_public": "return strlen(A + (p & 7));",
    "length_of_word": "return strlen(WORDS[s & 3]);",
    "length_of_local": "char t[12]; memcpy(t, a, 12); return strlen(t);",
    "length_of_global": "static char t[12]; memcpy(t, a, 12); return strlen(t);",
    "length_up_to": "return strnlen(A, s & 15);",
    "find": "return AT(strchr(A, b[0] + 256), a);",
    "find_at": "return AT(strchr(A + (s & 3), b[0]), a);",
    "find_in_constant": 'const char *t = "abc\\x80"; return AT(strchr(t, *a), t);',
    "find_bytes": "return AT(memchr(a, b[0], p % 13), a);",
    "find_some_bytes": "return AT(memchr(a + (s & 3), b[0], s >> 2 & 7), a);",
    "find_without_count": "return AT(memchr(a, 0, -1), a);",
    "compare": "return strcmp(A, B);",
    "compare_at_public": "return strcmp(A + (p & 3), B);",
    "compare_with_constant": 'return strcmp("\\x80\\x80", A);',
    "compare_with_public_word": "return strcmp(A, WORDS[p & 3]);",
    "compare_with_word": "return strcmp(A, WORDS[s & 3]);",
    "compare_at": 'return strcmp(A + (s & 3), "\\x80\\x80");',
    "compare_up_to": "return strncmp(A, B, p & 15);",
    "compare_up_to_secret": "return strncmp(A, B, s & 15);",
    "compare_word_up_to": "return strncmp(WORDS[s & 3], B, s >> 2 & 7);",
    "copy": "return strcpy(A, B) - A;",
    "copy_at": "return stpcpy(A, B + (s & 7)) - A;",
    "copy_word_to": "strcpy(A + (s >> 2 & 3), WORDS[s & 3]);",
    "copy_local": "char t[12]; memcpy(t, b, 12); strcpy(A, t);",
    "copy_checked": "char t[12]; __strcpy_chk(t, B, 12); return t[0];",
}
CASES = {name: Case(_ENDS + body, 12, 12) for name, body in _BODIES.items()}
_UNDER_A_BRANCH = ("length", "find_some_bytes", "compare", "compare_with_word", "compare_up_to", "copy")


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return build_driver(tmp_path_factory.mktemp("driver"), traces=4)


def _in_c(folder, cases, build_words="gcc -O2"):
    return in_c(folder, cases, f"{build_words} -fno-builtin", _PROLOGUE)


def test_strings_in_bytes_of_known_size(driver, tmp_path):
    original = _in_c(tmp_path, CASES)
    report = harden(original, CASES, targets=["sse2"])
    assert remaining(report) == []
    assert {site.function for site in report.hardened} == {f"f_{name}" for name in CASES}
    assert {assumptions.STRING_RANGE, assumptions.DECLARED_STRING} <= {guess.rule for guess in report.assumptions}
    assert failures(driver, original, CASES) == []


def test_strings_under_a_secret_branch(driver, tmp_path):
    cases = {name: Case(f"{_ENDS} if (s >> 40 & 1) {{ {_BODIES[name]} }}", 12, 12) for name in _UNDER_A_BRANCH}
    original = _in_c(tmp_path, cases, "clang -O0")
    assert remaining(harden(original, cases, targets=["sse2"])) == []
    assert failures(driver, original, cases) == []


@pytest.mark.parametrize("register", ["rax", "r8"])
def test_a_window_may_be_found_from_any_register(driver, tmp_path, register):
    body = f"mov byte ptr [rsi+7], 0; mov {register}, rdi; and edx, 3; add rdi, rdx; jmp stpcpy@PLT"
    cases = {"copy": Case(body, 11, 8)}
    original = in_assembly(tmp_path, cases)
    assert remaining(harden(original, cases, targets=["sse2"])) == []
    assert failures(driver, original, cases) == []


def test_a_public_string_bounds_the_search_for_a_secret(driver, tmp_path):
    cases = {
        "alphabet": Case('static char *volatile t = "0123456789abcdef"; char *u = t; return AT(strchr(u, *a), u);')
    }
    original = _in_c(tmp_path, cases)
    assert remaining(harden(original, cases, targets=["sse2"])) == []
    assert failures(driver, original, cases) == []


_ENDLESS = {
    "length": "return strlen(A);",
    "length_up_to": "return strnlen(A, s);",
    "find": "return AT(strchr(A, 'x'), a);",
    "find_bytes": "return AT(memchr(a, 'x', p), a);",
    "compare": "return strcmp(A, B);",
    "compare_up_to": "return strncmp(A, B, p);",
}


def _before_a_guard_page(text):
    """The mapping, and the address of the text in it."""
    area = mmap.mmap(-1, 3 * mmap.PAGESIZE)
    start = 2 * mmap.PAGESIZE - len(text)
    area[start : start + len(text)] = text
    base = ctypes.addressof(ctypes.c_char.from_buffer(area))
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(base + 2 * mmap.PAGESIZE), mmap.PAGESIZE, 0) == 0
    return area, ctypes.c_void_p(base + start)


@pytest.mark.parametrize("declared", [False, True], ids=["unknown", "longer than declared"])
def test_a_scan_goes_on_to_the_end_and_no_further(tmp_path, declared):
    cases = {name: Case(body, 1, 1, declared) for name, body in _ENDLESS.items()}
    original = _in_c(tmp_path, cases)
    report = harden(original, cases, targets=["sse2"])
    assert len(report.remaining) == (0 if declared else len(cases))
    assert all("shows whether" in site.reason and "arg0[0:END]" in site.remedy for site in report.remaining)
    libraries, chance = [ctypes.CDLL(str(x)) for x in (original, original.with_name("hardened.so"))], random.Random(1)
    for length in [0, 1, 255, 256, 257, 4095, 4096, 4097, 5000] * 6:
        left = bytes(chance.choices(b"ab\xff", k=length))
        right = left[: chance.choice([length, chance.randint(0, length)])] + b"a" * chance.randrange(3)
        count = ctypes.c_size_t(chance.choice([0, length, length // 2, 1 << 21, -1]))
        for name in cases:
            # What decides a search or a comparison of arrays may be the last byte that can be read.
            ends = (b"x", b"y") if name in ("find", "find_bytes", "compare_up_to") else (b"\0", b"\0")
            (_, a), (_, b) = kept = _before_a_guard_page(left + ends[0]), _before_a_guard_page(right + ends[1])
            old, new = (library[f"f_{name}"](a, b, count, count) for library in libraries)
            assert old == new, (name, length, kept)


def test_a_comparison_without_a_bound_hides_where_the_strings_differ(driver, tmp_path):
    ends = "for (int i = 0; i < 40; i++) a[i] |= 1, b[i] |= 1; a[39] = b[39] = 0; "
    cases = {"token": Case(ends + "return strcmp(A, B);", 40, 40, declared=False)}
    original = _in_c(tmp_path, cases)
    assert len(harden(original, cases, targets=["sse2"]).remaining) == 1
    assert failures(driver, original, cases) == []


@pytest.mark.parametrize(
    ("body", "declared", "reason"),
    [
        ("strcpy(A, B);", False, "how far the string can be read"),
        ("return strlen(A + (s & 7));", False, "how far the string can be read"),
        ("return strcmp(A + (s & 7), B + (p & 7));", True, "the other cannot be read as far"),
        ("char t[8], u[8]; memcpy(t, b, 8); strcpy(u, t); return u[0];", True, "nothing"),
    ],
)
def test_what_cannot_be_bounded_is_refused(tmp_path, body, declared, reason):
    cases = {"site": Case(body, declared=declared)}
    (site,) = harden(_in_c(tmp_path, cases), cases, targets=["sse2"]).remaining
    assert "has no stand-in here" in site.reason
    assert reason in site.reason


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("compare", "and \\spare, \\open\n    test", "test"),
        ("length_at", "or \\byte, \\inside", "nop"),
    ],
)
def test_the_comparison_catches_a_broken_macro(driver, tmp_path, monkeypatch, name, right, wrong):
    break_macro(monkeypatch, right, wrong)
    cases = {name: CASES[name]}
    original = _in_c(tmp_path, cases)
    harden(original, cases, targets=["sse2"])
    assert "results differ" in failures(driver, original, cases)[0]
