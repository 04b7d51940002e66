"""Functions with batches of stores and with loops of them. Each leaves its object at rsi, where `compare.c` looks."""

from collections.abc import Iterator
from dataclasses import replace

from tests.stubs.cases import ALL_MASKS, ALL_VECTORS, READ_FLAGS, using
from tests.stubs.harness import Case
from tests.stubs.store_cases import VALUES, copy_bytes

RUNS = 24
"""For functions that draw their indices from all of rdi."""
HIDDEN = "mov r11, rsi; bswap r11; bswap r11"
"""The object's address, in a way that the analysis cannot follow."""


def _index(count: int) -> str:
    """A fresh index in r10, and a fresh value in rax."""
    scaled = f"movzx r10d, r8w; imul r10d, r10d, {count}; shr r10d, 16"
    return f"imul r8, r8, 0x4c957f2d; add r8, rdi; ror r8, 29; {scaled}; rol rax, 11; xor rax, r8"


def _declared(name: str, body: str, size: int, method: str = "") -> Case:
    return Case(name, body, RUNS, method, offset=4099, size=size, declared=True)


def _loop(body: str, trips: int = 5) -> str:
    return f"mov r12d, {trips}; 7: {body}; dec r12d; jnz 7b"


def _batches() -> Iterator[Case]:
    """Few elements make the indices collide."""
    for size, count, stores in (
        (1, 5, 9),
        (1, 700, 4),
        (2, 300, 16),
        (4, 3, 15),
        (4, 1000, 17),
        (8, 500, 8),
        (8, 2, 3),
    ):
        body = "; ".join(f"{_index(count)}; mov [rsi+r10*{size}], {VALUES[size]}" for _ in range(stores))
        yield _declared(f"batch_{stores}_in_{count}_of_{size}", body, count * size, "one sweep for")
    large = "; ".join([f"{_index(2500)}; mov [rsi+r10*4], eax"] * 5)
    yield _declared("batch_large", large, 10_000, "one sweep for")
    straddling = "; ".join([f"{_index(130)}; mov [rsi+r10], eax"] * 3)
    yield _declared("batch_straddling", straddling, 133, "one sweep for")
    fields = (("", "rax"), ("+2", "ax"), ("+5", "al"), ("+4", "eax"), ("+1", "ax"))
    yield _declared("batch_fields", "; ".join(f"{_index(9)}; mov [rsi+r10*8{at}], {value}" for at, value in fields), 72)
    one = f"{_index(20)}; mov [rsi+r10*4], eax"
    between = {
        "load": "add eax, [r11+rdx]",
        "store": "mov [r11+rdx], r8d",
        "wide": "movups xmm0, [r11+rdx-16]; paddd xmm1, xmm0",
        "field": "add eax, [rsi+8]; mov [rsi+12], eax",
        "update": "add [rsi+r10*4], r8d",
        "secret_load": f"{_index(20)}; add eax, [rsi+r10*4]",
    }
    for name, access in between.items():
        body = f"{HIDDEN}; and edx, 63; add edx, 13; " + f"; {access}; ".join([one] * 4)
        yield replace(_declared(f"batch_across_{name}", body, 80), size=80, offset=4160)
    guarded = "; ".join([f"{_index(50)}; bswap r10; bswap r10; mov [rsi+r10*4], eax"] * 4)
    yield _declared("batch_guarded", guarded, 200, "one sweep for")
    two = "; ".join([f"{_index(16)}; mov [rsi+r10*4], eax; {_index(16)}; mov [rsi+r10*2+64], ax"] * 3)
    yield _declared("batches_interleaved", two, 96, "one sweep for")


def _loops() -> Iterator[Case]:
    for size, value in VALUES.items():
        for count in (7, 61, 4096 // size):
            body = f"{_index(count)}; add {value}, [rsi+r10*{size}]; {_index(count)}; xor [rsi+r10*{size}], {value}"
            yield _declared(f"loop_{count}_of_{size}", _loop(body), count * size)
        element, walked = f"[rsi+r10*{size}]", f"[rsi+r12*{size}]"
        swap = f"{_index(64)}; and r12d, 63; mov {value}, {element}; xchg rax, rcx; mov {value}, {walked}"
        swap += f"; mov {element}, {value}; xchg rax, rcx; mov {walked}, {value}"
        yield _declared(f"loop_swap_{size}", _loop(swap, 63), 64 * size)
    count = f"{_index(45)}; inc dword ptr [rbx+r10*4+8]"
    bodies = {
        "never": "and edx, 1; jmp 8f; 7: {0}; 8: dec edx; jns 7b",
        "two_exits": "mov r12d, 6; 7: {0}; shr edx, 1; jc 8f; {0}; dec r12d; jnz 7b; not r13; 8:",
        "two_entries": "mov r12d, 3; shr edx, 1; jc 8f; 7: {0}; 8: {0}; dec r12d; jnz 7b",
        "nested": "mov r13d, 2; 8: mov r12d, 3; 7: {0}; dec r12d; jnz 7b; add r14d, [rsi+20]; dec r13d; jnz 8b",
        "one_after_another": _loop("{0}") + "; mov r12d, 2; 8: {0}; dec r12d; jnz 8b",
        "at_entry": "7: {0}; shr dl, 2; jnz 7b",
        "flags_out": "mov ecx, 3; 7: {0}; cmp rax, r8; loop 7b; " + READ_FLAGS,
        "spills": _loop("mov [rsp-8], r12; {0}; add r13, [rsp-8]; lea r14, [rsp-16]; mov [r14], r13"),
        "pushes": _loop("{0}; push rax; {0}; pop r13"),
        "calls": _loop("{0}; call helper; mov qword ptr [rsp-8], 0"),
        "aliased": f"{HIDDEN}; and edx, 127; " + _loop("{0}; add r13, [r11+rdx]; not word ptr [r11+rdx+70]"),
        "edges": f"{HIDDEN}; " + _loop("{0}; add r13, [r11+1]; {0}; add r13, [r11+187]; {0}; not dword ptr [r11+187]"),
        "skewed_field": _loop("{0}; add r13d, [rsi+58]; mov [rsi+118], r8d"),
        "fixed_elements": _loop("{0}; add r13d, [rsi+60]; mov [rsi+120], r8d; add r13d, [rsi+188]"),
        "lookups": _loop("{0}; lea r13, [rip+constant]; movzx ecx, al; xor r8d, [r13+rcx*4]"),
        "batched_loads": _loop(
            "{0}; mov ecx, eax; and ecx, 31; movzx edx, ah; and edx, 31;"
            "add r13d, [rsi+rcx*4+12]; add r14d, [rsi+rdx*4+12]"
        ),
        "skewed_loads": _loop("{0}; mov ecx, eax; and ecx, 31; add r13, [rsi+rcx*4+11]; add r14, [rsi+rcx*4+8]"),
        "guarded": _loop(f"{_index(50)}; bswap r10; bswap r10; add [rsi+r10*4], eax"),
    }
    for name, body in bodies.items():
        yield replace(
            _declared(
                f"loop_{name}",
                "mov rbx, rsi; " * (name != "at_entry")
                + body.format(count.replace("rbx", "rsi") if name == "at_entry" else count),
                200,
            ),
            helper="add r13d, [rsi+8]" * (name == "calls"),
        )
    rows = (
        f"{_index(25)}; mov ecx, r12d; shr ecx, 1; and ecx, 1; imul ecx, ecx, 100; add rcx, rsi; add [rcx+r10*4], eax"
    )
    yield _declared("loop_rows", _loop(rows), 200)
    both = f"{_index(32)}; add [rsi+r10*2], ax; {_index(9)}; mov [rsi+r10*8+64], rax"
    yield _declared("loop_two_objects", _loop(both), 136)
    yield _declared("loop_large", _loop(f"{_index(1100)}; add [rsi+r10*4], eax", 2), 4400)


def _inferred() -> Iterator[Case]:
    places = {
        "frame": ("lea rsp, [rsp-136]", "rsp", "lea rsp, [rsp+136]"),
        "red_zone": ("nop", "rsp-128", "nop"),
        "global": ("lea rbx, [rip+stored]", "rbx", "nop"),
    }
    for place, (before, start, after) in places.items():
        one = f"{_index(22)}; mov [{start}+r10*4+19], eax"
        for name, body in (("loop", _loop(f"{one}; add r13d, [rsi+4]")), ("batch", "; ".join([one] * 4))):
            steps = [before, copy_bytes("rsi", start, 128), body, copy_bytes(start, "rsi", 128), after]
            yield Case(f"{name}_in_{place}", "; ".join(steps), RUNS, size=128)


def _crowded(cases: dict[str, Case]) -> Iterator[Case]:
    for case in map(cases.__getitem__, ("loop_aliased", "batch_across_load")):
        for name, vectors, masks in (("full", ALL_VECTORS, ALL_MASKS), ("few", 0x0007_FFFF, 0xFE)):
            body = f"{case.body}; {using(vectors, masks)}"
            yield replace(case, name=f"{name}_{case.name}", body=body, vectors=vectors, masks=masks)


_PLAIN = {case.name: case for case in (*_batches(), *_loops(), *_inferred())}
REGION_CASES = {**_PLAIN, **{case.name: case for case in _crowded(_PLAIN)}}
