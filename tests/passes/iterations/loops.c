/* Loops over blocks of 8 bytes, all of one signature. BATCHED and SERIAL say what the test expects of each. */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct key { uint32_t words[8], boxes[2][256]; };
#define LOOP(name) uint64_t name(struct key *key, uint8_t *state, const uint8_t *in, uint8_t *out, size_t blocks)
#define BATCHED LOOP
#define SERIAL LOOP
#define EACH for (; blocks; blocks--, in += 8, out += 8)
#define INLINE static inline __attribute__((always_inline))

#define ENTRY(n) (uint32_t)(((n) * (n) * 0x9e3779b1u + 77) * ((n) + 0x85ebca6bu) >> 3 ^ (n) << 27)
#define FOUR(m, n) m(4 * (n)), m(4 * (n) + 1), m(4 * (n) + 2), m(4 * (n) + 3)
#define SIXTEEN(m, n) FOUR(m, 4 * (n)), FOUR(m, 4 * (n) + 1), FOUR(m, 4 * (n) + 2), FOUR(m, 4 * (n) + 3)
#define TABLE(m) {SIXTEEN(m, 0u), SIXTEEN(m, 1u), SIXTEEN(m, 2u), SIXTEEN(m, 3u)}
#define LINEAR(n) ((n) * 0x01010101u)
static const uint32_t fixed[64] = TABLE(ENTRY), linear[64] = TABLE(LINEAR);
const uint32_t exported_linear[64] = TABLE(LINEAR);

INLINE uint64_t get(const uint8_t *bytes)
{
    uint64_t word;
    memcpy(&word, bytes, 8);
    return word;
}

INLINE void put(uint8_t *bytes, uint64_t word) { memcpy(bytes, &word, 8); }
INLINE uint32_t rotate(uint32_t x, unsigned by) { return x << (by & 31) | x >> (-by & 31); }

INLINE uint64_t cipher(const struct key *key, uint64_t block)
{
    uint32_t left = __builtin_bswap32(block) ^ key->words[0], right = block >> 32;
    right ^= key->boxes[0][left >> 24] + key->boxes[1][left & 255];
    left -= key->boxes[0][rotate(right, key->words[1]) & 255] ^ key->boxes[1][right >> 8 & 255];
    return (uint64_t)left << 32 | right;
}

INLINE uint64_t by_table(const uint32_t *table, uint64_t block)
{
    uint32_t sum = table[block & 63] + table[block >> 29 & 63];
    return block ^ (table[sum >> 26] - table[sum >> 3 & 63]);
}

__attribute__((noinline)) void exported(const struct key *key, uint32_t *halves)
{
    uint64_t block = cipher(key, (uint64_t)halves[0] << 32 | halves[1]);
    halves[0] = block, halves[1] = block >> 32;
}

BATCHED(plain)
{
    EACH put(out, cipher(key, get(in)));
    return 0;
}

BATCHED(through_callee)
{
    EACH {
        uint32_t halves[2];
        memcpy(halves, in, 8);
        exported(key, halves);
        memcpy(out, halves, 8);
    }
    return 0;
}

BATCHED(chained_input)
{
    EACH {
        uint64_t block = get(in);
        put(out, cipher(key, block) ^ get(state));
        put(state, block);
    }
    return 0;
}

BATCHED(counter)
{
    uint64_t count = get(state) | 0xfffffff0, last = 0;
    EACH {
        put(out, last = get(in) ^ cipher(key, __builtin_bswap64(count++)));
        __asm__("" : "+r"(count)); /* or the compiler would make addresses of it */
    }
    put(state, count);
    return last;
}

BATCHED(constant_table)
{
    EACH put(out, by_table(fixed, get(in)));
    return 0;
}

BATCHED(with_mode)
{
    EACH {
        uint64_t block = cipher(key, get(in));
        if ((uintptr_t)state % 2 == 0)
            block = cipher(key, block);
        put(out, block ^ state[1]);
    }
    return 0;
}

BATCHED(run_time_stride)
{
    size_t stride = 8 - (uintptr_t)state % 2 * 3;
    for (; blocks; blocks--, in += stride, out += stride)
        put(out, cipher(key, get(in)));
    return *state;
}

BATCHED(volatile_word)
{
    EACH put(out, by_table(fixed, get(in)) ^ *(volatile uint64_t *)state);
    return 0;
}

static void one_way(const struct key *key, const uint8_t *in, uint8_t *out) { put(out, cipher(key, get(in))); }

static void other_way(const struct key *key, const uint8_t *in, uint8_t *out)
{
    put(out, by_table(fixed, get(in) ^ key->words[2]));
}

BATCHED(through_pointer)
{
    void (*block)(const struct key *, const uint8_t *, uint8_t *) = (uintptr_t)state % 2 ? other_way : one_way;
    EACH block(key, in, out);
    return *state;
}

BATCHED(run_time_length)
{
    volatile uint32_t length = 8 - (uintptr_t)state % 2 * 4;
    for (; blocks; blocks--, in += length, out += length) {
        uint32_t halves[2];
        put((uint8_t *)halves, cipher(key, get(in)));
        for (size_t at = 0; at < length; at += 4)
            memcpy(out + at, &halves[at / 4], 4);
    }
    return *state;
}

static volatile int stop;
void set_stop(void) { stop = 1; }

SERIAL(stops_on_flag)
{
    EACH {
        *(volatile uint64_t *)out = cipher(key, get(in));
        if (stop)
            break;
    }
    return blocks;
}

SERIAL(chained_output)
{
    EACH {
        put(out, cipher(key, get(in) ^ get(state)));
        put(state, get(out));
    }
    return 0;
}

SERIAL(reads_last_output)
{
    for (; blocks > 1; blocks--, out += 8)
        put(out + 8, cipher(key, *(volatile uint64_t *)out));
    return 0;
}

SERIAL(changes_table)
{
    EACH {
        put(out, cipher(key, get(in)));
        *(volatile uint32_t *)&key->boxes[1][9] = get(in);
    }
    return 0;
}

SERIAL(under_sequence_lock)
{
    EACH {
        uint64_t before = *(volatile uint64_t *)state, block = cipher(key, get(in));
        put(out, block ^ before ^ *(volatile uint64_t *)state);
    }
    return 0;
}

SERIAL(with_fence)
{
    EACH {
        put(out, cipher(key, get(in)));
        __asm__ volatile("mfence" ::: "memory");
    }
    return 0;
}

SERIAL(computed_table)
{
    EACH put(out, by_table(linear, get(in)));
    return 0;
}

SERIAL(computed_through_pointer)
{
    EACH put(out, by_table(exported_linear, get(in)));
    return 0;
}
