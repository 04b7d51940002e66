"""The functions with stores at secret addresses. Each leaves its object at rsi, where `compare.c` looks."""

from collections.abc import Iterator
from dataclasses import replace

from tests.stubs.cases import ALL_MASKS, ALL_VECTORS, DEAD, READ_FLAGS, bounded_index, named_forms, using
from tests.stubs.harness import Case

VALUES = {1: "al", 2: "ax", 4: "eax", 8: "rax"}
_FORMS = """
    mov @, ah; mov @, r10b; mov @, rsi; mov @, rdi; mov byte ptr @, 0x80; mov word ptr @, -3; mov dword ptr @, 77
    mov qword ptr @, -2; add @, ch; add @, r11w; add @, ecx; adc @, rax; adc byte ptr @, 0x7f; sbb @, edx; xor @, dh
    xor @, r8; and dword ptr @, 0xff0; inc byte ptr @; inc dword ptr @; dec word ptr @; neg qword ptr @; not byte ptr @
    shl byte ptr @, cl; shr word ptr @, cl; sar dword ptr @, cl; shl qword ptr @, cl; rcl dword ptr @, 1
    ror word ptr @, cl; shld @, eax, cl; bts dword ptr @, 9; setc byte ptr @; setle byte ptr @; movbe @, cx
    movbe @, eax; movbe @, r11; movnti @, eax; movd @, xmm1; movq @, xmm15; movss @, xmm1; movsd @, xmm15
    movhps @, xmm1; vmovss @, xmm2; vmovq @, xmm2; pextrb byte ptr @, xmm1, 9; pextrw word ptr @, xmm1, 3
    extractps @, xmm1, 2; stmxcsr @
"""
_SEQUENCES = {
    "fstp_32": "fild word ptr [rsp-8]; fstp dword ptr @",
    "fstp_64": "fild qword ptr [rsp-8]; fstp qword ptr @",
    "fistp_16": "fild word ptr [rsp-128]; fistp word ptr @",
    "mmx": "movq mm0, rax; movq @, mm0; emms",
}


def _declared(name: str, body: str, size: int, count: int = 256, method: str = "in place") -> Case:
    return Case(name, body, count, method, offset=4099, size=size, declared=True)


def _array(verb: str, count: int, size: int, stride: int) -> Case:
    body = f"{bounded_index(count)}; imul rdi, rdi, {stride}; {verb} [rsi+rdi], {VALUES[size]}"
    name = f"{verb}_{count}_of_{size}_stride_{stride}"
    return _declared(name, body, (count - 1) * stride + size, 1 << (count - 1).bit_length())


def _shapes() -> Iterator[Case]:
    for verb in ("mov", "add"):
        for size in VALUES:
            yield from (_array(verb, count, size, size) for count in (3 if verb == "mov" else 64, 100))
        for size, stride in ((1, 3), (1, 64), (2, 3), (2, 8), (4, 1), (4, 7), (4, 12), (8, 4), (8, 13)):
            yield _array(verb, 32, size, stride)
    # The longest unrolled sweep, a loop with nothing left over, and loops with whole and partial lines left.
    for verb, *shape in (("mov", 256, 8, 8), ("mov", 384, 8, 8), ("add", 555, 4, 4), ("mov", 128, 8, 61)):
        yield _array(verb, *shape)


def _addresses() -> Iterator[Case]:
    looped = 255 * 16 + 8
    for verb in ("mov", "adc"):
        bodies = {
            "signed": ("movsx rdi, dil; {} [rsi+rdi+128], al", 256),
            "negated": ("movzx edi, dil; neg rdi; {} [rsi+rdi*2+510], ax", 512),
            "folded": ("movzx edi, dil; lea rsi, [rsi+rdi*4]; {} [rsi], eax", 1024),
            "public_row": ("and edx, 3; shl edx, 8; add rsi, rdx; movzx edi, dil; {} [rsi+rdi], al", 1024),
            "high_byte_crowded": ("mov rbx, rsi; movzx ecx, dil; {} [rbx+rcx], ah", 256),
            "value_in_rcx": ("movzx edi, dil; add edi, edi; {} [rsi+rdi*8], rcx", looped),
            "index_in_rcx": ("movzx ecx, dil; add ecx, ecx; {} [rsi+rcx*8], rax", looped),
            "base_in_rcx": ("mov rcx, rsi; mov esi, 0; movzx edi, dil; add edi, edi; {} [rcx+rdi*8], rcx", looped),
            "flags_live": (f"movzx edi, dil; add edi, edi; cmp rax, rdx; {{}} [rsi+rdi*8], rax; {READ_FLAGS}", looped),
            "dead_registers": (f"movzx edi, dil; {{}} [rsi+rdi], al; {DEAD}", 256),
            "at_call": ("movzx edi, dil; {} [rsi+rdi], al; call r9", 256),
        }
        for name, (body, size) in bodies.items():
            if size != looped or verb == "adc":  # loops are slow to scan again, and adc needs all that mov does
                yield _declared(f"{verb}_{name}", body.format(verb), size)
        # The code allows 256 indices, and only the first 32 are run.
        guarded = {
            "plain": ("movzx edi, dil; {} [rsi+rdi*4], eax", 128),
            "rcx": ("movzx ecx, dil; cmp rax, rdx; {} [rsi+rcx*2+5], cx; " + READ_FLAGS, 69),
            "looped": ("movzx ecx, dil; imul ecx, ecx, 101; {} [rsi+rcx], rcx", 31 * 101 + 8),
            "signed": ("sub edi, 16; movsx rdi, dil; {} [rsi+rdi*4+64], eax", 128),
            "downwards": ("movzx edi, dil; neg rdi; {} [rsi+rdi+31], al", 32),
            "from_one": ("inc edi; movzx edi, dil; {} [rsi+rdi*8-8], rax", 256),
        }
        for name, (body, size) in guarded.items():
            yield _declared(f"{verb}_guarded_{name}", body.format(verb), size, 32, "guard")


def _neighbours() -> Iterator[Case]:
    """Two indices from 0 to 7, in all 64 pairs, so that they collide."""
    pair = "mov ecx, edi; shr ecx, 3; and ecx, 7; and edi, 7"
    for size, value in VALUES.items():
        first, second = f"[rsi+rdi*{size}]", f"[rsi+rcx*{size}]"
        bodies = {
            "colliding": f"mov {first}, {value}; not rax; mov {second}, {value}; add {first}, {value}",
            "load_after": f"mov {first}, {value}; not rax; xor {value}, {second}",
            "loads_around": f"add {value}, {first}; mov {second}, {value}; rol rax, 5; xor {value}, {first}",
        }
        yield from (_declared(f"{name}_{size}", f"{pair}; {body}", 8 * size, 64) for name, body in bodies.items())
    other = "lea rbx, [rip+constant]; mov r8d, [rbx+rdi*4]; add [rsi+rdi], al; mov r10d, [rbx+rcx*4]"
    yield _declared("inside_a_batch", f"{pair}; {other}", 8, 64)
    yield _declared(
        "in_loop", "mov ecx, 5; 7: mov edx, edi; and edx, 7; inc byte ptr [rsi+rdx]; shr edi, 2; loop 7b", 8
    )


def copy_bytes(source: str, target: str, size: int) -> str:
    return "; ".join(f"movups xmm0, [{source}+{at}]; movups [{target}+{at}], xmm0" for at in range(0, size, 16))


_NEW_FLAGS = "cmp eax, eax"
"""An update of shared bytes is atomic only where its flags are dead, and the comparison would see those."""


def _inferred() -> Iterator[Case]:
    """A copy of the bytes at rsi takes the store, with canaries on both sides, and is copied back."""
    for verb, sizes in (("mov", (1, 8)), ("add", (2, 4))):
        for size in sizes:
            places = {
                "frame": ("lea rsp, [rsp-136]", "rsp", "lea rsp, [rsp+136]"),
                "frame_pointer": ("push rbp; mov rbp, rsp; lea rsp, [rsp-128]", "rbp-128", "leave"),
                "red_zone": ("nop", "rsp-128", "nop"),
                "global": ("lea rbx, [rip+stored]", "rbx", _NEW_FLAGS),
            }
            for place, (before, start, after) in places.items():
                store = f"{bounded_index(88 // size)}; {verb} [{start}+rdi*{size}+19], {VALUES[size]}"
                body = "; ".join([before, copy_bytes("rsi", start, 128), store, copy_bytes(start, "rsi", 128), after])
                yield Case(f"{verb}_{place}_{size}", body, 128 // size, "in place", size=128)
    body = f"and edi, 15; movhps [rsp+rdi*8-128], xmm1; {copy_bytes('rsp-128', 'rsi', 128)}"
    yield Case("stack_form_in_red_zone", body, 16, "in place", size=128)
    yield Case(
        "written_argument",
        f"{copy_bytes('rsp-96', 'rsi', 80)}; and edi, 63; inc byte ptr [rsi+rdi+16]; {_NEW_FLAGS}",
        64,
        size=80,
    )


def _updates() -> Iterator[Case]:
    """Where nothing reads the flags, the element is changed where it lies."""
    forms = """
        add @, r10b; sub @, si; add @, edi; sub @, rax; inc byte ptr @; dec word ptr @; add dword ptr @, -3
        sub qword ptr @, -2; xor @, ecx; or @, r11; and dword ptr @, 0xff0; and qword ptr @, -256
    """
    for name, text in named_forms(forms).items():
        body = f"{bounded_index(21)}; {text.replace('@', '[rsi+rdi*8]')}; cmp rax, rdx"
        yield _declared(f"update_{name}", body, 168, 32, "update")
    yield _declared(
        "update_looped", "movzx edi, dil; imul edi, edi, 63; inc byte ptr [rsi+rdi]; cmp al, 0", 16066, method="update"
    )


def _forms() -> Iterator[Case]:
    for name, text in (named_forms(_FORMS) | _SEQUENCES).items():
        yield _declared(name, f"and edi, 31; lea edi, [rdi+rdi*2]; {text.replace('@', '[rsi+rdi]')}", 101, 32)


def _crowded(cases: dict[str, Case]) -> Iterator[Case]:
    """Some of the other cases again, where the program needs the registers that stubs like best."""
    chosen = ("mov_100_of_1_stride_1", "add_32_of_8_stride_13", "adc_guarded_looped", "movbe_m_eax", "xor_m_dh")
    for case in map(cases.__getitem__, (*chosen, "add_red_zone_4", "stack_form_in_red_zone", "inside_a_batch")):
        for name, vectors, masks in (("full", ALL_VECTORS, ALL_MASKS), ("half", 0x5555_FFFF, 0xAA)):
            body = f"{case.body}; {using(vectors, masks)}"
            yield replace(case, name=f"{name}_{case.name}", body=body, vectors=vectors, masks=masks)


_PLAIN = {case.name: case for case in (*_shapes(), *_addresses(), *_neighbours(), *_inferred(), *_updates(), *_forms())}
STORE_CASES = {**_PLAIN, **{case.name: case for case in _crowded(_PLAIN)}}
