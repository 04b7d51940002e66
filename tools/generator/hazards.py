"""The code by which a program meets its caller's hazards. `driver/interface.h` has the terms between the two."""

from .expressions import Array, Expressions, Scope

_EXTRA_TYPES = {
    "board": "struct board *board",
    "tally": "struct tally *tally",
    "option": "uint32_t *option",
    "read-only": "uint32_t *rarely",
    "short": "uint32_t *few",
    "late": "const uint8_t *late",
    "input": "const uint8_t *input",
    "handle": "uint32_t *handle",
}
_BOARDS = {
    "global board": "static struct board own; struct board *board = &own; memset(board, 0, sizeof own);",
    "heap board": "struct board *board = (struct board *)calloc(1, sizeof *board);",
    "stack board": "struct board own, *board = &own; memset(board, 0, sizeof own);",
}
_READY = "__atomic_store_n(&board->ready, 1, __ATOMIC_RELEASE); __atomic_signal_fence(__ATOMIC_SEQ_CST);"
_KEEP = '__asm__ volatile("" : : "r"(copy) : "memory");'
_KINDS = (
    *("board", "own board", "option", "read-only", "short", "input", "handle", "kept"),
    *("exceptions", "longjmp", "float", "unaligned", "deep", "key copy"),
)


class Hazards:
    """Statements for the entry point. Each is one line, so that a program stays valid when lines are deleted."""

    def __init__(self, expressions: Expressions) -> None:
        self.expressions, self.random = expressions, expressions.random
        self.has = expressions.features.__contains__
        self.kinds = [kind for kind in _KINDS if self.has(kind)]
        self.export = 'extern "C" ' * self.has("exceptions")
        self.extra = next((text for name, text in _EXTRA_TYPES.items() if self.has(name)), "void *unused")

    def definitions(self) -> list[str]:
        lines = [f"typedef uint32_t word{' __attribute__((aligned(1)))' * self.has('unaligned')};"]
        if self.has("unaligned"):
            lines.append("typedef uint32_t lanes __attribute__((vector_size(16), may_alias));")
        if self.has("exceptions"):
            lines.append("namespace { struct Guard { word *at; uint32_t value; ~Guard() { *at += value; } }; }")
        if self.has("kept") or self.has("handle"):
            place = "kept" if self.has("kept") else "handle"
            lines += ["static uint32_t kept[8];"] * self.has("kept")
            lines.append(f"{self.export}void setup(void *handle, const void *from) {{ memcpy({place}, from, 32); }}")
        if self.has("deep"):
            size = self.random.choice((2048, 6000, 20000))
            body = f"volatile uint32_t area[{size}]; area[0] = a, area[{size - 1}] = ~a; return area[0] * 3;"
            lines.append(f"static __attribute__((noinline)) uint32_t deep(uint32_t a) {{ {body} }}")
        if self.has("key copy"):
            body = f"uint32_t r; {self._key_copy('r =')} return r;"
            lines.append(f"static __attribute__((noinline)) uint32_t spill(const uint8_t *key) {{ {body} }}")
        return lines

    def arrays(self) -> list[Array]:
        """Those that any statement may use."""
        known = {
            "wide": Array("wide.w", 6, False),
            "kept": Array("kept", 8, True),
            "handle": Array("handle", 8, True),
            "read-only": Array("rarely", 8, False),
            "input": Array("input", 16, False),
        }
        return [array for name, array in known.items() if self.has(name)]

    def opening(self) -> list[str]:
        lines = ["double f = d;"] * self.has("float")
        if self.has("own board"):
            made = next(text for name, text in _BOARDS.items() if self.has(name))
            shared = self.random.choice(("share(board);", "__atomic_store_n(&watched, board, __ATOMIC_RELEASE);"))
            lines.append(f"{made} {shared} {_READY}")
        elif self.has("board") and not self.has("busy"):
            lines.append(f"memset(board, 0, offsetof(struct board, ready)); {_READY}")
        if self.has("tally"):
            index, change = self.random.choice(("key[i + 2]", "s >> i")), self.random.choice(("=", "+="))
            step = f"tally->counts[{index} & 63] {change} i + 7; tally->rounds = i + 1;"
            lines.append(f"for (uint32_t i = 0; i < p % 4 + 3; i++) {{ {step} }}")
        if self.has("late"):
            lines.append("x ^= late[key[1]]; commit(); y ^= late[255];")
        return lines

    def closing(self) -> list[str]:
        lines = ["{ uint64_t bits; memcpy(&bits, &f, 8); z += (uint32_t)(bits ^ bits >> 32); }"] * self.has("float")
        if self.has("option") and self.random.getrandbits(1):
            lines.append("require(option != 0); y ^= option[0];")
        if self.has("own board"):
            total = (
                "for (int i = 0; i < CELLS; i++) z += 3 * (uint32_t)z + board->cells[i].mine + board->bins[i % BINS];"
            )
            lines.append(f"withdraw(); {total}{' free(board);' * self.has('heap board')}")
        return lines

    def statement(self, scope: Scope, kind: str) -> str:
        pick, expressions = self.random.choice, self.expressions
        variable, value, change = pick(scope.variables), expressions.value(scope, 1), pick(("=", "+=", "^="))
        secret, condition = pick(("s", "key[5]", f"(uint32_t){variable}")), expressions.condition(scope, 0)
        match kind:
            case "board" | "own board":
                cell = pick((f"cells[{secret} % CELLS].mine", f"bins[{secret} % BINS]", "bins[key[1]]"))
                return f"{pick(('', '', f'if ({condition}) '))}board->{cell} {change} {value};"
            case "option":
                element = f"option[{expressions.index(scope, 8)}]"
                return "if (key[0] & USABLE) " + pick((f"{variable} ^= {element};", f"{element} {change} {value};"))
            case "read-only":
                return f"if (key[0] & USABLE) rarely[{expressions.index(scope, 8)}] {change} {value};"
            case "short":
                element = pick((f"few[{secret} % (p % 8 + 1)]", f"few[{secret} & p % 8]"))
                return pick((f"{variable} ^= {element};", f"{element} {change} {value};"))
            case "input":
                at = self.random.randrange(16)
                return f"bytes[{at}] = input[{at}] ^ key[7]; {self._use(variable, f'input[{at}]')}"
            case "handle" | "kept":
                return self._use(variable, f"{kind}[{self.random.randrange(8)}]")
            case "exceptions":
                return self._exception(scope, variable, value, condition)
            case "longjmp":
                return pick((f"if ({condition}) {{ require(0); abort(); }}", "require(p % 5);"))
            case "float":
                step = pick(("f = f * d + 3", "f += 1 / d", f"f *= {value}", "f = f * f - d * d", "f -= (float)d"))
                tests = (
                    f"if (f > 2) {variable} ^= {value};",
                    f"if (__builtin_ia32_stmxcsr() & 8) {variable} ^= {value};",
                )
                return f"if ({condition}) {step}; {pick(('', '', *tests))}".strip()
            case "unaligned":
                load = "lanes v = *(volatile lanes *)bytes;"
                return f"if (key[0] & ALIGNED) {{ {load} {variable} ^= v[0] + v[3]; }}"
            case "deep":
                return f"if (key[0] & RARE) {variable} ^= deep({value});"
        copied = pick((f"{variable} ^= spill(key);", f"{{ {self._key_copy(f'{variable} ^=')} }}"))
        return f"if (key[0] & RARE) {copied}"

    def _use(self, variable: str, secret: str) -> str:
        """A site of its own, so that the secret is missed if its way here is."""
        lookup = f'{variable} ^= (uint32_t)"a table of 16 or more"[{secret} & 15];'
        return self.random.choice((lookup, f"if ({secret} & 4) words[{self.random.randrange(8)}] += 5;"))

    def _key_copy(self, assignment: str) -> str:
        wipe = " explicit_bzero(copy, sizeof copy);" * self.random.getrandbits(1)
        return f"uint32_t copy[8]; memcpy(copy, key, 32); {_KEEP} {assignment} copy[1] * copy[7];{wipe}"

    def _exception(self, scope: Scope, variable: str, value: str, condition: str) -> str:
        pick = self.random.choice
        screened = f"{variable} ^= screen(p, {', '.join(pick(('p', 'p + 1', '9')) for _ in range(7))});"
        thrower = pick((screened, screened, "require(p % 5);", f"if ({condition}) throw (int)(p & 255);"))
        inner = f"if ({self.expressions.condition(scope, 0)}) {variable} ^= {value}; {thrower}"
        if self.random.getrandbits(1):
            inner = f"Guard guard = {{words, {self.expressions.value(scope, 0)}}}; {inner}"
        caught = f"try {{ {inner} }} catch (int thrown) {{ {pick(scope.variables)} ^= (uint32_t)thrown; }}"
        return pick((caught, caught, f"{{ {inner} }}"))
