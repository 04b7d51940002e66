/* Single-steps a call under several secrets and compares what an observer sees. One thread only. */
#ifndef TRACE_H
#define TRACE_H

#include <stdbool.h>
#include <stdint.h>

enum leak {
    LEAK_BRANCH,   /* which instruction comes next */
    LEAK_LOAD,     /* an address read, to the byte */
    LEAK_STORE,    /* an address written, to the byte */
    LEAK_DIVISION, /* the operands of div or idiv */
    LEAK_LINES,    /* the set of cache lines that a gather or scatter touches */
    LEAK_MASK,     /* the mask of a gather or scatter */
    LEAK_EMPTY,    /* whether a masked store has no lane set */
    LEAK_COUNT
};

struct verdict {
    unsigned leaks;  /* bit N is set if `enum leak` N was seen; 0 means clean */
    enum leak first; /* the earliest leak of any run */
    uintptr_t where; /* its instruction */
    unsigned long steps; /* of the first run */
    bool avx512;
};

/*
 * For N in [0, secrets): calls choose(N) unobserved, then call() observed. Each secret must be put
 * at the same address. A run is followed past data leaks, and up to its first branch leak.
 */
struct verdict trace(void (*choose)(unsigned), void (*call)(void), unsigned secrets);

/* The same, but each run goes on unobserved after `steps` instructions. */
struct verdict trace_at_most(void (*choose)(unsigned), void (*call)(void), unsigned secrets, unsigned long steps);

/* Prints "clean steps=N avx512=0|1", or "leak first=KIND at=MODULE+0xOFFSET all=KIND,... steps=..." */
void print_verdict(const struct verdict *verdict);

#endif
