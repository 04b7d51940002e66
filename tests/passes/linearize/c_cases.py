"""Regions in C. `a` and `b` point to secret bytes, `s` is secret and `p` is public."""

from tests.support.objects import Case, as_cases

PROLOGUE = """
#define LOCAL static __attribute__((noinline))
#define KEEP __asm__ volatile("")
LOCAL long twice(long x) { return 2 * x + 1; }
LOCAL long square(long x) { return (uint32_t)x * (uint32_t)x; }
LOCAL long clip(long x) { if (x & 4) { KEEP; return x ^ 77; } return x >> 1; }
LOCAL void put(uint8_t *to, long x) { *to += x; }
LOCAL long eight(long a, long b, long c, long d, long e, long f, long g, long h)
{ return a ^ b ^ c ^ d ^ e ^ f ^ g / 2 ^ h; }
LOCAL long ones(unsigned x) { if (!x) return 0; long rest = ones(x >> 1); KEEP; return rest * 3 + (x & 1); }
"""

SWITCH = (
    "switch (s & 7) { case 0: return twice(p); case 1: b[0] = 1; case 2: b[1]++; break; case 3: return 9;"
    "case 4: return p >> 3; case 6: a[5] = s; } return a[5];"
)

CONDITIONS = as_cases(
    {
        "nested": "if (s & 1 && a[0] > 9 || s & 2) { b[0]++; if (p & 8) return 3; if (s & 4) b[1] = p; } return b[2];",
        "calls": "if (s & 1) return clip(s) + twice(p); put(a + 3, clip(s >> 3)); return square(p);",
        "stack_arguments": "if (s & 1) return eight(s, p, a[0], a[1], a[2], a[3], p >> 3, s >> 5) ^ 1;",
        "function_pointer": "long (*f)(long) = s & 1 ? twice : square; return f(p) ^ 1;",
        "pointer_choice": "uint8_t *to = s & 1 ? a : b; to[1] += 3; return to[2];",
        "aborting_arm": "if (s & 1) { if (a[0] + b[0] == 509 && s == 5) abort(); return twice(p); }",
        "array_on_stack": "volatile uint8_t t[40]; for (int i = 0; i < 8; i++) t[i] = i;"
        "if (s & 1) t[p & 7] = s >> 8; return t[5];",
        "floating_point": "double x = p & 255; if (s & 1) { KEEP; x = x * 1.5 + a[0]; } return x;",
        "recursion": "return ones(s & 7);",
    }
)
MODELS = as_cases(
    {
        "comparison": Case("for (int i = 0; i < 12; i++) if (a[i] != b[i]) return a[i] < b[i] ? -1 : 1;", 12, 12),
        "padding": Case(
            "int n = a[7] & 15; if (n < 1 || n > 8) return -1;"
            "for (int i = 0; i < n; i++) if (a[7 - i] < 128) return -2; return n;",
            8,
        ),
        "trip_count": "uint64_t x = p; for (unsigned i = 0; i < (s & 15); i++) { KEEP; x = x * 3 + 1; } return x;",
        "insertion_sort": Case(
            "for (int i = 1; i < 6; i++) for (int j = i; j > 0 && a[j - 1] > a[j]; j--)"
            "{ uint8_t t = a[j]; a[j] = a[j - 1]; a[j - 1] = t; }",
            6,
        ),
    }
)
WITH_LOOKUPS = as_cases(
    {
        "padding_from_its_start": Case(
            "int n = a[7] & 15; if (n < 1 || n > 8) return -1;"
            "for (int i = 8 - n; i < 8; i++) if (a[i] < 128) return -2; return n;",
            8,
        ),
        "switch": SWITCH,
        "alloca": "volatile uint8_t *t = alloca((p & 31) + 8); t[0] = p; long x = 1; if (s & 1) x = twice(t[0]);"
        "return x + t[0];",
        "guarded_lookup": Case("uint8_t i = s; return i < 100 ? a[i] : 0;", 100),
        "table_of_functions": "static long (*const f[])(long) = {twice, square, clip, twice}; return f[s & 3](p) ^ 1;",
    }
)
SEARCH = {
    "binary_search": Case(
        "unsigned low = 0, high = 16; while (low < high) { unsigned middle = (low + high) / 2;"
        "if (a[middle] == (uint8_t)s) return middle; if (a[middle] < (uint8_t)s) low = middle + 1;"
        "else high = middle; } return -1;",
        16,
    ),
}
