"""The stand-ins for libm's rounding functions against libm, in every rounding mode and with traps on."""

import pytest

import vectbin
from tests.support import build
from tests.support.macros import break_macro
from tests.support.objects import remaining
from tests.support.run import run_native
from tests.support.traced import traced_program
from vectbin.cli import main

_DOUBLES = "floor ceil trunc round roundeven rint nearbyint lrint llrint lround llround"
NAMES = [name + suffix for name in _DOUBLES.split() for suffix in ("", "f")]


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return traced_program(tmp_path_factory.mktemp("driver"), __file__, "rounding.c")


def _library(folder, names, build_words="gcc -O2", condition="1"):
    source = "#define _GNU_SOURCE\n#include <math.h>\n"
    for name in names:
        kind = "float" if name.endswith("f") else "double"
        source += f"""unsigned long f_{name}(unsigned long bits, long predicate) {{
            union {{ unsigned long bits; {kind} number; }} in = {{bits}};
            union {{ unsigned long bits; __typeof__({name}(0)) number; }} out = {{0}};
            if ({condition}) out.number = {name}(in.number);
            return out.bits;
        }}\n"""
    compiler, *flags = build_words.split()
    return build.shared_library(
        folder / "libcases.so", source, compiler=compiler, flags=[*flags, "-fno-builtin", "-lm"]
    )


def _harden(original, names, **options):
    secrets = [f"f_{name}:arg{number}" for name in names for number in (0, 1)]
    return vectbin.harden(original, original.with_name("hardened.so"), secrets=secrets, targets=["sse2"], **options)


def _failures(driver, original, names, hardened="hardened.so"):
    result = run_native([driver, original, original.with_name(hardened), *(f"f_{name}" for name in names)])
    assert (result.returncode, result.stderr, result.stdout.count("\n")) == (0, "", len(names))
    return [line for line in result.stdout.splitlines() if not line.endswith(" ok")]


def test_results_flags_and_traps_are_libms(driver, tmp_path):
    original = _library(tmp_path, NAMES)
    report = _harden(original, NAMES)
    assert (remaining(report), len(report.hardened)) == ([], len(NAMES))
    assert _failures(driver, original, NAMES) == []
    assert "leaks" in _failures(driver, original, ["lround"], hardened=original.name)[0]


def test_a_decoy_raises_nothing(driver, tmp_path):
    names = ["rint", "lrintf", "lround", "floorf"]
    original = _library(tmp_path, names, "clang -O0", "predicate")
    assert remaining(_harden(original, names)) == []
    assert _failures(driver, original, names) == []


def test_verify_ignores_the_scratch_that_libm_leaves(tmp_path):
    source = (
        "#include <math.h>\nlong whole(long k) { return lround(k * .3); } float part(int k) { return roundf(k * .3f); }"
    )
    original = build.shared_library(tmp_path / "libcases.so", source, flags=["-O2", "-lm"])
    hardened = original.with_name("hardened.so")
    vectbin.harden(original, hardened, secrets=["whole:arg0", "part:arg0"], targets=["sse2"])
    assert main(["verify", str(original), str(hardened)]) == 0


def test_the_instruction_that_raises_the_flags_is_not_on_the_doit_list(driver, tmp_path):
    original = _library(tmp_path, ["lround"])
    (site,) = _harden(original, ["lround"], doit=True, silent_stores=True, comp_simp=True).remaining
    assert "cvttsd2si" in site.reason
    assert _failures(driver, original, ["lround"]) == []


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [("rint", "0x3f000000", "0"), ("floor", "and \\spare, 0x40", "and \\spare, 0")],
    ids=["flags", "denormals"],
)
def test_the_comparison_catches_a_broken_macro(driver, tmp_path, monkeypatch, name, right, wrong):
    break_macro(monkeypatch, right, wrong)
    original = _library(tmp_path, [name])
    _harden(original, [name])
    assert "differs" in _failures(driver, original, [name])[0]
