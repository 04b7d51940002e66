/* What a generated library and its caller agree on. */
#ifndef INTERFACE_H
#define INTERFACE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { BYTES = 16, WORDS = 8, KEY = 32, GLOBALS = 4, CELLS = 8, BINS = 6, COUNTS = 64 };

/* The bits of key[0]. And key[1] is always below BINS. */
enum {
    USABLE = 1,  /* an optional argument is not null, and one that may be read-only is writable */
    ALIGNED = 2, /* `bytes` is aligned to 16 */
    RARE = 4,    /* no promise: it selects the paths that take much stack or copy the key */
};

/* Passed by value, on the stack. */
struct wide { uint32_t w[6]; };

/* Once `ready` is set, a thread or signal handler counts in each `theirs` and in `after`. */
struct board {
    struct { uint32_t mine, theirs; } cells[CELLS];
    uint32_t bins[BINS], after, ready;
};

/* A signal handler may leave the call at any time, and the caller then reads the work so far. */
struct tally { volatile uint32_t counts[COUNTS], rounds; };

extern struct board *watched;    /* the board that the other party knows of */
void share(struct board *board); /* sets `watched` */
void withdraw(void);             /* returns when the other party has let go of it */
void commit(void);               /* makes the end of a table readable */

/* These throw an int at a C++ library, and leave a C library by longjmp. */
void require(int condition);
uint32_t screen(uint32_t unless_multiple_of_3, uint32_t, uint32_t, uint32_t, uint32_t, uint32_t, uint32_t, uint32_t);

#ifdef __cplusplus
}
#endif
#endif
