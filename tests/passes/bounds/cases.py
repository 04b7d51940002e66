"""Functions whose index, jump or pointer the code itself does not bound. See `tests/support/objects.py`."""

from tests.support.objects import as_cases

PROLOGUE = r"""
#define FOUR(n) (n) * 2654435761u, ((n) + 1) * 40503u, ((n) + 2) * 97u, ((n) + 3) * 7919u
#define SIXTEEN(n) FOUR(n), FOUR(n + 4), FOUR(n + 8), FOUR(n + 12)
#define ROW(n) {SIXTEEN(n), SIXTEEN(n + 16), SIXTEEN(n + 32), SIXTEEN(n + 48)}
#define APART __attribute__((noinline)) static
/* Nothing shows the range of what comes out. */
#define HIDDEN(type, value) ({ type in = (value), out; \
    __asm__("movq %q1, %%xmm7; pmaxub %%xmm7, %%xmm7; movq %%xmm7, %q0" : "=r"(out) : "r"(in) : "xmm7"); out; })
static const uint32_t first[64] = ROW(1), second[64] = ROW(100), rows[3][64] = {ROW(7), ROW(8), ROW(9)};
static uint32_t filled[128];
static __thread uint32_t own[64] = ROW(3);
static __thread uint8_t counts[40];
__thread uint32_t exported[64] = ROW(5);
int change(int n) { return own[n] += n; }
"""

IN_OBJECTS = as_cases(
    {
        "neighbours": "return first[HIDDEN(uint32_t, s & 63)] + second[HIDDEN(uint32_t, s >> 8 & 63)];",
        "signed_index": "return first[HIDDEN(int, s & 63)];",
        "biased": "return second[HIDDEN(long, 'a' + s % 26) - 'a'];",
        "from_the_end": "return second[63 - HIDDEN(long, s & 63)];",
        "past_its_origin": "return first[HIDDEN(long, (s & 63) - 5) + 5];",
        "public_row": "return rows[p % 3][HIDDEN(uint32_t, s & 63)];",
        "last_row": "return rows[2][HIDDEN(uint32_t, s & 63)];",
        "one_of_two": "return (p & 1 ? first : second)[HIDDEN(uint32_t, s & 63)];",
        "secret_one_of_two": "return (s & 64 ? first : second)[HIDDEN(uint32_t, s & 63)];",
        "filled_from_the_middle": """
            memcpy(filled, first, 256), memcpy(filled + 64, second, 256);
            for (int i = 32; i < 40 + p % 9; i++) filled[i] += p;
            return filled[HIDDEN(uint32_t, s & 127)];""",
        "in_the_frame": """
            uint64_t t[6], u[5];
            for (int i = 0; i < 6; i++) t[i] = p * i + a[i], u[i % 5] = t[i] * 3;
            return t[HIDDEN(int, s % 6)] ^ u[HIDDEN(uint32_t, a[9] % 5)];""",
        "under_a_branch": "return s >> 20 & 1 ? first[HIDDEN(uint32_t, s & 63)] * a[1] : a[0] * p;",
    }
)

STORES = as_cases(
    {
        "spread_by_a_marker_bit": """
            uint8_t bits[28];
            unsigned n = 28;
            do {
                unsigned w = (256 | *a++) << 2;
                do bits[--n] = w & 8, w >>= 1; while (w >= 16);
            } while (n);
            return bits[p % 28];""",
        "stored_in_the_file": "memcpy(filled, first, 256); filled[HIDDEN(int, s & 63)] = p; memcpy(b, filled, 64);",
        "stored_unaligned": """
            memcpy(filled, first, 256);
            *(uint32_t *)((char *)filled + HIDDEN(uint32_t, p & 3) + 4 * HIDDEN(uint64_t, s & 7)) = p;
            memcpy(b, filled, 64);""",
        "stored_in_the_frame": """
            uint32_t t[10] = {0};
            for (int i = 0; i < 3; i++) t[HIDDEN(int, a[i] % 10)] += b[i];
            memcpy(b, t, 40);""",
        "stored_under_a_branch": """
            uint16_t t[12] = {0};
            if (s & 1) t[HIDDEN(uint32_t, a[0] % 12)] = b[0] + p;
            memcpy(b, t, 24);""",
    }
)

THREAD_LOCAL = as_cases(
    {
        "load": "return own[s & 63] + own[a[0] & 31];",
        "in_a_loop": "uint32_t x = s; for (int i = 0; i < 3; i++) x = own[x & 63] + a[i]; return x;",
        "exported": "return exported[s & 63];",
        "unbounded": "return own[HIDDEN(uint32_t, s & 63)] + exported[HIDDEN(int, a[0] & 63)];",
        "stored": """
            memset(counts, 0, 40);
            for (int i = 0; i < 3; i++) counts[a[i] & 31]++;
            counts[HIDDEN(uint32_t, s % 40)] = b[0];
            memcpy(b, counts, 40);""",
    }
)

_HOLES = """
    switch ({}) {{
    case 0: return p - 3;
    case 1: return p * 11;
    case 3: return p << 4 ^ a[2];
    case 5: return p | a[1];
    case 6: return ~p;
    case 8: return p / 8 + first[a[3] & 63];
    }}
    __builtin_unreachable();"""
_STEPS = """
    uint32_t x = s;
    uint64_t code = (p & 0x333) | 0x8111;
    NEXT;
absorb: x ^= *a++; NEXT;
look_up: x = x << 4 ^ first[x & 63]; NEXT;
turn: x = x << 5 | x >> 27; {} NEXT;
stop: return x;
#undef NEXT
"""
_OPCODE = "HIDDEN(uint8_t, (code >>= 2) & 3)"
_LABELS = "{&&stop, &&absorb, &&look_up, &&turn}"
PROLOGUE += f"""
__attribute__((cold)) APART long seldom(long x) {{ return first[x & 63] * x; }}
APART long twice(long x) {{ return 2 * x; }}
APART long pick(uint8_t *a, uint64_t p) {{ {_HOLES.format("a[0] % 6u * 5 / 3")} }}
"""

JUMPS = as_cases(
    {
        "holes": _HOLES.format("a[0] % 6u * 5 / 3"),
        "holes_unbounded": _HOLES.format("HIDDEN(uint32_t, a[0] % 6u * 5 / 3)"),
        "holes_under_a_branch": "if (s & 1) return a[0] * p;" + _HOLES.format("HIDDEN(uint32_t, a[0] % 6u * 5 / 3)"),
        "holes_in_a_callee": "return s & 1 ? pick(a, p) + 1 : a[1] + a[2] + a[3];",
        "holes_by_a_public_index": _HOLES.format("HIDDEN(uint32_t, p % 6u * 5 / 3)"),
        "cold_arm_in_a_loop": "for (uint8_t *end = a + p % 4 + 1; a != end; a++)"
        "s = *a < 40 ? seldom(s) ^ 3 : s * 5 + *a; return s;",
        "goto": f"static void *const to[] = {_LABELS};\n#define NEXT goto *to[{_OPCODE}]" + _STEPS.format(""),
        "goto_sparse": "static void *to[200] = {[0] = &&stop, [7] = &&absorb, [14] = &&look_up, [21] = &&turn};\n"
        f"#define NEXT goto *to[HIDDEN(uint8_t, {_OPCODE} * 7)]" + _STEPS.format(""),
        "goto_by_offsets": "static const int to[] = {0, &&absorb - &&stop, &&look_up - &&stop, &&turn - &&stop};\n"
        f"#define NEXT goto *(&&stop + to[{_OPCODE}])" + _STEPS.format(""),
        "goto_from_the_stack": f"void *volatile to[] = {_LABELS};\n#define NEXT goto *to[{_OPCODE}]"
        + _STEPS.format("x += twice(x);"),
        "goto_by_a_secret": f"static void *const to[] = {_LABELS}; goto *to[HIDDEN(uint8_t, s & 3)];"
        "absorb: p ^= a[0]; look_up: p = p << 4 ^ first[s >> 9 & 63]; turn: p = p << 5 | p >> 27; stop: return p;",
    }
)

PROLOGUE += """
APART void add_into(uint64_t *to, const uint64_t *from) {
    unsigned __int128 carry = 0;
    for (int i = 0; i < 3; i++) carry += (unsigned __int128)to[i] + from[i], to[i] = carry, carry >>= 64;
}
APART void triple(uint64_t *to, const uint64_t *from) { add_into(to, from), add_into(to, from), to[0] ^= from[2]; }
APART uint32_t find(const uint32_t *table, uint8_t n) { return table[n & 63] + table[1]; }
APART uint64_t *one_of(uint64_t *x, uint64_t *y, int which) { return which ? x : y; }
"""
_PAIR = "uint64_t x[3] = {p, 1, 2}, y[3] = {3, ~p, a[0]};"
_BOTH = "return x[0] + 3 * x[2] + 5 * y[1] + 7 * y[2];"

POINTERS = as_cases(
    {
        "rows": "uint64_t r[2][3] = {{p, 1, 2}, {3, ~p, 5}};"
        "for (int i = 0; i < 3; i++) add_into(r[~s >> i & 1], r[s >> i & 1]); return r[0][0] ^ r[1][2];",
        "locals": f"{_PAIR} for (int i = 0; i < 3; i++) add_into(s >> i & 1 ? x : y, s >> i & 1 ? y : x); {_BOTH}",
        "two_deep": f"{_PAIR} triple(s & 1 ? x : y, y); {_BOTH}",
        "arguments": "add_into((uint64_t *)(s & 1 ? a : b), (uint64_t *)(s & 1 ? b : a));",
        "argument_or_local": f"{_PAIR} add_into(x, s & 1 ? y : (uint64_t *)b); {_BOTH}",
        "tables": "return find(s & 1 ? first : second, a[0]) + 1;",
        "from_a_list": f"{_PAIR} uint64_t *list[2] = {{x, y}}; add_into(list[s & 1], list[~s & 1]); {_BOTH}",
        "arguments_from_a_list": "uint8_t *list[2] = {a, b}; add_into((uint64_t *)list[s & 1], (uint64_t *)a + 4);",
        "returned": f"{_PAIR} add_into(one_of(x, y, s & 1), y); {_BOTH}",
        "swapped": f"{_PAIR} uint64_t *u = x, *v = y, *t;"
        f"for (int i = 0; i < 3; i++) {{ if (s >> i & 1) t = u, u = v, v = t; add_into(u, v); }} {_BOTH}",
    }
)
