"""Each scalar replacement computes what the instruction did, for all inputs, and leaks through no enabled channel."""

from itertools import combinations

import pytest

from tests.postlink import forms
from tests.postlink.proofs import Case, build, flaws
from vectbin.codegen.reasons import Refusal
from vectbin.ir import registers
from vectbin.options import Channels

SIMPLIFY, SILENT = Channels(comp_simp=True), Channels(silent_stores=True)
DOIT, DOIT_2022, ALL = Channels(doit=2026), Channels(doit=2022), Channels(2022, True, True)
ROOMY = registers.bits(range(8, 16))
COMBINED = ["add byte ptr [rsi+8], al", "xor qword ptr [rsi+8], rax", "rol eax, 7", "sarx eax, ebx, ecx", "mul bx"]


def _flags(text, channels):
    """As many as can be kept."""
    if text.endswith(", cl") and text.startswith(("sh", "sa", "ro")):
        return ""
    if text.endswith(" al, 9"):  # a count past the width leaves the carry undefined
        return "ZSP"
    if channels.doit == 2022:
        return "CZS"
    saves_no_flag = channels == SILENT or text.split()[0] in ("add", "sub", "and", "or", "xor", "shl", "shr", "sar")
    return "COZSP" if saves_no_flag else "COZS"


def _cases(texts, channels, **more):
    return [Case(text, channels, _flags(text, channels), **more) for text in texts]


CASES = [
    *_cases(forms.SIMPLIFIABLE, SIMPLIFY, free=ROOMY),
    *_cases(forms.UNLISTED, DOIT, free=ROOMY),
    *_cases(forms.UNLISTED_IN_2022, DOIT_2022, free=ROOMY),
    *(Case(text, DOIT_2022, "CO", ROOMY) for text in forms.UNLISTED_IN_2022 if text.endswith(", 1")),
    *_cases([*forms.STORES, *forms.PUSHES], SILENT, free=ROOMY | registers.AVX512_ONLY),
    # With no flag live, and a source that is dead afterwards, the rules take shorter ways.
    *(
        Case(text, SIMPLIFY, "", ROOMY | 1 << registers.RBX)
        for text in forms.SIMPLIFIABLE
        if text.endswith(("rax, rbx", "mul ebx", "19")) and text != "imul rax, rbx"
    ),
    # Registers are parked in vector registers, or with none of those free, kept on the stack.
    *_cases([*COMBINED, "push rax"], ALL),
    *(Case(text, ALL, "", 0) for text in (*COMBINED, "push rax", "mov [rsp+8], rax")),
    *(Case(text, DOIT_2022, "C") for text in ("rol eax, 7", "ror eax, 1", "rorx eax, ebx, 13")),
    *(Case("mov [rsi], rax", SILENT, kept, 0) for kept in "CZ"),
    Case("add rax, [rsp-8]", SIMPLIFY, "CZ", 0),
    # Every way of keeping flags.
    *(
        Case("cdq", DOIT, "".join(x), ROOMY)
        for n in (1, 2, 3, 4)
        for x in combinations("COZSP", n)
        if not {*"ZP"} <= {*x}
    ),
]


@pytest.fixture(scope="module")
def built():
    return build(CASES)


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.text} {case.flags}")
def test_a_replacement_is_proved(built, case):
    assert [str(x) for x in built[case].replacement] != [str(built[case].original)]
    assert flaws(built[case]) == []


@pytest.mark.parametrize(
    ("text", "channels", "right", "wrong", "flaw"),
    [
        ("add rax, rbx", SIMPLIFY, "sbb", "sub", "rax differs"),
        ("add ax, bx", SIMPLIFY, "cmc", "", "flag C differs"),
        ("mul bx", SIMPLIFY, "mov ax, 2", "mov ax, 1", "meets a trivial"),
        ("shr eax, 5", SIMPLIFY, "bts", "btr", "meets a trivial eax"),
        ("mov [rsi], rax", SILENT, "not", "neg", "is silent"),
        ("mov [rsi], eax", SILENT, "[rsi], eax", "[rsi+1], eax", "memory differs"),
        ("bswap eax", DOIT_2022, "shl eax, 8", "rol eax, 8", "is not listed"),
    ],
)
def test_the_proof_fails_for_a_broken_replacement(text, channels, right, wrong, flaw):
    (broken,) = build([Case(text, channels, "C", ROOMY)], lambda code: code.replace(right, wrong)).values()
    assert any(flaw in found for found in flaws(broken))


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (Case("shl eax, cl", SIMPLIFY, "Z"), "flags are read after a shift"),
        (Case("sarx eax, ebx, ecx", DOIT_2022, "COZ"), "no listed instructions restore"),
        (Case("cdq", DOIT, "ZP"), "zero and parity"),
        (Case("mov [rsi], rax", SILENT, "CZ", 0), "a spill could be a silent store"),
        (Case("lock add [rsi], eax", SILENT), "atomic"),
        (Case("xchg [rsi], eax", DOIT), "atomic"),
        (Case("rcl eax, 3", DOIT), "only for a count of 1"),
    ],
    ids=lambda value: getattr(value, "text", ""),
)
def test_an_instruction_that_cannot_be_replaced_is_refused(case, reason):
    with pytest.raises(Refusal, match=reason):
        build([case])
