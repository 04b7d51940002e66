/* Functions with stores at secret addresses, for neighbours.c to call. */
#include <stdint.h>

void count(unsigned secret, uint8_t *bins) { bins[(uint8_t)secret]++; }

void mark(unsigned secret, uint32_t *marks) { marks[(uint8_t)secret] = secret; }

/* `from` and `to` may overlap. */
unsigned shift(unsigned secret, uint8_t *to, uint8_t *from) {
    unsigned before = from[secret >> 4 & 15];
    to[secret & 15] += before;
    from[secret >> 2 & 15] = secret;
    return before << 16 | from[secret >> 4 & 15] << 8 | to[secret & 15];
}

/* Its bins are on the stack, and it has both stores and loads at secret addresses. */
uint32_t spread(const uint8_t *secret) {
    uint32_t bins[64] = {0}, sum = 0;
    for (int n = 0; n < 3; n++) {
        bins[secret[n] & 63] += n + 1;
        sum = sum * 31 + bins[secret[n] >> 2];
    }
    return sum;
}

/* RC4's swap, in which one index is public. */
void swaps(const uint8_t *secret, uint8_t *state) {
    uint8_t other = 0;
    for (unsigned n = 0; n < 3; n++) {
        uint8_t kept = state[n];
        other += kept + secret[n];
        state[n] = state[other];
        state[other] = kept;
    }
}

/* A batch, with a load between each two stores that may read what they wrote. */
void batch(const uint8_t *secret, uint32_t *marks) {
    marks[secret[0]] = 1, marks[secret[1]] = 2, marks[secret[2]] = 3, marks[secret[3]] = 4;
}

/* The largest object that gets a copy, and one that would overflow a small stack. */
void page(const uint16_t *secret, uint32_t *bins, unsigned count) {
    while (count--) bins[secret[count] & 1023]++;
}

void pages(const uint16_t *secret, uint32_t *bins, unsigned count) {
    while (count--) bins[secret[count] & 16383]++;
}

void each(const uint8_t *secret, uint32_t *bins, void (*between)(void)) {
    for (int n = 0; n < 4; n++) bins[secret[n]]++, between();
}
