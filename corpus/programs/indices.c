/* Lookups that differ in how the index is formed and bounded. */
#include "lookups.h"
#include "tables.h"

static const uint32_t words[256] = {FILL_256(NOISE_32)};
static const uint16_t halves[256] = {FILL_256(NOISE_16)};
static const uint64_t few[16] = {FILL_16(NOISE_64)};

uint64_t signed_index(const uint8_t *secret)
{
    const uint32_t *middle = words + 128;
    return middle[(int8_t)secret[0]];
}

/* Compilers fold the bias into a base that lies outside the table. */
uint64_t biased_index(const uint8_t *secret)
{
    long high = secret[0] | 0x80, letter = 'a' + (secret[1] & 15);
    return halves[high - 0x80] + few[letter - 'a'];
}

uint64_t bit_fields(uint64_t secret)
{
    uint32_t low = secret;
    return words[low & 0xff] ^ words[low >> 8 & 0xff] << 1 ^ halves[low >> 24] ^ words[low >> 18 & 0x3f] << 2 ^
           few[(uint8_t)(secret >> 32) >> 4] ^ few[secret >> 60] << 3;
}

#define BELOW_11(i) NOISE_8(i) % 11

uint64_t bounded_by_contents(const uint8_t *secret)
{
    static const uint32_t classes[256] = {FILL_256(BELOW_11)};
    return few[classes[secret[0]]];
}

uint64_t bounded_by_remainder(const uint8_t *secret)
{
    uint32_t value = secret[0] | secret[1] << 8;
#if defined(__clang__) ? !defined(__OPTIMIZE__) : defined(__OPTIMIZE_SIZE__)
    /* These builds would use div, which is a leak of another kind. */
    return words[value - 200 * (uint32_t)(value * 83887ull >> 24)];
#else
    return words[value % 200];
#endif
}

uint64_t bounded_earlier(const uint8_t *secret, unsigned rounds)
{
    uint64_t index = secret[0] & 63, sum = 0;
    for (unsigned round = 0; round < rounds; round++) {
        sum = sum * 3 + words[index];
        index = sum >> 7 & 127;
    }
    return sum + halves[index];
}

static NOINLINE uint32_t unbounded_lookup(uint64_t index)
{
    return words[index];
}

uint64_t bounded_by_caller(const uint8_t *secret)
{
    return (uint64_t)unbounded_lookup(secret[0] & 31) << 32 | unbounded_lookup(secret[1]);
}

/* `row` is below 4. */
uint64_t public_row(const uint8_t *secret, unsigned row)
{
    static const union {
        uint32_t flat[256], rows[4][64];
    } table = {{FILL_256(NOISE_32)}};
    return table.rows[row][secret[0] & 63];
}

uint64_t public_switch(const uint8_t *secret, unsigned mode)
{
    uint64_t value = halves[secret[0]];
    switch (mode) {
    case 0:
        value += words[secret[1]];
        break;
    case 1:
        value ^= few[secret[2] & 15];
        break;
    case 2:
        value *= halves[secret[3]];
        break;
    case 3:
        value -= words[secret[4] >> 1];
        __attribute__((fallthrough));
    case 4:
        value = value << 9 ^ halves[secret[5] & 63];
        break;
    case 5:
        return few[secret[6] >> 4] - value;
    case 6:
        value = ~value;
        break;
    }
    return value + words[value & 0xff];
}
