/* A library in which each of a large run's shortcuts has something to work on. */
#include <stddef.h>
#include <stdint.h>

#define LOCAL static __attribute__((noipa))
#define FOUR(f, n) f(n) f(n + 1) f(n + 2) f(n + 3)
#define SIXTEEN(f, n) FOUR(f, n) FOUR(f, n + 4) FOUR(f, n + 8) FOUR(f, n + 12)
#define MANY(f, n) SIXTEEN(f, n) SIXTEEN(f, n + 16) SIXTEEN(f, n + 32) SIXTEEN(f, n + 48)
#define ENTRY(n) (uint8_t)((n) * 167 + 13),

static const uint8_t table[256] = {MANY(ENTRY, 0) MANY(ENTRY, 64) MANY(ENTRY, 128) MANY(ENTRY, 192)};

/* A light callee, whose secret comes by value and so only from its caller. */
LOCAL uint32_t substitute(uint32_t x) { return table[x & 255]; }
uint32_t light(const uint8_t *key) { return substitute(key[0] ^ key[1]) + 1; }

/* A callee with a heavy summary. */
#define SPREAD(n) out[n] = (uint64_t)key[n] * 3 + mask;
LOCAL void expand(volatile uint64_t *out, const uint8_t *key)
{
    uint64_t mask = table[key[0]];
    MANY(SPREAD, 0)
}
uint32_t heavy(uint64_t *out, const uint8_t *key)
{
    expand(out, key);
    return (uint32_t)out[63];
}

/* The only caller of `below` is past its budget. */
LOCAL uint32_t below(const uint8_t *key) { return table[key[2]]; }
uint32_t costly(const uint8_t *key, size_t count)
{
    volatile uint32_t a = 0, b = 0, c = 0;
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < count; j++)
            for (size_t k = 0; k < count; k++)
                for (size_t m = 0; m < count; m++)
                    a += b, b += c, c += (uint32_t)(i ^ j ^ k ^ m);
    return a + below(key);
}

/* A cycle of calls. */
LOCAL uint32_t odd(const uint8_t *key, unsigned n);
LOCAL uint32_t even(const uint8_t *key, unsigned n) { return n ? odd(key, n - 1) * 3 : 1; }
LOCAL uint32_t odd(const uint8_t *key, unsigned n) { return even(key, n) * 5 + table[key[3]]; }
uint32_t cycle(const uint8_t *key, unsigned n) { return even(key, n) + 1; }

/* A lookup and a call that only a jump table leads to. */
LOCAL uint32_t in_arm(const uint8_t *key) { return table[key[4]]; }
uint32_t chosen(const uint8_t *key, unsigned mode)
{
    switch (mode) {
    case 0: return key[0] + 1u;
    case 1: return table[key[1]];
    case 2: return in_arm(key) + 2;
    case 3: return key[3] * 7u;
    case 4: return key[4] ^ 9u;
    case 5: return key[5] - 3u;
    }
    return 0;
}
