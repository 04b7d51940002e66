"""The observer sees each kind of leak and no other. Each function gets a pointer to a secret and a public buffer."""

import pytest

import vectbin
from tests.support.build import asm_function, shared_library
from vectbin.emit.descriptor import supported

BYTE = "movzx eax, byte ptr [rdi]; "
ANY_CPU = {
    "load_within_a_line": (BYTE + "and eax, 1; mov al, [rsi + rax]", "load"),
    "store": (BYTE + "mov [rsi + rax], al", "store"),
    "branch": (BYTE + "test al, 1; jz 1f; nop; 1:", "branch"),
    "far_branch": (BYTE + "test al, 1; jz 1f; .fill 600, 1, 0x90; 1:", "branch"),
    "counted_loop": ("movzx ecx, byte ptr [rdi]; inc ecx; 1: loop 1b", "branch"),
    "indirect_call": (BYTE + "and eax, 1; lea rdx, [rip + 1f]; add rax, rdx; call rax; ret; 1: ret; ret", "branch"),
    "repeated_store": ("movzx ecx, byte ptr [rdi]; mov rdi, rsi; rep stosb", "branch"),
    "string_comparison": ("mov ecx, 8; repe cmpsb", "branch"),
    "stack_pointer": (BYTE + "and eax, 8; sub rsp, rax; push rax; lea rsp, [rsp + rax + 8]", "store"),
    "translation": (BYTE + "push rbx; mov rbx, rsi; xlatb; pop rbx", "load"),
    "bit_test": (BYTE + "bt [rsi], eax", "load"),
    "prefetch": (BYTE + "prefetcht0 [rsi + rax]; mov cl, [rsi]", "load"),
    "dividend": (BYTE + "xor edx, edx; mov ecx, 7; div ecx", "division"),
    "divisor_in_memory": (
        BYTE + "or eax, 1; mov [rsp - 4], eax; mov eax, 9; cdq; idiv dword ptr [rsp - 4]",
        "division",
    ),
    "cancelling_terms": (BYTE + "mov rdx, rsi; sub rdx, rax; mov al, [rdx + rax]", None),
    "address_arithmetic": (BYTE + "lea rax, [rsi + 4 * rax]; nop dword ptr [rax]; mov cl, [rsi]", None),
    "bit_test_within_a_word": (BYTE + "and eax, 31; bt [rsi], eax", None),
    "secret_beside_a_dividend": ("mov rax, [rdi]; mov ax, 9; mov cl, 2; div cl", None),
    "selection": (BYTE + "test al, 1; cmovz eax, [rsi]; add [rip + counter], eax; push [rip + counter]; pop rax", None),
    "flags_and_red_zone": (
        "mov qword ptr [rsp - 8], 1; mov al, 127; add al, 1; jmp 1f; 1: jno 2f; js 3f; 2: ud2;"
        "3: cmp qword ptr [rsp - 8], 1; jne 2b;" + BYTE,
        None,
    ),
}
INDICES = "vpmovzxbd {0}mm1, [rdi]; mov al, [rsi]; "
AVX2 = {
    "gather": (INDICES.format("y") + "vpcmpeqd ymm2, ymm2, ymm2; vpgatherdd ymm0, [rsi + 4 * ymm1], ymm2", "lines"),
    "gather_mask": ("vmovdqu ymm2, [rdi]; vpxor xmm1, xmm1, xmm1; vpgatherdd ymm0, [rsi + ymm1], ymm2", "mask lines"),
    "load_mask": ("vmovdqu ymm2, [rdi]; vpmaskmovd ymm0, ymm2, [rsi]", None),
    "store_mask": ("vmovdqu ymm2, [rdi]; vpmaskmovd [rsi], ymm2, ymm0", "empty mask"),
}
WITHIN_A_LINE = INDICES.format("z") + "vpsrld zmm17, zmm1, 4; kxnorw k1, k1, k1; "
AVX512 = {
    "gather_in_one_line": (WITHIN_A_LINE + "vpgatherdd zmm0 {k1}, [rsi + 4 * zmm17]", None),
    "gather_across_lines": (WITHIN_A_LINE + "vpgatherdd zmm0 {k1}, [rsi + 4 * zmm17 + 2]", "lines"),
    "scatter": (INDICES.format("z") + "kxnorw k1, k1, k1; vpscatterdd [rsi + 4 * zmm1] {k1}, zmm1", "lines"),
    "packed_load": ("kmovw k1, [rdi]; vmovdqu32 zmm0 {k1}, [rsi]", None),
    "packed_store": (BYTE + "or eax, 256; kmovd k1, eax; vmovdqu32 [rsi] {k1}, zmm0", None),
    "packed_store_with_no_lane": (BYTE + "or eax, 256; kmovd k1, eax; vmovdqu64 [rsi] {k1}, zmm0", "empty mask"),
}
CHANNELS = {
    "unlisted": ("popcnt eax, [rdi]", "operand"),
    "unlisted_on_flags": ("cmp byte ptr [rdi], 9; lahf", "operand"),
    "unlisted_vector": ("movdqu xmm0, [rdi]; sqrtps xmm1, xmm0", "operand"),
    "rotation": (BYTE + "rol eax, 3", "operand"),
    "unlisted_on_public_data": ("popcnt eax, [rsi]; mov al, [rdi]", None),
    "silent": (BYTE + "mov byte ptr [rsi], 0; mov [rsi], al", "silent store"),
    "silent_push": ("mov qword ptr [rsp - 8], 0; push [rdi]; pop rax", "silent store"),
    "silent_vector": ("movdqu xmm0, [rdi]; movdqu [rsi], xmm0", "silent store"),
    "silent_over_a_result": ("mov rax, [rdi]; lea rax, [rax + 5]; mov [rsi], rax", "silent store"),
    "never_silent": ("movzx eax, byte ptr [rdi]; lea eax, [rax + 1]; mov dword ptr [rsi], 0; mov [rsi], eax", None),
    "trivial_addend": ("mov eax, 5; add eax, [rdi]", "trivial operand"),
    "trivial_high_byte": (
        BYTE + "lea eax, [rax + 0x100]; mov ah, al; mov al, 3; mov cl, 5; and cl, ah",
        "trivial operand",
    ),
    "trivial_lane": ("movdqu xmm0, [rdi]; movdqu xmm1, [rsi]; pmuludq xmm1, xmm0", "trivial operand"),
    "never_trivial": (BYTE + "lea eax, [rax + 2]; imul eax, eax", None),
}


def observe(folder, cases, **flags):
    functions = [asm_function(name, f"{body}\nret") for name, (body, _) in cases.items()]
    library = shared_library(folder / "libcases.so", "".join(functions) + ".bss; counter: .zero 8", language="asm")
    policy = folder / "policy.toml"
    calls = (f'[[verify.calls]]\nfunction = "{name}"\nsizes = {{ arg0 = 64, arg1 = 2048 }}\n' for name in cases)
    policy.write_text("version = 1\n" + "".join(calls))
    report = vectbin.verify(library, library, secrets=[f"{name}:arg0[0:64]" for name in cases], policy=policy, **flags)
    assert {check.subject: check.problem or check.difference for check in report.checks} == dict.fromkeys(cases)
    return {check.subject: " ".join(dict.fromkeys(leak.channel for leak in check.leaks)) for check in report.checks}


@pytest.mark.parametrize(("target", "cases"), [("sse2", ANY_CPU), ("avx2", AVX2), ("avx512", AVX512)])
def test_addresses_and_divisions(tmp_path, target, cases):
    if target not in supported():
        pytest.skip(f"this CPU lacks {target}")
    assert observe(tmp_path, cases) == {name: channels or "" for name, (_, channels) in cases.items()}


def test_instruction_level_channels(tmp_path):
    found = observe(tmp_path, CHANNELS, doit=True, doit_revision=2022, silent_stores=True, comp_simp=True)
    assert found == {name: channels or "" for name, (_, channels) in CHANNELS.items()}


def test_each_channel_needs_its_flag(tmp_path):
    cases = {name: CHANNELS[name] for name in ("unlisted", "rotation", "silent", "trivial_addend")}
    assert observe(tmp_path, cases, doit=True) == {
        "unlisted": "operand",
        "rotation": "",
        "silent": "",
        "trivial_addend": "",
    }
