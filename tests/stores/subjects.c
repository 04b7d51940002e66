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
