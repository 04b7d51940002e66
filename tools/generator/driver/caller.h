/* The program around a generated library: it lays out the arguments, makes the call, and offers the imports. */
#ifndef CALLER_H
#define CALLER_H

#include "interface.h"
#include <setjmp.h>
#include <stdbool.h>

enum { PAGE = 4096, STACK = 32 * PAGE, PAINT = 0xa5, MASKED = 0x1f80 };
enum { ITEM_PAGES = 4, HEAP_PAGES = 3 }; /* for the array of run-time length, and for the call's first allocation */

/* Each argument in memory has a page of its own, between two that are inaccessible. */
enum object { AT_BYTES, AT_WORDS, AT_KEY, AT_MATERIAL, AT_EXTRA, OBJECTS };

struct library {
    uint32_t (*subject)(uint32_t s, uint32_t p, void *bytes, void *words, const void *key, void *extra, double d,
                        struct wide wide);
    void (*setup)(void *handle, const void *material); /* this and the next may be missing */
    uint32_t *(*globals)(void);
};

struct outputs {
    uint32_t result, way_out, mxcsr, globals[GLOBALS];
    uint8_t pages[OBJECTS][PAGE], items[ITEM_PAGES * PAGE], heap[HEAP_PAGES * PAGE];
};

enum way_out { RETURNED, THROWN, JUMPED, SIGNALLED };

extern struct call {
    const struct library *library;
    bool fresh;    /* set up the library's state first */
    bool stepped;  /* with the trap flag */
    uint32_t mxcsr;
    uint8_t *at[OBJECTS];
    sigjmp_buf timeout; /* where a signal handler can leave to */
    uint8_t *stack;
    _Alignas(64) uint8_t registers[PAGE]; /* as the call left them */
} call;

/* The command line's words: `has` finds NAME, and `amount` gives the N of NAME=N, or 0. */
bool has(const char *name);
unsigned amount(const char *name);

void start_caller(char **words);

/* How many bytes at the start of an object the policy makes secret. */
unsigned secret_bytes(enum object object);

/* Lays out an input in which everything varies. Those for which `is_random` holds have no value by chance. */
void choose_input(unsigned input);
bool is_random(unsigned input);

/* Whether `p` gives an array its length. It is then small in a trace. */
bool has_lengths(void);

/* Lays out an input whose addresses and public values depend on `round` alone. */
void choose_secret(unsigned round, unsigned secret);

/* Makes the call, on the present stack. */
void call_here(void);

/* Makes the call on `call.stack`, which is painted first. */
void call_apart(struct outputs *outputs);

#endif
