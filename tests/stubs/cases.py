"""The functions that are compared with their hardened copies.

vectbin takes every general and SSE register to be live at a return, so a stub must borrow what it needs unless
the case ends with `DEAD`.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from tests.stubs.harness import AREA, Case

PLACES = {
    "constant": ("lea rbx, [rip+constant]", "packed copy"),
    "writable": ("lea rbx, [rip+writable]", "in place"),
    "unproven": ("mov rbx, rsi", "masked"),
}
LOADS = {
    1: "movzx eax, byte ptr {}",
    2: "movzx eax, word ptr {}",
    4: "mov eax, {}",
    8: "mov rax, {}",
    10: "fld tbyte ptr {}; fstp tbyte ptr [rsp-32]",
    16: "movups xmm3, {}",
}
DEAD = "; ".join(f"mov {name}, 1" for name in ("ecx", "edx", "edi", "r8d", "r10d", "r11d", "ebx")) + "; movd xmm15, ecx"
READ_FLAGS = "setc r12b; seto r13b; setz r14b; sets r15b"
ACROSS_PAGES = 4093
"""An offset at which a table of unproven size must be swept under masks."""
ALL_VECTORS, ALL_MASKS = (1 << 32) - 1, 255

FORMS = """
    mov al, @; mov ah, @; mov r10b, @; mov sil, @; mov ax, @; mov edi, @; mov rbx, @; mov rbp, @
    movzx cx, byte ptr @; movzx rcx, word ptr @; movsx ax, byte ptr @; movsx eax, byte ptr @; movsx rax, word ptr @
    movsxd rdi, dword ptr @; add eax, @; sub rcx, @; xor dl, @; and r11w, @; or edi, @; add rbx, @; xor ah, @
    add dh, @; cmp @, ch; adc eax, @; sbb r11, @; adcx rax, @; adox ecx, @; cmp eax, @; cmp @, r11
    cmp byte ptr @, 0x80; cmp word ptr @, -3; cmp dword ptr @, 0x7fffffff; test @, ecx; test byte ptr @, 4
    cmovc eax, @; cmovle r11, @; cmovz cx, @; imul eax, @; imul r11, @, 77; imul cx, @, 300; imul byte ptr @
    mul byte ptr @; mul word ptr @; mul dword ptr @; mul qword ptr @; mulx r11, r10, @; andn eax, r11d, @
    bextr eax, @, ecx; shlx r11, @, rcx; rorx eax, @, 7; pext eax, ecx, @; popcnt eax, @; bsf r11, @; lzcnt ax, @
    crc32 eax, byte ptr @; crc32 r11, qword ptr @; bt dword ptr @, 5; movbe eax, @; movbe r11, @; movbe cx, @
    movd xmm1, @; movq xmm15, @; movss xmm1, @; movsd xmm15, @; movhps xmm1, @; movlps xmm15, @; movhpd xmm2, @
    movddup xmm1, @; movdqu xmm15, @; lddqu xmm1, @; addss xmm15, @; mulsd xmm1, @; ucomisd xmm15, @
    cvtsi2sd xmm1, dword ptr @; cvttsd2si rax, qword ptr @; cvtps2pd xmm1, @; pinsrb xmm1, byte ptr @, 9
    pinsrw xmm1, word ptr @, 3; pinsrd xmm15, dword ptr @, 2; pinsrq xmm1, qword ptr @, 1; insertps xmm1, @, 0xd0
    pmovzxbw xmm1, @; pmovsxbq xmm1, @; vmovd xmm1, @; vmovq xmm1, @; vmovss xmm1, @; vmovsd xmm1, @
    vmovhps xmm1, xmm2, @; vmovdqu xmm1, @; vpxor xmm1, xmm15, @; vpshufb xmm15, xmm14, @; vaddsd xmm1, xmm2, @
    vpinsrw xmm1, xmm2, word ptr @, 3; vpinsrd xmm1, xmm2, dword ptr @, 3; vpbroadcastb xmm1, byte ptr @
    vpblendvb xmm1, xmm15, @, xmm14; vfmadd231sd xmm15, xmm14, @
"""
ALIGNED_FORMS = """
    movaps xmm1, @; pxor xmm15, @; paddd xmm0, @; pshufd xmm1, @, 0x1b; aesenc xmm1, @; pblendvb xmm15, @
    psllq xmm1, @; pclmulqdq xmm1, @, 0x11; ptest xmm15, @; punpckhbw xmm1, @
"""
WIDE_FORMS = """
    vbroadcastss ymm1, dword ptr @; vbroadcasti128 ymm1, @; vinserti128 ymm1, ymm1, @, 1; vpmovzxbd ymm1, @
    vpaddd zmm1, zmm1, dword ptr @{1to16}; vpxorq xmm17, xmm17, @; vpsllq ymm1, ymm1, xmmword ptr @
    vmovdqu64 xmm17, @; kmovw k1, @
"""
SEQUENCES = {
    "push": "push qword ptr @; pop rax",
    "push_word": "push word ptr @; pop ax",
    # A division leaves the flags undefined, so these set them again.
    "div_8": "movzx eax, al; div byte ptr @; test eax, eax",
    "div_32": "mov edx, 0; div dword ptr @; test eax, eax",
    "idiv_64": "cqo; idiv qword ptr @; test eax, eax",
    "fld_32": "fld dword ptr @; fstp tbyte ptr [rsp-16]",
    "fadd_64": "fld1; fadd qword ptr @; fstp tbyte ptr [rsp-16]",
    "fild_16": "fild word ptr @; fstp tbyte ptr [rsp-128]",
    "mmx": "movq mm0, rax; paddb mm0, @; movq rax, mm0; emms",
    "mmx_unpack": "movq mm0, rax; punpcklbw mm0, @; movq rax, mm0; emms",
    "compare_rsp": "cmp rsp, @; setb al",
}


def bounded_index(count: int) -> str:
    """Leaves 0 to `count - 1` in rdi, from the low bits of a power of two that is no smaller."""
    bits = (count - 1).bit_length()
    scaled = "" if count == 1 << bits else f"; imul edi, edi, {count}; shr edi, {bits}"
    return f"and edi, {(1 << bits) - 1}{scaled}"


def _lookup(name: str, place: str, count: int, size: int, stride: int, offset: int = ACROSS_PAGES) -> Case:
    start, method = PLACES[place]
    scaled = stride in (1, 2, 4, 8)
    address = f"[rbx+rdi*{stride}]" if scaled else "[rbx+rdi]"
    steps = [start, bounded_index(count), *[f"imul rdi, rdi, {stride}"] * (not scaled), LOADS[size].format(address)]
    return Case(f"{name}_{place}", "; ".join(steps), 1 << (count - 1).bit_length(), method, offset)


def _shapes() -> Iterator[Case]:
    for place, (start, _) in PLACES.items():
        for size in LOADS:
            yield _lookup(f"element_{size}", place, 256, size, size)
        for size, stride in (
            (1, 3),
            (1, 64),
            (2, 3),
            (2, 8),
            (4, 1),
            (4, 7),
            (4, 12),
            (8, 4),
            (8, 13),
            (10, 16),
            (16, 17),
        ):
            yield _lookup(f"element_{size}_stride_{stride}", place, 64, size, stride)
        for count in (2, 16, 17, 33, 48, 65, 129, 200, 257, 512, 513, 700, 769):
            yield _lookup(f"dwords_{count}", place, count, 4, 4)
        for count in (64, 65, 1025):
            yield _lookup(f"bytes_{count}", place, count, 1, 1)
        yield _lookup("looped_words", place, 1100, 2, 2)
        yield _lookup("looped_qwords", place, 600, 8, 8)
        yield _lookup("largest", place, 4096 if place == "constant" else 512, 16, 16 if place == "constant" else 128)
        indices = {
            "signed": "movsx rdi, dil; mov eax, [rbx+rdi*4+512]",
            "signed_dword": "movsx edi, dil; sar edi, 1; movsxd rdi, edi; movzx eax, word ptr [rbx+rdi*2+128]",
            "negated": "movzx edi, dil; neg rdi; mov eax, [rbx+rdi*4+1020]",
            "negative_factor": "movzx edi, dil; imul rdi, rdi, -6; mov eax, [rbx+rdi+1530]",
            "subtracted": "movzx edi, dil; sub rbx, rdi; movzx eax, byte ptr [rbx+255]",
            "complemented": "or rdi, -256; not rdi; mov rax, [rbx+rdi*8]",
            "biased": "movzx edi, dil; add edi, 1000; mov eax, [rbx+rdi*4-4000]",
            "biased_far": "movzx edi, dil; movabs rcx, 1<<40; add rdi, rcx; sub rbx, rcx; mov al, [rbx+rdi]",
            "sparse_bits": "and edi, 0xb4; mov eax, [rbx+rdi]",
            "set_bits": "and edi, 0xf0; or edi, 0x103; movzx eax, byte ptr [rbx+rdi]",
            "top_bits": "shr rdi, 58; mov eax, [rbx+rdi*4]",
            "across_halves": "shr rdi, 28; movzx edi, dil; mov eax, [rbx+rdi*4]",
            "high_byte": "mov ecx, edi; movzx ecx, ch; mov ecx, [rbx+rcx*4]",
            "two_terms": "mov ecx, edi; and ecx, 15; shr edi, 4; and edi, 15; imul edi, edi, 80; add rbx, rdi;"
            "mov eax, [rbx+rcx*4]",
            "from_flag": "xor ecx, ecx; cmp dil, 100; setb cl; mov rax, [rbx+rcx*8]",
            "public_row": "and edx, 3; shl edx, 10; add rbx, rdx; movzx edi, dil; mov eax, [rbx+rdi*4]",
            "public_row_in_lea": "and edx, 3; shl edx, 10; lea rbx, [rbx+rdx+64]; movzx edi, dil; mov eax, [rbx+rdi*4]",
            "public_index_scaled": "and edx, 3; movzx edi, dil; add rbx, rdi; mov eax, [rbx+rdx*8]",
            "public_row_far": "mov ecx, 0x90000000; add rcx, rcx; and edx, 3; add rdx, rcx; sub rbx, rcx; add rbx, rdx;"
            "movzx edi, dil; movzx eax, byte ptr [rbx+rdi]",
            "public_byte_wraps": "movzx edx, dl; imul edx, edx, 191; shr edx, 8; sub dl, 10; add dl, 10; movzx edx, dl;"
            "movzx edi, dil; add edx, edi; movzx eax, byte ptr [rbx+rdx]",
            "folded": "and edx, 3; shl edx, 8; movzx edi, dil; add edx, edi; mov eax, [rbx+rdx*4]",
            "folded_base": "movzx edi, dil; lea rbx, [rbx+rdi*4]; mov edi, 0; mov ebx, [rbx]",
            "folded_signed": "movsx rdx, dl; movzx edi, dil; add rdx, rdi; movzx eax, word ptr [rbx+rdx*2+256]",
            "folded_from_memory": "mov [rsp-8], rbx; movzx ebx, dil; add rbx, [rsp-8]; mov qword ptr [rsp-8], 0;"
            "movzx eax, byte ptr [rbx]",
            "chained": "movzx edi, dil; movzx edi, byte ptr [rbx+rdi]; mov eax, [rbx+rdi*4]",
            "in_loop": "mov ecx, 3; 7: movzx edx, dil; xor edi, [rbx+rdx*4]; dec ecx; jnz 7b",
            "flags_live": f"movzx edi, dil; cmp rax, rdx; mov eax, [rbx+rdi*4]; {READ_FLAGS}",
            "flags_live_looped": f"movzx edi, dil; shl edi, 4; add rax, rdx; mov eax, [rbx+rdi]; {READ_FLAGS}",
            "index_in_rcx_looped": "movzx ecx, dil; add ecx, ecx; movups xmm0, [rbx+rcx*8]",
            "base_in_rcx_looped": "mov rcx, rbx; movzx edi, dil; add edi, edi; mov rax, [rcx+rdi*8]",
            "dead_registers": f"movzx edi, dil; add edi, edi; add rax, [rbx+rdi*8]; {DEAD}",
            "dead_vector": f"movzx edi, dil; addsd xmm0, [rbx+rdi*8]; {DEAD}",
        }
        yield from (Case(f"{name}_{place}", f"{start}; {body}", offset=4099) for name, body in indices.items())


def _places() -> Iterator[Case]:
    for size in LOADS:
        for count in (16, 100, 512):
            case = _lookup(f"element_{size}_count_{count}", "unproven", count, size, size)
            yield replace(case, name=f"before_hole_{case.name}", offset=AREA - count * size)
        yield _lookup(f"after_hole_{size}", "unproven", 32, size, size, offset=0)
    # The range of the index allows more than is mapped, but the program never goes there.
    yield Case("partly_mapped", "movzx edi, dil; mov eax, [rsi+rdi*4]", 16, "masked", AREA - 64)
    yield Case("partly_mapped_looped", "movzx edi, dil; shl edi, 5; mov rax, [rsi+rdi]", 4, "masked", AREA - 104)
    yield Case("starts_unmapped", "movzx edi, dil; neg rdi; movzx eax, byte ptr [rsi+rdi]", 8, "masked", 7)
    for size in (1, 4, 8):
        load = LOADS[size].format(f"[rbx+rdi*{size}]")
        yield Case(f"got_{size}", f"mov rbx, [rip+exported@GOTPCREL]; movzx edi, dil; {load}", method="in place")
        for name, count in (("whole", 128), ("partial", 50)):
            body = f"mov rbx, rsi; mov cl, [rbx+{count * size - 1}]; {bounded_index(count)}; {load}"
            yield Case(f"argument_{name}_{size}", body, 128, "in place", AREA - count * size)
        yield Case(f"red_zone_{size}", f"and edi, {128 // size - 1}; {LOADS[size].format(f'[rsp+rdi*{size}-128]')}")
    yield Case("red_zone_to_stack_form", "and edi, 15; movhps xmm0, [rsp+rdi*8-128]", 16)
    yield Case("red_zone_partial", "and edi, 3; mov eax, [rsp+rdi*4-16]", 4)
    fill = "; ".join(f"movups xmm0, [rsi+{at}]; movups [rsp+{at}], xmm0" for at in range(0, 256, 16))
    yield Case("frame", f"lea rsp, [rsp-264]; {fill}; and edi, 63; mov eax, [rsp+rdi*4]; lea rsp, [rsp+264]", 64)
    yield Case(
        "frame_pointer",
        f"push rbp; mov rbp, rsp; lea rsp, [rsp-256]; {fill}; and edi, 31; mov rax, [rbp+rdi*8-256]; leave",
        32,
    )


def _guarded() -> Iterator[Case]:
    for place, (start, _) in PLACES.items():
        for size, register in ((1, "rdi"), (4, "rcx"), (8, "rdi"), (16, "rcx")):
            name, scale = f"guarded_{size}_{place}", min(size, 8)
            load = LOADS[size].format(f"[rbx+{register}*{scale}]")
            helper = f"{start}; mov rcx, rdi; cmp rax, rdx; {load}; {READ_FLAGS}"
            yield Case(name, "and edi, 63; call helper; mov qword ptr [rsp-8], 0", 64, "guard", helper=helper)
            stranger = f"movsx rdi, dil; add rdi, {128 * (place == 'constant')}; jmp {name}_helper"
            yield Case(f"stranger_{name}", stranger, analysed=False)


def _batch(name: str, place: str, size: int, count: int, spilled: bool = False) -> Case:
    """Lookups by the bytes of two words, each folded into rax or xmm0 so that their order matters."""
    steps = [PLACES[place][0], "imul r8, rdi, 0x12345679"]
    steps += ["mov [rsp-8], rdi; mov [rsp-16], r8; mov edi, 0; mov r8d, 0"] * spilled
    for n in range(count):
        shifted = f"mov rcx, {'rdi' if n < 8 else 'r8'}; shr rcx, {n % 8 * 8}; movzx ecx, cl"
        steps.append(f"movzx ecx, byte ptr [rsp-{8 + n // 8 * 8 - n % 8}]" if spilled else shifted)
        if size == 16:
            steps.append("add ecx, ecx; movups xmm1, [rbx+rcx*8]; pshufd xmm0, xmm0, 0x39; pxor xmm0, xmm1")
        else:
            register = {1: "al", 2: "ax", 4: "eax", 8: "rax"}[size]
            steps.append(f"rol rax, 9; xor {register}, [rbx+rcx*{size}]")
    return Case(f"{name}_{count}_of_{size}_{place}", "; ".join(steps), method="one sweep for", offset=ACROSS_PAGES)


def _batches() -> Iterator[Case]:
    for place, (start, _) in PLACES.items():
        for size, count in ((1, 2), (1, 16), (2, 5), (4, 3), (4, 8), (4, 16), (8, 9)):
            yield _batch("batch", place, size, count)
        yield _batch("spilled", place, 4, 11, spilled=True)
        words = ("ecx", "edx", "r8d", "r10d", "r11d", "r12d", "r13d")
        cut = "; ".join(f"imul {word}, edi, {2 * n + 3}; shr {word}, {24 + n % 2}" for n, word in enumerate(words))
        uses = "; ".join(f"mov {word}, [rbx+{word.replace('e', 'r').removesuffix('d')}*4]" for word in words)
        yield Case(f"many_words_{place}", f"{start}; {cut}; {uses}", method="one sweep for")
        pair = f"{start}; mov ecx, edi; movzx edx, ch; movzx ecx, cl"
        forms = "movhps xmm0, [rbx+rcx*8]; addsd xmm1, [rbx+rdx*8]; push [rbx+rcx*8]; pop r8; imul r10, [rbx+rdx*8]"
        # `imul` leaves most flags undefined, and some CPUs keep the old ones.
        yield Case(f"mixed_forms_{place}", f"{pair}; {forms}; seto al; cmp r10, r8", method="one sweep for")
        sizes = "mov al, [rbx+rcx*8+1]; mov r8, [rbx+rdx*8]; mov r10w, [rbx+rcx*8+2]; pinsrd xmm0, [rbx+rdx*8+4], 1"
        yield Case(f"mixed_sizes_{place}", f"{pair}; {sizes}")
    yield from (_batch("batch", place, 16, 5) for place in ("constant", "writable"))
    cut = "mov ecx, edi; shr ecx, {0}*8; movzx ecx, cl; xor eax, [rbx+rcx*4+{0}*1024]"
    for table in ("rotated", "masked"):
        steps = "; ".join(cut.format(n) for n in range(4))
        yield Case(f"merged_{table}", f"lea rbx, [rip+{table}]; {steps}", method="one sweep for 4")
    yield Case("all_zero", "lea rbx, [rip+zeros]; movzx edi, dil; mov eax, [rbx+rdi*4]")
    two = "movzx ecx, dil; and ecx, 3; shr edi, 2; and edi, 3; mov eax, [rbx+rcx*4]; {}; mov r8d, [rbx+rdi*4]"
    yield Case("store_between", "lea rbx, [rip+stored]; " + two.format("mov [rbx+4], edx"))
    yield Case("store_between_red_zone", "lea rbx, [rsp-64]; " + two.format("mov [rsp-60], edx"))
    alias = "lea rbx, [rip+stored]; and r10d, 12; add r10, rbx; "
    yield Case("store_between_by_alias", alias + two.format("mov [r10], edx"))
    slot = "lea rbx, [rip+constant]; mov [rsp-8], rdi; movzx ecx, byte ptr [rsp-8]; mov eax, [rbx+rcx*4]; {};"
    again = "movzx ecx, byte ptr [rsp-7]; mov r8d, [rbx+rcx*4]"
    yield Case("slot_overwritten", slot.format("mov [rsp-7], al") + again)
    yield Case("slot_overwritten_by_alias", slot.format("and edx, 1; mov [rsp+rdx-8], al") + again)


def named_forms(forms: str) -> dict[str, str]:
    texts = (text.strip() for text in re.split("[;\n]", forms) if text.strip())
    return {re.sub(r"\W+", "_", text.replace("@", "m").replace(" ptr", "")).strip("_"): text for text in texts}


def _forms() -> Iterator[Case]:
    start = "lea rbx, [rip+{}]; and edi, 31; lea edi, [rdi+rdi]"
    for name, text in (named_forms(FORMS) | named_forms(ALIGNED_FORMS) | SEQUENCES).items():
        yield Case(name, f"{start.format('constant')}; {text.replace('@', '[rbx+rdi*8]')}", 32)
    for name, text in named_forms(WIDE_FORMS).items():
        vectors, masks = (1 << 17 if "xmm17" in text else 2), 2 * text.startswith("k")
        body = f"{start.format('writable')}; {text.replace('@', '[rbx+rdi*8]')}"
        yield Case(name, body, 32, vectors=vectors, masks=masks)


def _jump_tables() -> Iterator[Case]:
    """The search for a jump's target borrows a register too, here on a path with no lookup."""
    table = ".pushsection .rodata; 6: .long 7f-6b, 8f-6b; .popsection"
    jump = f"and edx, 1; lea rcx, [rip+6f]; movsxd rdx, [rcx+rdx*4]; add rdx, rcx; jmp rdx; {table}"
    arms = "7: xor edx, edx; ret; 8: lea rdx, [rip+constant]; movzx edi, dil; xor eax, [rdx+rdi*4]"
    yield Case("jump_table", f"{jump}; {arms}")
    body = f"{jump}; {arms}; {using(ALL_VECTORS, ALL_MASKS)}"
    yield Case("full_jump_table", body, vectors=ALL_VECTORS, masks=ALL_MASKS)


def using(vectors: int, masks: int) -> str:
    uses = [f"vprold zmm{n}, zmm{n}, 1" for n in range(32) if vectors >> n & 1]
    return "; ".join([*uses, *(f"knotq k{n}, k{n}" for n in range(8) if masks >> n & 1)])


def _crowded(cases: dict[str, Case]) -> Iterator[Case]:
    """Some of the other cases again, where the program needs the registers that stubs like best."""
    chosen = (
        *("element_4_constant", "looped_qwords_writable", "element_16_unproven", "flags_live_looped_unproven"),
        *(
            "red_zone_4",
            "red_zone_to_stack_form",
            "spilled_11_of_4_constant",
            "movbe_eax_m",
            "pxor_xmm15_m",
            "xor_ah_m",
        ),
    )
    for case in map(cases.__getitem__, chosen):
        for name, vectors, masks in (("full", ALL_VECTORS, ALL_MASKS), ("half", 0x5555_FFFF, 0xAA)):
            body = f"{case.body}; {using(vectors, masks)}"
            yield Case(f"{name}_{case.name}", body, case.count, offset=case.offset, vectors=vectors, masks=masks)
    for case in map(cases.__getitem__, ("element_8_unproven", "pxor_xmm15_m", "batch_3_of_4_constant")):
        body = f"call helper; mov qword ptr [rsp-8], 0; {using(ALL_VECTORS, ALL_MASKS)}"
        yield Case(f"caller_{case.name}", body, case.count, vectors=ALL_VECTORS, masks=ALL_MASKS, helper=case.body)
    for case in map(cases.__getitem__, ("element_1_unproven", "batch_8_of_4_constant", "folded_writable")):
        yield Case(f"at_call_{case.name}", f"{case.body}; call r9")
        yield Case(f"at_later_call_{case.name}", f"{case.body}; test r15b, 1; jz 7f; not r14; 7: call r9")
        yield Case(f"at_tail_call_{case.name}", f"{case.body}; test r15b, 1; jz helper", helper="not r14")


_PLAIN = {case.name: case for case in (*_shapes(), *_places(), *_guarded(), *_batches(), *_forms(), *_jump_tables())}
CASES = {**_PLAIN, **{case.name: case for case in _crowded(_PLAIN)}}
