/* Under inference, each `secret_` function has a site and no `public_` one has any, however they are compiled. */
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef uint8_t u8;
static const u8 table[256] = {1, 2, 3, [200] = 4};
static volatile int steps;
#define APART __attribute__((noinline))

/* By value. */
int secret_index(u8 x) { return table[x]; }
int secret_offset(const u8 *bytes, size_t at) { return bytes[at]; }
void secret_bit(unsigned x) { if (x & 4) steps++; }
void secret_pair(uint64_t a, uint64_t b) { if (a == b) steps++; }
void secret_guess(const unsigned *word, unsigned guess) { if (*word == guess) steps++; }
int secret_digit(int c) { if (c >= '0' && c <= '9') { steps++; return c - '0'; } return -1; }
void secret_few_bits(unsigned key) { for (unsigned i = 0; i < (key & 7); i++) steps++; }
unsigned secret_few_bytes(unsigned key, volatile u8 *out) { for (unsigned i = 0; i < (key >> 2 & 15); i++) out[i] ^= 1; return key * key; }
unsigned secret_few_cleared(unsigned key, u8 *out) { memset(out, 0, key & 31); return key * key; }
void secret_shifted(unsigned e, u8 *out) { for (; e; e >>= 1) *out++ ^= 1; }
void secret_row(unsigned row, volatile u8 *out) { for (int i = 0; i < 64; i++) out[i] = table[64 * (size_t)row + i]; }
int secret_float(double x) { return table[(int)x & 255]; }
typedef int vector __attribute__((vector_size(16)));
int secret_vector(vector x) { return table[x[2] & 255]; }
int secret_seventh(long a, long b, long c, long d, long e, long f, long g) { return table[g & 255]; }

void public_length(u8 *out, const u8 *in, size_t n) { for (size_t i = 0; i < n; i++) out[i] ^= in[i]; }
void public_int_length(unsigned *out, int n) { for (int i = 0; i < n; i++) out[i] *= 3; }
void public_blocks(uint64_t *out, size_t bytes) { for (; bytes >= 16; bytes -= 16, out += 2) out[0] ^= out[1]; }
void public_bits(unsigned *out, unsigned bits) { for (unsigned i = 0; i < bits / 32; i++) out[i] += 5; }
void public_between(u8 *out, size_t from, size_t to) { for (size_t i = from; i < to; i++) out[i] ^= 7; }
void public_copy(u8 *out, const u8 *in, size_t n) { memcpy(out, in, n & ~3ul); }
void public_last(u8 *out, size_t n) { memset(out, 0, n); out[n] = 1; }
void public_either(int which, u8 *a, u8 *b, size_t n) { u8 *p = which ? a : b; while (n--) *p++ ^= 1; }
void public_repeat(u8 *out, const u8 *key, size_t n) { for (size_t i = 0; i < 256; i++) out[i] ^= key[i % n]; }
void public_wrap(u8 *out, const u8 *key, int n) {
    for (int i = 0, j = 0; i < 256; i++) {
        out[i] ^= key[j];
        if (++j >= n) j = 0;
    }
}
uint64_t public_count(uint64_t x, unsigned n) { while (n--) x = x * x + 1; return x; }
int public_sizes(int size) { if (size != 16 && size != 24 && size != 32) return -1; steps++; return 0; }
int public_choice(int mode) { if (mode == 2) steps++; return mode == 3 ? 40 : 100; }
void public_switch(int mode) {
    switch (mode) {
    case 1: steps += 3; break;
    case 2: steps ^= 9; break;
    case 3: steps *= 5; break;
    case 4: steps = 0; break;
    case 5: steps--; break;
    case 7: steps <<= 2; break;
    }
}
static APART void walk(u8 *out, size_t n) { while (n--) *out++ ^= 1; }
size_t public_hashed(u8 *out, size_t n) { walk(out, n & ~7ul); walk(out, n & 7); return n * n; }
void public_passed_on(u8 *out, size_t n) { if (n % 8 == 0) walk(out, n); }
void public_freed(void *p) { if (p) free(p); }

/* Fields. Each structure has its own at an offset of its own, so that none is taken for another. */
#define OBJECT(name, at, type) struct name { u8 bytes[at]; type field; }
OBJECT(rounds, 72, int);
void rounds_set(struct rounds *c, int size) { c->field = size == 16 ? 10 : 14; }
void public_rounds(struct rounds *c, u8 *out) { for (int i = 0; i < c->field; i++) out[i] ^= c->bytes[i & 15]; }
OBJECT(size, 88, size_t);
void size_set(struct size *c, size_t size) { c->field = size; }
void size_copy(struct size *to, const struct size *from) { to->field = from->field; }
void public_size(struct size *c, u8 *out) { for (size_t i = 0; i < c->field; i++) out[i] ^= 1; }
OBJECT(fill, 104, unsigned);
void fill_reset(struct fill *c) { c->field = 0; }
void public_fill(struct fill *c, const u8 *in) { c->bytes[c->field++] = *in; if (c->field == 64) steps++, c->field = 0; }
OBJECT(mode, 120, u8);
void mode_set(struct mode *c, int encrypts) { c->field = encrypts ? 1 : 2; }
void public_mode(struct mode *c) { if (c->field == 2) steps++; }

OBJECT(unset, 136, int);
void secret_unset(struct unset *c) { if (c->field == 2) steps++; }
OBJECT(loaded, 152, int);
void loaded_reset(struct loaded *c) { c->field = 0; }
void loaded_set(struct loaded *c, const u8 *key) { c->field = key[0]; }
void secret_loaded(struct loaded *c, u8 *out) { for (int i = 0; i < c->field; i++) out[i] ^= 1; }
OBJECT(chosen, 168, int);
void chosen_set(struct chosen *c, const u8 *key) { c->field = key[0] > 9 ? 10 : 14; }
void secret_chosen(struct chosen *c) { if (c->field == 10) steps++; }
OBJECT(exponent, 184, uint64_t);
void exponent_reset(struct exponent *c) { c->field = 1; }
void secret_exponent(struct exponent *c) { for (int i = 0; i < 64; i++) if (c->field >> i & 1) steps++; }
OBJECT(state, 200, unsigned);
void state_seed(struct state *c, unsigned seed) { c->field = seed; }
int secret_state(struct state *c) { c->field = c->field * 69069 + 1; return table[c->field >> 24]; }
void secret_tag(const u8 *a, const u8 *b) { for (int i = 0; i < 4 && a[i] == b[i]; i++) steps++; }

/* Globals. */
u8 exported[16];
int secret_exported(void) { return table[exported[3]]; }
extern u8 imported[16];
int secret_imported(void) { return table[imported[3]]; }
static u8 *allocated;
void allocate(u8 **buffer) { *buffer = allocated = malloc(16); }
int secret_allocated(void) { return table[allocated[3]]; }
static unsigned word;
void word_set(unsigned key) { word = key; }
int word_is_set(void) { return word != 0; }
int secret_word(void) { return table[word & 255]; }
static size_t limit;
static u8 *target;
void aim(u8 *bytes, size_t size) { target = bytes, limit = size; }
void public_limit(void) { for (size_t i = 0; i < limit; i++) target[i] ^= 1; }
