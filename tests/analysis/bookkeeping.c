/* Only the `secret_` functions have a secret branch or address. The others keep counts beside their data. */
#include <assert.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef uint8_t u8;
static volatile int steps;
#define APART __attribute__((noinline))

/* The count says where the next byte goes, and is hashed at the end. */
struct sum { uint64_t state; u8 block[64]; uint64_t count; };
static APART void compress(uint64_t *state, const u8 *block) { for (int i = 0; i < 64; i++) *state = *state * 31 ^ block[i]; }
void sum_init(struct sum *c) { c->state = 7, c->count = 0; }
void sum_update(struct sum *c, const u8 *in, size_t n) {
    for (size_t at = c->count & 63, part; n; in += part, n -= part) {
        part = 64 - at < n ? 64 - at : n;
        memcpy(c->block + at, in, part);
        c->count += part;
        if ((at += part) == 64) compress(&c->state, c->block), at = 0;
    }
}
uint64_t sum_final(struct sum *c) {
    memset(c->block + (c->count & 63), 0, 64 - (c->count & 63));
    compress(&c->state, c->block);
    return c->state * 31 ^ c->count;
}

/* The fill level shares a word with the buffer, and is copied with it. */
struct hash { uint64_t state[12]; unsigned fill; u8 block[68]; };
struct mac { struct hash outer, working; };
APART void hash_init(struct hash *c) { c->state[0] = 1, c->fill = 0; }
APART void hash_update(struct hash *c, const u8 *in, size_t n) {
    while (n--) {
        c->block[c->fill++] = *in++;
        if (c->fill == 64) compress(c->state, c->block), c->fill = 0;
    }
}
void mac_init(struct mac *c, const u8 *key) { hash_init(&c->outer), hash_update(&c->outer, key, 16); }
void mac_restart(struct mac *c, const u8 *in, size_t n) { c->working = c->outer, hash_update(&c->working, in, n); }

/* The block size comes from a descriptor. */
struct kind { const char *name; unsigned block; };
static const struct kind narrow = {"narrow", 16};
APART void pad(const struct kind *kind, u8 *out) { for (unsigned i = 0; i < kind->block; i++) out[i] ^= 0x36; }
void pad_narrow(u8 *out) { pad(&narrow, out); }
static const struct { unsigned rounds; } vector = {3};
APART void secret_tested(const unsigned *key, u8 *out) { for (unsigned i = 0; i < *key; i++) out[i] ^= 1; }
void self_test(u8 *out) { secret_tested(&vector.rounds, out); }

/* The file's own calls show what an argument is. */
APART unsigned secret_position(size_t n, const u8 *table) { return n < 16 ? table[n] : 0; }
unsigned second(const u8 *table) { return secret_position(1, table); }
APART void announce(u8 *out, size_t n) { if (n >> 16) steps++; out[0] ^= n >> 8; }
void send_all(u8 *out, size_t n) { announce(out, n), memset(out + 1, 0, n); }
APART uint64_t secret_power(uint64_t x, unsigned e) { for (; e; e >>= 1) if (e & 1) x *= x, steps++; return x; }
uint64_t cube(uint64_t x) { return secret_power(x, 3); }

/* A callback is handed the lengths too. */
void chain(void (*cipher)(size_t, u8 *), size_t block, size_t n, u8 *bytes) {
    assert(n % block == 0);
    for (; n; n -= block, bytes += block) cipher(block, bytes), memset(bytes, 0, block);
}
u8 tag(u8 (*cipher)(const u8 *, size_t), const u8 *state, u8 *out, size_t n) {
    assert(n <= 16);
    u8 mask = cipher(state, n);
    memcpy(out, state, n);
    return mask * mask;
}
