"""Regions in assembly. rdi and rsi point to secret bytes, rdx is secret and rcx is public."""

from tests.support.objects import Case, as_cases

_IF = "mov rax, rcx; test dl, 1; jz 1f"
_FLAGS = "setc al; seto ah; setz cl; sets ch; shl eax, 16; mov ax, cx; ret"
_BOTH_HALVES = "movq rax, xmm0; psrldq xmm0, 8; movq rcx, xmm0; lea rax, [rax+rcx*2]; ret"
_TABLE = ".pushsection .rodata; 8: .long {}; .popsection"
_SWITCH = "lea r8, [rip+8f]; movsxd r9, dword ptr [r8+r9*4]; add r9, r8; jmp r9"
_ALL = ("rax", "rbx", "rcx", "rbp", "rsi", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15")
_SAVED = ("rbx", "rbp", "r12", "r13", "r14", "r15")


def _crowded(body):
    """Every register is live throughout."""
    start = [f"push {r}" for r in _SAVED] + [f"lea {r}, [rcx+{n}]" for n, r in enumerate(_ALL)]
    end = [f"rol rax, 7; xor rax, {r}" for r in (*_ALL[1:], "rdx")] + [f"pop {r}" for r in reversed(_SAVED)]
    return "; ".join([*start, body, *end, "add al, [rdi]; ret"])


SHAPES = {
    "diamond": f"{_IF}; imul rax, rdx; jmp 2f; 1: sub rax, rdx; 2: ret",
    "and_or": f"{_IF}; test dl, 2; jnz 2f; test dl, 4; jz 1f; 2: imul rax, rdx; 1: inc rax; ret",
    "early_returns": f"{_IF}; inc rax; ret; 1: test dl, 2; jz 2f; not rax; ret; 2: neg rax; ret",
    "shared_tail": f"{_IF}; test dl, 2; jz 2f; inc rax; 3: rol rax, 9; ret; 1: test dl, 4; jz 3b; 2: not rax; ret",
    "public_inside": f"{_IF}; test cl, 8; jz 2f; test dl, 2; jz 1f; inc rax; 2: rol rax, 3; 1: ret",
    "public_loop": f"{_IF}; and ecx, 7; 2: lea rax, [rax+rax*2+1]; dec ecx; jns 2b; 1: ret",
    "exits_in_different_iterations": "mov rax, rcx; movzx edx, dl; 1: test edx, edx; jz 2f; test dl, 1; jnz 3f;"
    "shr edx, 1; lea rax, [rax+rax*2]; jmp 1b; 2: not r8; jmp 4f; 3: neg r8; 4: ret",
    "irreducible": "mov rax, rdx; mov ecx, 5; test dl, 1; jz 2f; 1: rol rax, 3; 2: add rax, 7; dec ecx; jnz 1b; ret",
    "shifts_entered_at_the_side": "mov rax, rcx; mov r8d, edx; and r8d, 7; jz 3f; test dl, 8; jz 2f; 1: rol rax, 3;"
    "2: add rax, 7; shr r8d, 1; jnz 1b; 3: ret",
    "wide_store": "movups xmm0, [rsi]; and edx, 24; movups [rdi+rdx+3], xmm0; mov eax, 0; ret",
    "vectors_wait_at_many_exits": "mov rax, rcx; movq xmm0, rcx;"
    + "".join(f"test dh, {n + 1}; jz 3{n}f;" for n in range(9))
    + "".join(f"movups xmm{n}, [rdi+{n}]; paddb xmm0, xmm{n};" for n in range(1, 16))
    + "".join(f"jmp 1f; 3{n}: add rax, {n};" for n in reversed(range(9)))
    + f"1: mov [rsi], rax; {_BOTH_HALVES}",
    "tail_call": f"{_IF}; jmp 2f; 1: ret; .cfi_endproc; .cfi_startproc; 2: imul rax, rdx; ret",
    "call_through_a_slot": f"{_IF}; call [rip+8f]; 1: ret; .cfi_endproc; .cfi_startproc; 2: imul rax, rdx; ret;"
    '.pushsection .data.rel.ro, "aw"; 8: .quad 2b; .popsection',
    "public_switch": f"{_IF}; mov r9d, ecx; shr r9d, 3; and r9d, 1; {_SWITCH}; 2: inc rax; 3: rol rax, 5; 1: ret;"
    + _TABLE.format("2b-8b, 3b-8b"),
    "decoy_would_trap": f"{_IF}; test dl, 1; jnz 2f; ud2; 2: inc rax; 1: ret",
    "decoy_would_divide_by_zero": "mov rax, rcx; mov r8d, edx; and r8d, 3; jz 1f; xor edx, edx; div r8d; 1: ret",
}
FLAGS = {
    "flags_past_the_join": f"test dl, 1; jz 1f; add dh, [rdi]; jmp 2f; 1: sub dh, [rsi]; 2: {_FLAGS}",
    "flags_into_both_arms": f"cmp dl, [rdi]; jl 1f; not rdx; bswap rdx; mov [rsi], dh; 1: {_FLAGS}",
    "flags_chain": "mov rax, rcx; cmp dl, [rdi]; jl 1f; je 2f; jb 3f; inc rax; 1: adc rax, 5; 2: not rax; 3: ret",
    "flags_over_stores": "movq xmm7, rdx; cmp dl, dh; js 1f; mov [rdi], dx; setc [rdi+9]; movups [rsi+3], xmm7;"
    f"1: {_FLAGS}",
    "carry_round_a_loop": "mov rax, rcx; mov ecx, 6; clc; 1: adc rax, rdx; mov r8, rax; not r8; inc r8b; js 2f;"
    "dec ecx; jnz 1b; 2: adc rax, 0; ret",
    # On some processors a bit scan leaves the sign flag set beside the zero flag.
    "zero_beside_a_stale_sign": "mov r8d, edx; and r8d, 6; test dl, 1; jz 1f; or eax, -1; bsf eax, r8d; jmp 2f;"
    "1: cmp dh, 9; 2: setz al; movzx eax, al; ret",
    "flag_as_a_result": "call 2f; setc al; movzx eax, al; ret; .cfi_endproc; .cfi_startproc;"
    "2: test dl, 1; jz 1f; cmp dh, 99; ret; 1: cmp dl, 77; ret",
    "carry_kept_by_inc": "mov eax, 0; cmp dl, dh; js 1f; inc dword ptr [rdi]; 1: setc al; setz ah; ret",
    "shift_by_zero": "mov eax, 0; and ecx, 1; cmp dl, dh; js 1f; shl dword ptr [rdi], cl; 1: setc al; ret",
    "unordered": "or edx, 0x7f000001; movd xmm0, edx; xor eax, eax; ucomiss xmm0, xmm0; jnp 1f;"
    "lea rax, [rcx+1]; inc rax; 1: ret",
}
REGISTERS = {
    "high_bytes": f"{_IF}; mov ah, dh; mov [rdi+1], ah; add [rsi], dh; xchg al, ah; add ah, [rdi+2]; 1: ret",
    "low_halves": f"{_IF}; mov al, dh; jmp 2f; 1: mov ax, dx; 2: ret",
    "sse": f"movq xmm0, rcx; {_IF}; pshufd xmm0, xmm0, 27; test dl, 2; jz 1f; movhps xmm0, [rdi]; 1: {_BOTH_HALVES}",
    "crowded": _crowded(
        "test dl, 1; jz 1f; add [rdi], ah; inc r9; test dl, 2; jz 1f; cmp rsi, rdx; mov [rdi+8], r8; adc rcx, rbx;"
        "test dl, 4; jz 1f; imul rax, rcx; 1: nop"
    ),
    "crowded_loop": _crowded("mov ecx, 4; 1: add rax, rdx; js 2f; inc rsi; dec ecx; jnz 1b; 2: adc r8, 0"),
}
STACK = {
    "red_zone": f"mov [rsp-128], rcx; mov [rsp-8], rdx; {_IF}; not qword ptr [rsp-128]; 1: mov rax, [rsp-128];"
    "add rax, [rsp-8]; ret",
    "narrow_slots": f"mov [rsp-8], rcx; {_IF}; mov [rsp-7], dl; inc word ptr [rsp-3]; jmp 2f; 1: mov [rsp-5], dx;"
    "2: mov rax, [rsp-8]; ret",
    "slot_across_words": f"mov [rsp-8], rcx; mov [rsp-16], rcx; {_IF}; mov [rsp-11], rdx; 1: mov rax, [rsp-8];"
    "sub rax, [rsp-16]; ret",
    "pushes": f"{_IF}; push rbx; push -5; push [rdi]; mov rbx, rsp; mov rax, [rbx]; add rax, [rsp+8]; add rsp, 16;"
    "pop rbx; 1: ret",
    "pushed_in_each_arm": f"{_IF}; push rdx; jmp 2f; 1: push 7; 2: pop rax; ret",
    "stack_argument": f"{_IF}; add [rsp+8], rdx; 1: mov rax, [rsp+8]; mov qword ptr [rsp+8], -1; ret",
    "frame_in_an_arm": f"{_IF}; push rbp; mov rbp, rsp; sub rsp, 32; mov [rbp-24], rdx; add rax, [rsp+8];leave; 1: ret",
    "realigned": f"push rbp; mov rbp, rsp; push rcx; and rsp, -64; sub rsp, 64; mov [rsp], rcx; {_IF}; movq xmm0, rdx;"
    "movaps [rsp], xmm0; inc qword ptr [rbp-8]; 1: mov rax, [rsp]; add rax, [rbp-8]; leave; ret",
    "array_and_slot": f"mov [rsp-8], rcx; and ecx, 7; {_IF}; mov [rsp+rcx-8], dh; mov [rsp-4], dl; jmp 2f;"
    "1: add [rsp+rcx-8], dl; 2: mov rax, [rsp-8]; ret",
    "below_alloca": f"push rbp; mov rbp, rsp; push rcx; and ecx, 48; sub rsp, rcx; {_IF}; push rdx; pop rax;"
    "inc qword ptr [rbp-8]; 1: add rax, [rbp-8]; leave; ret",
    "spill_above_alloca": "push rbp; mov rbp, rsp; sub rsp, 16; mov eax, ecx; and eax, 0x70; sub rsp, rax;"
    f"mov rax, rcx; {_IF}; mov [rbp-8], rax; lea rax, [rdx+1]; mov rsi, rax; mov rax, [rbp-8]; 1: leave; ret",
    "callers_slot": "push rcx; mov rdi, rsp; call 2f; pop rax; ret; .cfi_endproc; .cfi_startproc;"
    "2: test dl, 1; jz 1f; add [rdi], rdx; 1: ret",
    "big_callee": f"{_IF}; call 2f; 1: ret; .cfi_endproc; .cfi_startproc; 2: sub rsp, 1400; mov [rsp], rdx;"
    "add rax, [rsp]; add rsp, 1400; ret",
}
MEMORY = {
    "every_width": f"{_IF}; mov [rdi], dl; mov [rdi+2], dx; mov dword ptr [rdi+4], -2; sub [rdi+56], rdx; 1: ret",
    "vector_stores": f"movups xmm0, [rsi]; {_IF}; movaps [rdi+48], xmm0; movhps [rdi], xmm0; 1: ret",
    "load_after_store": f"{_IF}; mov [rdi], rdx; 1: add rax, [rdi]; ret",
    "store_guarded_by_public": Case(f"{_IF}; and ecx, 63; cmp ecx, 10; jae 1f; inc byte ptr [rdi+rcx]; 1: ret", 10),
    # Only the secret keeps the public index within the object.
    "stray_store": Case("and ecx, 63; and edx, 7; cmp ecx, edx; ja 1f; inc byte ptr [rdi+rcx]; 1: mov eax, 0; ret", 8),
    "global": f"{_IF}; add [rip+7f], rdx; 1: mov rax, [rip+7f]; mov [rip+7f], rax; ret;"
    ".pushsection .data; 7: .quad 1; .popsection",
    "pointer_choice": "test dl, 1; cmovz rdi, rsi; mov rax, [rdi+8]; mov [rdi], rcx; ret",
}
SCALAR = as_cases(SHAPES | FLAGS | REGISTERS | STACK | MEMORY)

_FOLD = "vextracti128 xmm1, ymm0, 1; vpaddq xmm0, xmm0, xmm1; vzeroupper; " + _BOTH_HALVES
WIDE = as_cases(
    {
        "ymm": f"vmovdqu ymm0, [rdi]; {_IF}; vpaddb ymm0, ymm0, [rsi]; vmovdqu [rsi+32], ymm0; 1: {_FOLD}",
        "ymm_cleared": f"vmovdqu ymm0, [rdi]; {_IF}; vzeroupper; 1: {_FOLD}",
        "zmm_cleared": f"vmovdqu64 zmm0, [rdi]; {_IF}; vpxor xmm0, xmm0, xmm0; 1: vmovdqu64 [rsi], zmm0; ret",
        "zmm16": f"vmovdqu64 zmm16, [rdi]; {_IF}; vprold zmm16, zmm16, 3; 1: vmovdqu64 [rsi], zmm16; ret",
        "mask": f"kmovq k1, rcx; {_IF}; knotq k1, k1; test dl, 2; jz 1f; kmovw k1, edx; 1: kmovq rax, k1; ret",
        "guarded_lookup": Case("mov eax, 0; movzx edx, dl; cmp edx, 100; jae 1f; mov al, [rdi+rdx]; 1: ret", 100),
        "stray_load": Case(
            "and ecx, 63; and edx, 7; mov eax, 0; cmp ecx, edx; ja 1f; add al, [rdi+rcx]; 1: ret", 8, declared=False
        ),
        "switch": f"mov rax, rcx; mov r9d, edx; and r9d, 3; {_SWITCH}; 1: inc rax; 2: rol rax, 5; ret; 3: neg rax; ret;"
        + _TABLE.format("1b-8b, 2b-8b, 3b-8b, 1b-8b"),
        "store_at_a_secret": f"{_IF}; shr edx, 8; and edx, 63; mov [rdi+rdx], cl; 1: ret",
    }
)
