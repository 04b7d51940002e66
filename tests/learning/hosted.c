/* One function takes a key. Each of the others shows a byte of whatever the host hands it. */
#include <stdlib.h>
#include <string.h>

typedef unsigned char byte;
static const byte table[16] = {3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8, 9, 7, 9};

void set_key(byte *state, const byte *key, int size) { memcpy(state, key, size); }
void set_bit(volatile byte *state, const byte *key) { if (key[0] & 1) state[1] = 1; }

/* The import stands for all that a large library does besides computing. */
#define READER(name) int name(const byte *data) { return table[data[1] & 15] + (getenv("NONE") != 0); }
READER(checked) READER(masked) READER(summed) READER(busy) READER(pooled) READER(spun) READER(piped) READER(filed)
READER(spawned) READER(backup) READER(branched) READER(shifted) READER(indexed)
READER(socketed) READER(once) READER(counted)
READER(written) READER(preforked) READER(watched) READER(sought) READER(asked) READER(dropped)
READER(generated) READER(stretched) READER(shared) READER(mapped) READER(often)
int by_value(int pin) { return table[pin & 15] + (getenv("NONE") != 0); }
int only_computes(const byte *data) { return table[data[1] & 15]; }

/* So that it counts as a large file, of which only the code that a run leads to is analysed. */
__asm__(".pushsection .text; .skip 70000, 0xcc; .popsection");
