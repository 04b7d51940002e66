"""The instructions whose replacements are proved and run. `rsi` points to memory; rax, rcx, rdx and rbx are data."""

_NAMES = {64: "rax rbx rcx qword", 32: "eax ebx ecx dword", 16: "ax bx cx word", 8: "al bl cl byte"}


def at_widths(templates, widths=(8, 16, 32, 64)):
    found = []
    for width in widths:
        a, b, c, size = _NAMES[width].split()
        found += [text.format(a=a, b=b, c=c, m=f"{size} ptr [rsi+8]", top=width - 1) for text in templates]
    return found


def each(names, *operands):
    return [f"{name} {form}" for name in names.split() for form in operands]


WIDE = (32, 64)
SIMPLIFIABLE = [
    *at_widths(each("add sub and or xor", "{a}, {b}")),
    *at_widths(each("add and or xor", "{a}, 5", "{a}, -1"), (8, 32, 64)),
    *at_widths(each("add sub xor", "{a}, {m}"), (16, 64)),
    *at_widths(each("add and", "{a}, {a}"), WIDE),
    *("add eax, 0", "add al, -128", "add rax, -0x80000000", "add ah, bl", "xor al, ah", "and ah, 15", "shr ah, 3"),
    *at_widths(each("shl shr sar", "{a}, 1", "{a}, {top}", "{a}, cl")),
    *at_widths(each("shl shr sar", "{a}, 2", "{a}, 9"), (8, 32)),
    *("shl eax, 32", "shr rcx, cl"),
    *at_widths(each("mul imul", "{b}")),
    *at_widths(["imul {a}, {b}"], (16, 32, 64)),
    *("imul rax, rbx, 19", "imul ax, [rsi+8], -19", "mul ax", "mul dx", "mul word ptr [rsi+8]", "imul ax, bx, 1"),
    *at_widths([*each("shlx shrx sarx andn mulx", "{a}, {b}, {c}")], WIDE),
    *("mulx edx, eax, ebx", "mulx eax, eax, edx", "shlx eax, ebx, eax"),
]
UNLISTED = [
    *at_widths(each("popcnt lzcnt tzcnt bsf bsr", "{a}, {b}"), (16, 32, 64)),
    *at_widths([*each("blsi blsr blsmsk", "{a}, {b}"), *each("bzhi bextr sarx pext pdep", "{a}, {b}, {c}")], WIDE),
    *at_widths([*each("xchg xadd", "{a}, {b}"), *each("rcl rcr", "{a}, 1"), "crc32 eax, {b}"], (8, 16, 32)),
    *("xchg rax, rbx", "xadd rax, rbx", "rcl rax, 1", "rcr rax, 1", "crc32 rax, rbx", "xchg al, ah"),
    *("cbw", "cwde", "cdqe", "cwd", "cdq", "cmc", "bsr eax, eax", "sarx rcx, rcx, rax", "tzcnt eax, [rsi+8]"),
    *at_widths(["movbe {a}, {m}", "movbe {m}, {a}"], (16, 32, 64)),
]
UNLISTED_IN_2022 = [
    *at_widths(each("rol ror", "{a}, 1", "{a}, 7", "{a}, cl")),
    *at_widths(["rorx {a}, {b}, 13", "bswap {a}", *each("shld shrd", "{a}, {b}, cl")], WIDE),
    *at_widths(each("shld shrd", "{a}, {b}, 1", "{a}, {b}, 9"), (16, 32, 64)),
    *("cqo", "rol al, 8", "rol dword ptr [rsi+8], 5", "ror ecx, cl"),
]
STORES = [
    *at_widths(["mov {m}, {a}", "mov {m}, 0", "add {m}, {a}", "neg {m}"]),
    *at_widths(["mov {m}, -1", "adc {m}, {b}", "xor {m}, 3", "shr {m}, 1", "inc {m}"], (8, 64)),
    *("mov [rsi+8], ah", "sete byte ptr [rsi+8]", "movnti [rsi+8], rax", "bts dword ptr [rsi+8], 3"),
]
PUSHES = ["push rax", "push 5", "push qword ptr [rsi+8]"]

_ARITHMETIC = "paddb paddw paddd paddq psubb psubw psubd psubq pmullw pmulld pmuludq pmuldq"
_FLOATS = "xorps xorpd andps andnpd orps unpcklps unpckhps unpcklpd unpckhpd pminsd pmaxsd"
SSE = [
    *each(_ARITHMETIC, "xmm1, xmm2"),
    *each("paddd pmuludq", "xmm1, xmm1", "xmm1, [rsi]"),
    *each(f"{_FLOATS} movaps movupd movss movhlps movlhps", "xmm1, xmm2"),
    *each("movups movss movlps movhps movhpd", "xmm1, [rsi]", "[rsi], xmm1"),
    *each("movdqa movdqu movaps movntdq movq movd movsd", "[rsi], xmm1"),
    *each("pextrb pextrd pextrq", "[rsi], xmm1, 1"),
    *("shufps xmm1, xmm2, 0x9c", "shufpd xmm1, xmm2, 1"),
]
AVX2 = [
    *(f"v{text}" for text in each(f"{_ARITHMETIC} {_FLOATS}", "ymm1, ymm2, ymm3")),
    *each("vpaddq vpsubd vpmuludq", "xmm1, xmm2, xmm1", "ymm1, ymm1, [rsi]"),
    *each("vmovdqu vmovups vmovaps", "[rsi], ymm1", "[rsi], xmm1", "ymm1, [rsi]"),
    *("vextracti128 [rsi], ymm1, 1", "vpextrw [rsi], xmm1, 3", "vshufps ymm1, ymm2, ymm3, 0x1b"),
    *("vmovss xmm1, xmm2, xmm3", "vmovhps xmm1, xmm2, [rsi]", "vmovhlps xmm1, xmm2, xmm3"),
]
AVX512 = [
    *(f"v{text}" for text in each(f"{_ARITHMETIC} pmullq", "zmm1, zmm2, zmm3")),
    *each("vpaddw vpsubq vpmuludq vpmulld vxorps vandpd vpminsd", "zmm1 {k1}, zmm2, zmm3", "ymm1 {k1} {z}, ymm1, ymm3"),
    *("vpaddd zmm1, zmm2, dword ptr [rsi]{1to16}", "vpmuludq zmm1, zmm2, qword ptr [rsi]{1to8}"),
    *each("vmovdqu8 vmovdqa64 vmovups", "[rsi], zmm1", "[rsi] {k1}, zmm1"),
    *("vpmovdb [rsi], zmm1", "vpmovqb [rsi], zmm1", "vextracti64x4 [rsi], zmm1, 1", "vmovaps zmm1 {k1}, zmm2"),
]
