/* Rounds shaped like AES: sixteen independent lookups in four tables that are rotations of each other. */
#include "lookups.h"
#include "tables.h"

#define ROTATED(i, bits) (NOISE_32(i) >> (bits) | NOISE_32(i) << (32 - (bits)))
#define ROTATED_8(i) ROTATED(i, 8)
#define ROTATED_16(i) ROTATED(i, 16)
#define ROTATED_24(i) ROTATED(i, 24)

static const uint32_t t0[256] = {FILL_256(NOISE_32)};
static const uint32_t t1[256] = {FILL_256(ROTATED_8)};
static const uint32_t t2[256] = {FILL_256(ROTATED_16)};
static const uint32_t t3[256] = {FILL_256(ROTATED_24)};

#define COLUMN(a, b, c, d) (t0[a >> 24] ^ t1[b >> 16 & 0xff] ^ t2[c >> 8 & 0xff] ^ t3[d & 0xff])

void rotated_tables(uint32_t state[4], const uint32_t round_keys[12])
{
    uint32_t a = state[0], b = state[1], c = state[2], d = state[3];
    for (const uint32_t *key = round_keys; key < round_keys + 12; key += 4) {
        uint32_t w = COLUMN(a, b, c, d), x = COLUMN(b, c, d, a), y = COLUMN(c, d, a, b), z = COLUMN(d, a, b, c);
        a = w ^ key[0];
        b = x ^ key[1];
        c = y ^ key[2];
        d = z ^ key[3];
    }
    state[0] = a;
    state[1] = b;
    state[2] = c;
    state[3] = d;
}
