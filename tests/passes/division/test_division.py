"""Every form of `div` and `idiv` against the CPU's own: results, faults, decoy runs and traces."""

from itertools import product
from typing import NamedTuple

import pytest

import vectbin
from tests.support import build
from tests.support.macros import break_macro
from tests.support.run import run_native
from tests.support.traced import IN_REGION, traced_program
from vectbin.passes.division.strategy import Method

DIVIDEND, DIVISOR = 1, 2
REGISTERS = {8: "cl", 16: "cx", 32: "ecx", 64: "rcx"}
ZERO = {8: "movzx eax, al", 16: "xor edx, edx", 32: "xor edx, edx", 64: "xor edx, edx"}
EXTEND = {8: "cbw", 16: "cwd", 32: "cdq", 64: "cqo"}


class Case(NamedTuple):
    """`body` starts with the dividend in rdx:rax and the divisor in rcx."""

    body: str
    secrets: int
    method: Method | None = None


def _cases():
    for width, signed, halved, secrets in product(REGISTERS, (False, True), (False, True), (1, 2, 3)):
        start = (EXTEND if signed else ZERO)[width] if halved else "nop"
        wide = width == 64 and not halved
        methods = (Method.WIDE_RECIPROCAL, Method.WIDE_SERIAL) if wide else (Method.RECIPROCAL, Method.NEWTON)
        yield Case(f"{start}; {'i' * signed}div {REGISTERS[width]}", secrets, methods[secrets >> 1])
    for width, constant in product(REGISTERS, (1, 7, -1, -100)):
        start = f"mov {REGISTERS[width]}, {constant}"
        yield Case(f"{start}; {ZERO[width]}; div {REGISTERS[width]}", 1, Method.CONSTANT)
        yield Case(f"{start}; {EXTEND[width]}; idiv {REGISTERS[width]}", 1, Method.CONSTANT)
    for bits in (1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 33, 62, 63):
        yield Case(f"shr rax, {64 - bits}; xor edx, edx; div rcx", 3, Method.NEWTON)
        yield Case(f"shr rcx, {64 - bits}; xor edx, edx; div rcx", 3, Method.NEWTON)
    for body in (
        "div ch",
        "idiv ah",
        "movzx eax, al; div dl",
        "xor edx, edx; div eax",
        "xor edx, edx; idiv ecx",
        "xor edx, edx; idiv rcx",
        "cdq; not eax; idiv ecx",
        "mov ecx, 3329; div ecx",
        "mov ecx, 3329; div rcx",
        "movzx eax, ax; movzx ecx, cl; inc ecx; cdq; idiv ecx",
        "mov [rsp-8], rcx; idiv byte ptr [rsp-8]",
        "mov [rsp-128], rcx; cqo; idiv qword ptr [rsp-128]",
        "mov [rsp-8], rcx; lea r8, [rsp-16]; mov r9d, 2; div word ptr [r8+r9*4]",
        "mov r11, rax; mov r10, rdx; mov r9, rcx; cdq; idiv ecx; add rax, r11; add rax, r10; add rdx, r9",
    ):
        yield Case(body, 3)


CASES = dict(enumerate(_cases()))
PUBLIC = [
    Case(f"{start}; {kind} {name}", 0)
    for start in ("nop", "cdq")
    for kind in ("div", "idiv")
    for name in REGISTERS.values()
]


def _build(folder, cases, start=""):
    body = "mov rcx, rdx; mov rdx, rdi; mov rax, rsi; " + start + "{}; ret"
    source = "".join(build.asm_function(f"f{n}", body.format(case.body)) for n, case in cases.items())
    return build.shared_library(folder / "libdivide.so", source, language="asm")


def _harden(folder, cases, start=""):
    original, output = _build(folder, cases, start), folder / "hardened.so"
    arguments = ((0, DIVIDEND), (1, DIVIDEND), (2, DIVISOR))
    secrets = [f"f{n}:arg{index}" for n, case in cases.items() for index, bit in arguments if case.secrets & bit]
    secrets += [f"f{n}:arg6" for n in cases]  # the predicate
    return original, output, vectbin.harden(original, output, secrets=secrets)


def _failures(driver, original, output, cases, predicated=False):
    result = run_native([driver, original, output, *(f"f{n}:{c.secrets}:{predicated:d}" for n, c in cases.items())])
    assert (result.returncode, result.stderr) == (0, "")
    replies = [line.split(" ", 1)[1] for line in result.stdout.splitlines()]
    return {case: reply for case, reply in zip(cases.values(), replies, strict=True) if reply != "ok"}


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return traced_program(tmp_path_factory.mktemp("driver"), __file__, "compare.c")


def test_every_form_matches_the_cpu(driver, tmp_path):
    original, output, report = _harden(tmp_path, CASES)
    assert report.remaining == ()
    methods = {site.function: site.method for site in report.hardened}
    assert len(methods) == len(CASES)
    assert not [case for n, case in CASES.items() if case.method and methods[f"f{n}"] != case.method.value]
    assert not _failures(driver, original, output, CASES)


def test_a_decoy_never_faults_and_looks_real(driver, tmp_path):
    cases = dict(enumerate([*list(CASES.values())[:60], *PUBLIC]))
    original, output, report = _harden(tmp_path, cases, IN_REGION)
    assert report.remaining == ()
    assert not _failures(driver, original, output, cases, predicated=True)


def test_the_comparison_catches_the_original(driver, tmp_path):
    cases = {0: Case("xor edx, edx; div ecx", 3)}
    original = _build(tmp_path, cases)
    assert "traces differ" in _failures(driver, original, original, cases)[cases[0]]
    assert "a decoy" in _failures(driver, original, original, cases, predicated=True)[cases[0]]


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [(".rept \\steps", ".rept \\steps - 1", "results differ"), ("jn\\bad 8f", "jmp 8f", "faults differ")],
)
def test_the_comparison_catches_a_broken_macro(driver, tmp_path, monkeypatch, right, wrong, complaint):
    break_macro(monkeypatch, right, wrong)
    cases = {0: Case("xor edx, edx; div rcx", 3)}
    original, output, _ = _harden(tmp_path, cases)
    assert complaint in _failures(driver, original, output, cases)[cases[0]]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("movq xmm0, rax; divsd xmm1, xmm0", "floating-point"),
        ("div dword ptr fs:[0]", "segment"),
        ("div dword ptr [r8+rax]", "secret address"),
    ],
)
def test_refusals(tmp_path, body, reason):
    report = _harden(tmp_path, {0: Case(body, 3)})[2]
    assert [site.kind for site in report.remaining if reason in site.reason and site.kind == "division"] == ["division"]
