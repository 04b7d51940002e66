"""Random integer programs that always end and never fault."""

from itertools import count
from random import Random

from vectbin.ir.registers import R8, R9, RAX, RCX, RDX, RSI, general_name

_DATA = (RAX, RCX, RDX, RSI)
_COUNTERS = (R8, R9)
REGISTERS = (*_DATA, *_COUNTERS)

_SIZES = {8: "byte", 16: "word", 32: "dword", 64: "qword"}
_CONDITIONS = ("b", "ae", "e", "ne", "be", "a", "s", "ns", "l", "ge", "le", "g", "o", "p")
_EDGES = (0, 1, 2, 3, 7, 8, 15, 16, 100, 127, 128, 200, 255, 256, 0x7FFF, 0x8000, 0xFFFF, 2**31 - 1, 2**31, 2**32 - 1)


def random_input(rng: Random) -> int:
    value = rng.choice((rng.choice(_EDGES), rng.getrandbits(rng.choice((3, 8, 16, 32, 64))), 2**63 - rng.randrange(2)))
    return rng.choice((value, value, -value)) % 2**64


def random_program(rng: Random) -> list[str]:
    """One instruction or label a line."""
    writer = _Writer(rng)
    # A range that holds everything cannot be wrong, so most registers start with a small one.
    narrowed = [line for location in _DATA if rng.random() < 0.7 for line in writer.narrowing(location)]
    return [*narrowed, *writer.sequence(rng.randint(4, 10), 0), "nop"]


class _Writer:
    def __init__(self, rng: Random) -> None:
        self.rng = rng
        self.labels = count(1)

    def sequence(self, length: int, depth: int) -> list[str]:
        kinds = [self.plain] * 8 + [self.conditional] * 2 + [self.division]
        kinds += [self.guarded, self.guarded, self.loop] if depth < len(_COUNTERS) else []
        return [line for _ in range(length) for line in self.rng.choice(kinds)(depth)]

    def narrowing(self, location: int) -> list[str]:
        pick = self.rng.choice
        whole, byte = general_name(location, pick((32, 64))), general_name(location, 8)
        first = pick((f"movzx {whole}, {byte}", f"movsx {whole}, {byte}", f"and {whole}, {pick((3, 28, 255))}"))
        return [first, *pick(([], [f"add {whole}, {self.immediate(32)}"]))]

    def register(self, width: int) -> str:
        return general_name(self.rng.choice(_DATA), width)

    def place(self, width: int) -> str:
        if self.rng.random() < 0.2:
            return f"{_SIZES[width]} ptr [rsp - {self.rng.choice((8, 8, 8, 12, 15, 16))}]"
        return self.register(width)

    def immediate(self, width: int) -> int:
        half = 1 << min(width, 32) - 1
        return (random_input(self.rng) + half) % (2 * half) - half

    def operands(self, width: int) -> str:
        source = general_name(self.rng.choice(REGISTERS), width)
        return self.rng.choice(
            (
                *[f"{self.place(width)}, {self.immediate(width)}"] * 2,
                f"{self.place(width)}, {source}",
                f"{self.register(width)}, {self.place(width)}",
            )
        )

    def plain(self, depth: int) -> list[str]:
        pick = self.rng.choice
        width, wide, narrow = pick((8, 16, 32, 32, 64, 64)), pick((16, 32, 32, 64)), pick((8, 16))
        shift = pick(("shl", "shr", "shr", "sar", "rol", "ror"))
        high, byte = pick(("ah", "ch", "dh")), pick(("al", "cl", "dl", "ah"))
        choices = (
            *[f"{pick(('mov', 'mov', 'add', 'sub', 'and', 'and', 'or', 'xor'))} {self.operands(width)}"] * 8,
            f"and {self.register(32)}, {pick((1, 7, 12, 63, 255, 0xFF0))}",
            f"{pick(('adc', 'sbb'))} {self.operands(width)}",
            f"{pick(('inc', 'dec', 'neg', 'not', 'mul', 'imul'))} {self.place(width)}",
            *[f"{shift} {self.place(width)}, {pick(('cl', 1, 4, width - 1, self.rng.randrange(64)))}"] * 3,
            f"imul {self.register(wide)}, {self.place(wide)}{pick(('', f', {self.immediate(wide)}'))}",
            f"lea {self.register(wide)}, [{self.register(64)} + {self.immediate(32)}]",
            f"lea {self.register(wide)}, [{self.register(64)} + {self.register(64)} * {pick((1, 2, 4, 8))}]",
            *[f"{pick(('movzx', 'movsx'))} {self.register(pick((32, 64)))}, {self.place(narrow)}"] * 3,
            f"movsxd {self.register(64)}, {self.place(32)}",
            pick((f"movzx {self.register(32)}, {high}", f"{pick(('mov', 'add', 'xchg'))} {high}, {byte}")),
            f"{pick(('xchg', 'xadd', 'cmpxchg'))} {self.place(width)}, {self.register(width)}",
            f"{pick(('popcnt', 'bsf', 'bsr', 'tzcnt'))} {self.register(wide)}, {self.register(wide)}",
            f"{pick(('shld', 'shrd'))} {self.register(wide)}, {self.register(wide)}, {self.rng.randrange(16)}",
            pick(("cbw", "cwde", "cdqe", "cwd", "cdq", "cqo", f"bswap {self.register(32)}")),
        )
        return [pick(choices)]

    def comparison(self) -> list[str]:
        pick = self.rng.choice
        width = pick((8, 16, 32, 32, 64))
        same = self.register(width)
        binary = f"{pick(('cmp', 'cmp', 'cmp', 'sub', 'add', 'and', 'test'))} {self.operands(width)}"
        first = pick((binary, binary, binary, f"test {same}, {same}", f"{pick(('inc', 'dec', 'neg'))} {same}"))
        return [first, *(self.plain(0) if self.rng.random() < 0.2 else ())]

    def conditional(self, depth: int) -> list[str]:
        condition, width = self.rng.choice(_CONDITIONS), self.rng.choice((16, 32, 64))
        uses = (f"set{condition} {self.place(8)}", f"cmov{condition} {self.register(width)}, {self.place(width)}")
        return [*self.comparison(), self.rng.choice(uses)]

    def division(self, depth: int) -> list[str]:
        width, divisor = self.rng.choice((8, 16, 32, 64)), self.rng.choice((3, 7, 10, 200))
        if self.rng.random() < 0.4:
            bits = self.rng.randint(30, 40)
            factor = min(2**bits // divisor + 1, 2**31 - 1)
            quotient = ["mov eax, eax", f"imul rcx, rax, {factor}", f"shr rcx, {bits}"]
            return [*quotient, f"imul ecx, ecx, {divisor}", "sub eax, ecx"]
        nonzero = f"{self.rng.choice(('mov', 'or'))} esi, {divisor}"
        return [nonzero, "mov ah, 0" if width == 8 else "xor edx, edx", f"div {general_name(RSI, width)}"]

    def guarded(self, depth: int) -> list[str]:
        label = next(self.labels)
        jump = f"j{self.rng.choice(_CONDITIONS)} {label}f"
        return [*self.comparison(), jump, *self.sequence(self.rng.randint(1, 3), depth + 1), f"{label}:"]

    def loop(self, depth: int) -> list[str]:
        pick, label = self.rng.choice, next(self.labels)
        counter = general_name(_COUNTERS[depth], pick((8, 32, 64)))
        start, step, rounds = pick((0, 0, 1, -3, 100)), pick((1, 1, 2, 4, -1, -3)), self.rng.randint(1, 6)
        condition = pick(("ne", "l" if step > 0 else "g"))
        ending = [f"add {counter}, {step}", f"cmp {counter}, {start + step * rounds}", f"j{condition} {label}b"]
        if self.rng.random() < 0.3:
            start, ending = rounds, [f"dec {counter}", f"{pick(('jnz', 'jns'))} {label}b"]
        return [f"mov {counter}, {start}", f"{label}:", *self.sequence(self.rng.randint(1, 4), depth + 1), *ending]
