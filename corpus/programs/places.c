/* Lookups that differ in where the table is and how its address arrives. */
#include "lookups.h"
#include "tables.h"

#define OTHER_NOISE(i) NOISE_32((i) + 256)

static uint32_t initialised[256] = {FILL_256(NOISE_32)};
static uint16_t zeroed[256];
static const uint32_t left[256] = {FILL_256(NOISE_32)};
static const uint32_t right[256] = {FILL_256(OTHER_NOISE)};
const uint32_t exported_table[256] = {FILL_256(OTHER_NOISE)};

/* A copy of these tables taken at rewrite time would go stale here. */
void change_tables(uint32_t seed)
{
    for (unsigned i = 0; i < 256; i++) {
        seed = seed * 69069 + 1;
        initialised[i] ^= seed;
        zeroed[i] = seed >> 16;
    }
}

uint64_t in_data(const uint8_t *secret)
{
    return initialised[secret[0]];
}

uint64_t in_bss(const uint8_t *secret)
{
    return zeroed[secret[0]];
}

uint64_t on_stack(const uint8_t *secret, uint32_t seed)
{
    uint32_t table[16];
    for (unsigned i = 0; i < 16; i++)
        table[i] = seed = seed * 69069 + 1;
    return (uint64_t)table[secret[0] & 15] << 32 | table[secret[0] >> 4];
}

uint64_t through_got(const uint8_t *secret)
{
    return exported_table[secret[0]];
}

/* Inference takes the count for public only because the file sets it. */
void set_rounds(struct context *context, uint32_t rounds)
{
    context->rounds = rounds;
}

uint64_t in_context(const uint8_t *secret, const struct context *context)
{
    uint32_t value = secret[0];
    for (uint32_t round = 0; round < context->rounds; round++)
        value = value >> 8 ^ context->box[value & 0xff];
    return value ^ context->whitening;
}

uint64_t in_packed_context(const uint8_t *secret, const struct packed_context *context)
{
    return context->box[secret[0] & 63] + context->whitening;
}

static NOINLINE uint32_t static_helper(const uint32_t *table, uint8_t index)
{
    return table[index];
}

uint64_t via_static_helper(const uint8_t *secret)
{
    return (uint64_t)static_helper(left, secret[0]) << 32 | static_helper(right, secret[1]);
}

NOINLINE uint64_t exported_helper(const uint32_t table[256], uint8_t index)
{
    return table[index];
}

/* Once optimised, the outer call is `jmp exported_helper@plt`. */
uint64_t via_exported_helper(const uint8_t *secret)
{
    return exported_helper(left, exported_helper(right, secret[0]) ^ secret[1]);
}

uint64_t short_table(unsigned index, const uint32_t *table)
{
    return table[index & 255];
}
