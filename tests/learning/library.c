/* Ciphers behind a handle, which a program selects by filling in a table. No code here shows which one it takes. */
#include <stdlib.h>
#include <string.h>

typedef unsigned char byte;
struct cipher { void (*setkey)(void *, const byte *); void (*encrypt)(void *, byte *); };
struct handle { const struct cipher *cipher; void *state; int is_portable; };
struct state { int rounds; byte keys[8]; };

#define ROW(n) (n) * 7 + 3 & 255, (n) * 29 + 1 & 255, (n) * (n) + 5 & 255, (n) * 113 & 255
#define ROWS(n) ROW(n), ROW(n + 1), ROW(n + 2), ROW(n + 3)
static const byte box[64] = {ROWS(0), ROWS(4), ROWS(8), ROWS(12)}, other_box[64] = {ROWS(9), ROWS(2), ROWS(30), ROWS(5)};

#ifdef NEXT_RELEASE
int added_before(int n) { return n * n + 11; }
#endif

void box_setkey(void *to, const byte *key) {
    struct state *state = to;
    state->rounds = 2;
    for (int i = 0; i < 8; i++)
        state->keys[i] = key[i] ^ 0x5a;
}

/* Each byte only decides when a loop ends. */
void counting_setkey(void *to, const byte *key) {
    struct state *state = to;
    state->rounds = 2;
    for (int i = 0; i < 8; i++) {
        int n = 0;
        volatile int rest = key[i];
        do
            n++, rest -= 3;
        while (rest > 0);
        state->keys[i] = n;
    }
}

__attribute__((noipa)) void box_portable(struct state *state, byte *text) { *text = other_box[(*text ^ state->keys[1]) & 63]; }

__attribute__((noipa)) void box_rounds(struct state *state, byte *text) {
    for (int i = 0; i < state->rounds; i++)
        *text = box[(*text ^ state->keys[i & 7]) & 63];
}

volatile int is_portable;
void box_encrypt(void *state, byte *text) { is_portable ? box_portable(state, text) : box_rounds(state, text); }

void unused_encrypt(void *state, byte *text) { *text = other_box[((byte *)state)[5] & 63] + 1; }

/* A secret branch that no rewrite can take away, and on its other side a lookup that the driver's key never reaches. */
void noisy_encrypt(void *from, byte *text) {
    struct state *state = from;
    if (state->keys[0] & 1)
        *text = box[state->keys[2] & 63] + rand();
}

struct cipher ciphers[4];
int choose(int slot, void (*setkey)(void *, const byte *), void (*encrypt)(void *, byte *)) {
    ciphers[slot] = (struct cipher){setkey, encrypt};
    return slot;
}

struct handle *open_handle(int slot) {
    struct handle *handle = calloc(1, sizeof *handle);
    handle->cipher = &ciphers[slot];
    handle->state = calloc(1, 64);
    return handle;
}

int set_key(struct handle *handle, const byte *key) { return handle->cipher->setkey(handle->state, key), 0; }
int encipher(struct handle *handle, byte *text) { return handle->cipher->encrypt(handle->state, text), 0; }
int look_up(const byte *text) { return box[*text & 63]; }

/* So that it counts as a large file, of which only the code that a run leads to is analysed. */
__asm__(".pushsection .text; .skip 70000, 0xcc; .popsection");
