/* Lookups that differ in the element: its size, its stride and what is done with it. */
#include "lookups.h"
#include "tables.h"

typedef uint64_t pair __attribute__((vector_size(16)));
typedef uint64_t unaligned_pair __attribute__((vector_size(16), aligned(1), may_alias));

#define PAIR(i) {NOISE_64(i), NOISE_64((i) + 16)}
#define SIGNED_8(i) (int8_t)NOISE_8(i)
#define SIGNED_16(i) (int16_t)NOISE_16(i)
#define SIGNED_32(i) (int32_t)NOISE_32(i)

static const uint8_t bytes[256] = {FILL_256(NOISE_8)};
static const uint16_t halves[256] = {FILL_256(NOISE_16)};
static const uint32_t words[256] = {FILL_256(NOISE_32)};
static const uint64_t longs[256] = {FILL_256(NOISE_64)};

uint64_t element_1(const uint8_t *secret)
{
    return bytes[secret[0]];
}

uint64_t element_2(const uint8_t *secret)
{
    return halves[secret[0]];
}

uint64_t element_4(const uint8_t *secret)
{
    return words[secret[0]];
}

uint64_t element_8(const uint8_t *secret)
{
    return longs[secret[0]];
}

void element_16(const uint8_t *secret, uint8_t out[16])
{
    static const pair pairs[16] = {FILL_16(PAIR)};
    *(unaligned_pair *)out = pairs[secret[0] & 15] ^ pairs[secret[0] >> 4] << 1;
}

uint64_t signed_elements(const uint8_t *secret)
{
    static const int8_t small[256] = {FILL_256(SIGNED_8)};
    static const int16_t medium[16] = {FILL_16(SIGNED_16)};
    static const int32_t large[16] = {FILL_16(SIGNED_32)};
    return (int64_t)small[secret[0]] + medium[secret[1] & 15] + large[secret[2] & 15];
}

uint64_t float_elements(const uint8_t *secret)
{
    static const float singles[16] = {FILL_16(NOISE_16)};
    static const double doubles[16] = {FILL_16(NOISE_32)};
    return (int64_t)(doubles[secret[0] & 15] * doubles[secret[1] & 15] * 0x1p-10 + singles[secret[2] & 15]);
}

#define RECORD(i) {NOISE_32(i), NOISE_16((i) + 1), NOISE_8((i) + 2), NOISE_8((i) + 3)}

uint64_t struct_fields(const uint8_t *secret)
{
    static const struct {
        uint32_t word;
        uint16_t half;
        uint8_t unused, byte;
    } records[256] = {FILL_256(RECORD)};
    return (uint64_t)records[secret[0]].word << 24 | (uint64_t)records[secret[1]].half << 8 | records[secret[2]].byte;
}

#define WIDE_RECORD(i) {NOISE_64(i), NOISE_64((i) + 1), NOISE_32((i) + 2), NOISE_32((i) + 3)}

uint64_t stride_24(const uint8_t *secret)
{
    static const struct {
        uint64_t first, second;
        uint32_t third, last;
    } records[256] = {FILL_256(WIDE_RECORD)};
    return records[secret[0]].second + records[secret[1] & 31].last;
}

uint64_t load_and_operate(const uint8_t *secret)
{
    uint32_t word = words[secret[0]];
    word ^= words[secret[1]];
    word += words[secret[2]];
    word *= words[secret[3]];
    word -= words[secret[4]];
    uint64_t wide = word | longs[secret[5]];
    wide &= longs[secret[6]];
    uint8_t narrow = word;
    narrow ^= bytes[secret[7]];
    return wide + narrow;
}

/* The flags that the loading instruction sets are used. */
uint64_t load_and_compare(const uint8_t *secret)
{
    uint64_t sum = longs[secret[0]] + longs[secret[1]];
    uint64_t carry = sum < longs[secret[1]];
    uint64_t above = words[secret[2]] > 0x7654321fu, equal = bytes[secret[3]] == secret[4];
    return (sum + carry) * 4 + above * 2 + equal;
}

static const char pool[256] = "pool";
#define INTO_POOL(i) pool + NOISE_8(i)

/* The entries are relocated at load time, so the file's bytes are not the table's. */
uint64_t pointer_table(const uint8_t *secret)
{
    static const char *const pointers[16] = {FILL_16(INTO_POOL)};
    return pointers[secret[0] & 15] - pool;
}

uint64_t large_table(const uint8_t *secret)
{
    static const uint64_t table[8192] = {FILL_8192(NOISE_64)};
    return table[(secret[0] | secret[1] << 8) & 8191];
}
