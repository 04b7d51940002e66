/* Each writer leaves a bit of the key behind without copying it, and only its own reader shows that bit. */
#include <stdlib.h>
#include <string.h>

typedef unsigned char byte;
typedef struct state { int count, flag; struct state *next; byte *bytes; int flags[]; } state;
#define APART __attribute__((noinline))
#define TEN(x) x x x x x x x x x x
#define READER(name, bit) int name##_read(state *s) { return table[(bit) & 15]; }
static const byte table[16] = {3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8, 9, 7, 9};

void long_arm(volatile state *s, const byte *key) { if (key[0] & 1) { TEN(__asm__ volatile("nop; nop; nop; nop; nop");) s->flag = 3; } }
READER(long_arm, s->flag)

APART static void second(state *s) { s->flag = 5; }
APART static int first(state *s) { return second(s), s->count; }
void deep(state *s, const byte *key) { if (key[0] & 1) s->count = first(s) + 1; }
READER(deep, s->flag)

void untaken(volatile state *s, const byte *key) { if (key[0] & 2) s->flag = 1; }
READER(untaken, s->flag)

void untaken_element_init(volatile state *s) { s->count = 3, s->flags[3] = 0; }
void untaken_element(volatile state *s, const byte *key) { if (key[0] & 2) s->flags[s->count] = 1; }
READER(untaken_element, s->count > 2 ? s->flags[3] : 0)

void modes(volatile state *s, const byte *key) { for (int i = 0; i < s->count; i++) if (key[i] & 1) s->flags[i] = 1; }
void modes_read(volatile state *s) { if (s->count == 3 && s->flags[1] == 1) s->flag = 7; }

void spared(volatile state *s, const byte *key) { for (int i = 0; i < s->count; i++) if (key[i] & 4) s->flags[i] = 1; }
void spared_read(volatile state *s) { if (s->count == 3 && s->flags[2] == 1) s->flag = 7; }

void untaken_byte(state *s, const byte *key) { if (key[0] & 2) s->bytes[s->count] = 1; }
READER(untaken_byte, s->bytes[s->count])

void elsewhere(state *s, const byte *key) { s->bytes[key[0] & 7] = 1; }
READER(elsewhere, s->bytes[5])

void filled(state *s, const byte *key) { memset(s->bytes, 1, key[0] & 7); }
READER(filled, s->bytes[5])

void compared(state *s, const byte *key) { s->flag = !memcmp(key, "1bcdefgh", s->count); }
READER(compared, s->flag)

APART static int parity(const byte *key) { volatile int odd = 0; if (key[0] & 2) odd = 1; return odd; }
void returned(state *s, const byte *key) { s->flag = parity(key); }
READER(returned, s->flag)

void allocated(state *s, const byte *key) {
    volatile state *made = s->next = calloc(1, sizeof *s);
    if (key[0] & 2)
        made->flag = 1;
}
READER(allocated, s->next->flag)

static volatile int flag;
void global(state *s, const byte *key) { if (key[0] & 2) flag = 1; }
READER(global, flag)

/* A second function passes it on in the same way. */
void chained(volatile state *s, const byte *key) { if (key[0] & 2) s->flag = 1; }
void chained_then(volatile state *s) { if (s->flag) s->flags[0] = 1; }
READER(chained, s->flags[0])

/* Only a late call of the helper is about the reader's field. */
APART static void set_if(volatile int *to, int bit) { if (bit & 2) *to = 1; }
void late(state *s, const byte *key) {
    for (int i = 0; i < 300; i++)
        set_if(s->flags + (i & 1), key[0]);
    set_if(&s->flag, key[0]);
}
READER(late, s->flag)

/* The reader is called at once, and does more than compute. */
APART int handed_read(state *s) { return table[s->flag & 15] + (getenv("NONE") != 0); }
void handed(state *s, const byte *key) { if (key[0] & 2) *(volatile int *)&s->flag = 1; s->count = handed_read(s); }

static __thread volatile int own_flag;
void thread_local(state *s, const byte *key) { if (key[0] & 2) own_flag = 1; }
READER(thread_local, own_flag)

/* These copy the key, and so does the host. */
typedef struct { long key, rounds; } pair;
void copy(state *s, const byte *key) { memcpy(s->flags, key, s->count * 4); }
READER(copy, s->flags[1])
pair make_pair(int rounds, const byte *key) { return (pair){key[0], rounds}; }
int pair_read(pair p) { return table[p.key & 15] + p.rounds; }

/* So that it counts as a large file, of which only the code that a run leads to is analysed. */
__asm__(".pushsection .text; .skip 70000, 0xcc; .popsection");
