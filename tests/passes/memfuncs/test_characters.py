"""ctype.h's tables and functions against the C library, in a locale that changes too."""

import subprocess
from functools import partial

import pytest

from tests.support.objects import Case, build_driver, failures, harden, in_c, remaining
from tests.support.run import run_native
from vectbin.results import assumptions

_PROLOGUE = "#include <ctype.h>\n#include <locale.h>"
_CLASSES = "alnum alpha ascii blank cntrl digit graph lower print punct space upper xdigit"
TABLES = {
    "unsigned": Case("return isalpha(*a);"),
    "signed": Case("return isspace((signed char)s) + isupper((signed char)s);"),
    "any_int": Case("volatile int c = (s >> 8) % 384 - 128; return ispunct(c);"),
    "decoy": Case("return isdigit(*a) ? *a - '0' : isxdigit(*a) ? _tolower(*a) - 'a' + 10 : -1;"),
    "decoy_of_any_int": Case("int c = s & 1 << 20 ? (int)s >> 3 : *a; return c >= -1 && c < 256 && isalnum(c);"),
}
FUNCTIONS = {
    "lower": Case("return tolower(*a);"),
    "upper_of_any_int": Case("return toupper(s & 1 << 20 ? (int)s : (signed char)s);"),
    "called_by_a_decoy": Case("double kept = p; return s & 1 ? (islower)(*a & 127) : kept * 3;"),
}


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return build_driver(tmp_path_factory.mktemp("driver"), traces=4)


@pytest.mark.parametrize("build_words", ["gcc -O2", "clang -O0"])
def test_tables_and_functions(driver, tmp_path, build_words):
    cases = TABLES | FUNCTIONS
    original = in_c(tmp_path, cases, build_words, _PROLOGUE)
    report = harden(original, cases, targets=["sse2"])
    assert remaining(report) == []
    assert {site.function for site in report.hardened} == {f"f_{name}" for name in cases}
    assert assumptions.CHARACTER_RANGE in {guess.rule for guess in report.assumptions}
    assert failures(driver, original, cases) == []
    assert "traces differ" in failures(driver, original, {"lower": cases["lower"]}, hardened=original.name)[0]


def test_every_class_has_a_stand_in(tmp_path):
    cases = {"all": Case("return " + " + ".join(f"(is{name})(*a)" for name in _CLASSES.split()) + ";")}
    report = harden(in_c(tmp_path, cases, "gcc -O2 -fno-builtin", _PROLOGUE), cases, targets=["sse2"])
    assert (remaining(report), len(report.hardened)) == ([], len(_CLASSES.split()))


def test_the_threads_locale_decides(driver, tmp_path):
    """Its `tolower` turns `a` into `b`, and its table is in use at the same time as that of C."""
    source = tmp_path / "odd.def"
    source.write_text("LC_CTYPE\nlower <U0061>\ntolower (<U0061>,<U0062>)\nEND LC_CTYPE\n")
    subprocess.run(["localedef", "-c", "-i", source, tmp_path / "odd"], capture_output=True, check=False)
    if not (tmp_path / "odd" / "LC_CTYPE").exists():
        pytest.skip("localedef has no character map")
    body = """static locale_t odd; if (!odd && !(odd = newlocale(LC_CTYPE_MASK, "odd", 0))) abort();
        int c = *a & 3 | 96; const int *plain = *__ctype_tolower_loc(); locale_t old = uselocale(odd);
        long both = (*__ctype_tolower_loc())[c] << 16 | plain[c] << 8 | (tolower)(c);
        if ((tolower)('a') != 'b') abort();
        uselocale(old); return both;"""
    cases = {"locale": Case(body)}
    original = in_c(tmp_path, cases, "gcc -O2 -D__NO_INLINE__", _PROLOGUE)
    assert remaining(harden(original, cases, targets=["sse2"])) == []
    assert failures(driver, original, cases, run=partial(run_native, env={"LOCPATH": str(tmp_path)})) == []
