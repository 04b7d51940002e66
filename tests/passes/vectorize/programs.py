"""Random networks of lookups: rounds that cut indices from a state and combine the elements into it."""

import random

from tests.passes.vectorize.tables import Families, families
from tests.stubs.harness import Case

STATE = ("r8", "r9", "r10", "r11")
FRESH = ("r12", "r13", "r14", "rdi")
_OLD, _NEW = ("r8d", "r9d", "r10d", "r11d"), ("r12d", "r13d", "r14d", "r15d")
_SUFFIXES = {1: "b", 2: "w", 4: "d", 8: ""}
_SIZES = {1: "byte", 2: "word", 4: "dword", 8: "qword"}


def part(register: str, size: int) -> str:
    if register[1].isdigit():
        return register + _SUFFIXES[size]
    return {1: register[1:].removesuffix("x") + "l", 2: register[1:], 4: "e" + register[1:], 8: register}[size]


def network(seed: int, tables: Families | None = None) -> Case:
    """r15 counts rounds, rbp is public, and rsi points to keys and tables."""
    generator = random.Random(seed)
    steps = [
        f"imul {word}, rdi, {2 * generator.getrandbits(30) + 1}; rol {word}, {7 * n}" for n, word in enumerate(STATE)
    ]
    steps += [f"mov [rsp-{8 * n + 8}], {word}" for n, word in enumerate(STATE)]
    rounds = _Rounds(generator, tables or families())
    for number in range(generator.randint(1, 2)):
        label = 10 * number + 10
        shape = generator.choice(
            ("straight", "loop", "loop", "rotated loop", "skipped loop", "branch", "secret branch")
        )
        first, second = rounds.some(), rounds.some()
        count = f"mov r15d, {generator.randint(2, 3)}"
        steps += {
            "straight": [first, second],
            "loop": [count, f"{label}: {first}", f"dec r15d; jnz {label}b"],
            "rotated loop": [
                *(count, f"{label}: {first}", f"dec r15d; jz {label + 1}f"),
                *(second, f"jmp {label}b", f"{label + 1}: {rounds.some()}"),
            ],
            "skipped loop": [
                *(count, f"test bpl, 2; jz {label + 1}f", f"{label}: {first}"),
                *(f"dec r15d; jnz {label}b", f"{label + 1}: {second}"),
            ],
            "branch": [first, f"test bpl, 1; jz {label}f", second, f"{label}: {rounds.some()}"],
            "secret branch": [first, f"test r8b, 1; jz {label}f; rol r9, 3; xor r10, r9", f"{label}: {second}"],
        }[shape]
    if generator.random() < 0.7:
        steps += [f"mov {part(register, 4)}, 0" for register in ("rax", "rbx", "rcx", "rdx", *FRESH)]
    return Case(f"network_{seed}", "; ".join([*steps, "cmp r15, r15"]), count=48)


def rounds(name, family, columns=(0, 1, 2, 3), start="", middle="nop", end=""):
    """Three rounds, in each of which four words are each the XOR of four lookups."""
    words = [f"imul {word}, edi, {77 + 1234568 * n}" for n, word in enumerate(_OLD)]
    body = []
    for number, word in enumerate(_NEW):
        body.append(f"mov {word}, [rsi+{4 * number}]")
        for byte, column in enumerate(columns):
            body.append(f"mov ecx, {_OLD[(number + byte) % 4]}; shr ecx, {8 * byte}; movzx ecx, cl")
            body.append(f"xor {word}, [rbx+4*rcx+{1024 * column}]")
        body += [middle] * (number == 1)
    body += [f"mov {old}, {new}" for old, new in zip(_OLD, _NEW, strict=True)]
    steps = [start, f"lea rbx, {family}", *words, "mov edx, 3; 7: nop", *body, "dec edx; jnz 7b", end, "xor ecx, ecx"]
    return Case(name, "; ".join(filter(None, steps)))


class _Rounds:
    def __init__(self, generator: random.Random, tables: Families) -> None:
        self.generator, self.tables = generator, tables

    def chance(self, odds: float) -> bool:
        return self.generator.random() < odds

    def some(self) -> str:
        return "; ".join(self._round() for _ in range(self.generator.randint(1, 2)))

    def _round(self) -> str:
        choose = self.generator.choice
        family = choose(list(self.tables))
        size = self.tables[family][0]
        width, bits = max(size, 4), choose((8, 8, 8, 6, 4, 3))
        places = [f"lea rbx, [rip+{place}_{family}]" for place in ("fixed", "fixed", "fixed", "open")]
        places += [f"mov rbx, [rip+shared_{family}@GOTPCREL]", f"lea rbx, [rsi+{self.generator.randrange(4096)}]"]
        steps = [choose(places)]
        outputs = FRESH[: choose((1, 1, 2, 4))]
        spilled = self.chance(0.3)
        for output in outputs:
            joiner = choose(("xor", "xor", "xor", "or", None))
            for number in range(choose((1, 2, 3, 4, 4, 8 // len(outputs)))):
                steps.append(self._index(bits, spilled))
                operand = f"{_SIZES[size]} ptr [rbx+rcx*{size}+{256 * size * (number % 4)}]"
                operation = joiner or choose(("xor", "add", "sub", "or", "and"))
                steps += self._take(part(output, width), operation if number else "mov", operand, size, output)
                if self.chance(0.1):
                    steps.append(self._disturb(output, width))
        for output, word in zip(outputs, self.generator.sample(STATE, 4), strict=False):
            steps.append(f"{choose(('mov', 'xor', 'xor', 'add'))} {part(word, width)}, {part(output, width)}")
            if self.chance(0.6):
                steps.append(
                    f"{choose(('xor', 'xor', 'add'))} {part(word, width)}, [rsi+{4 * self.generator.randrange(9)}]"
                )
            if self.chance(0.3):
                steps.append(self._disturb(word, choose((4, 8))))
            if self.chance(0.7):
                steps.append(f"mov [rsp-{8 * STATE.index(word) + 8}], {part(word, choose((width, width, 1, 2)))}")
        return "; ".join(steps)

    def _index(self, bits: int, spilled: bool) -> str:
        """Leaves it in rcx."""
        generator = self.generator
        word, mask = generator.choice(STATE), f"and ecx, {(1 << bits) - 1}"
        if spilled:
            return f"movzx ecx, byte ptr [rsp-{generator.randint(1, 32)}]; {mask}"
        ways = (
            f"mov ecx, {word}d; shr ecx, {8 * generator.randrange(4)}; {mask}",
            f"mov ecx, {word}d; shr ecx, {8 * generator.randrange(4)}; {mask}",
            f"mov ecx, {word}d; shr ecx, {32 - bits}",
            f"mov rcx, {word}; xor rcx, [rsi+16]; shr rcx, {generator.randrange(60)}; {mask}",
            f"mov eax, {word}d; movzx ecx, ah; {mask}",
            f"mov ecx, {word}d; sar ecx, {generator.randrange(32)}; xor ecx, [rsi+8]; {mask}",
            f"mov ecx, {word}d; xor cl, {generator.choice(STATE)}b; not ecx; {mask}; movsxd rcx, ecx",
        )
        return generator.choice(ways)

    def _take(self, output: str, operation: str, operand: str, size: int, register: str) -> list[str]:
        if size >= 4 and self.chance(0.7):
            return [f"{operation} {output}, {operand}"]
        if size < 4 and operation != "mov" and self.chance(0.4):
            return [f"{operation} {part(register, size)}, {operand}"]
        element, amount = part("rdx", max(size, 4)), self.generator.choice((8, 16, 24, 5))
        load = "mov" if size >= 4 else "movsx" if self.chance(0.1) else "movzx"
        change = self.generator.choice(
            ("nop", f"rol {element}, {amount}", f"shl {element}, {amount}", f"and {element}, 0xff00")
        )
        return [f"{load} {element}, {operand}", change, f"{operation} {output}, {element}"]

    def _disturb(self, register: str, size: int) -> str:
        """Something that a network must notice."""
        word, other = part(register, size), self.generator.choice(STATE)
        return self.generator.choice(
            (
                f"bswap {word}",
                f"ror {word}, {self.generator.randint(1, 31)}",
                f"mov ecx, {other}d; rol {word}, cl",
                f"imul {word}, {word}, 77",
                f"xor {word}, {part(other, size)}; setp dl; add {other}b, dl",
                f"add {word}, {part(other, size)}; adc {other}, 0",
                f"lea {word}, [{register}+{other}]",
                f"or {word}, 0x10400",
                f"xchg {word}, {part(other, size)}",
                f"xor [rsp-{self.generator.randint(8, 32)}], {word}",
                f"mov eax, ebp; and eax, 15; mov [rsp+rax-32], {part(register, 1)}",
                f"movq xmm1, {register}; movups [rsp-24], xmm1",
                f"mov eax, {part(register, 4)}; mov ah, al; xor {other}d, eax",
                f"shld {word}, {part(other, size)}, 8",
                f"cmp {other}, {register}; cmovb {word}, {part(other, size)}",
            )
        )
