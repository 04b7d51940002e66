/* What one instruction shows to the observer. */
#ifndef OBSERVE_H
#define OBSERVE_H

#include "trace.h"
#include <ucontext.h>

struct observation {
    /* How many there are, and of which kinds, depends on the instruction alone. */
    struct sighting {
        enum leak kind;
        uint64_t value;
    } sightings[8];
    unsigned count;
    bool avx512;
};

/* Describes the instruction that `context` is about to run. Returns false if it cannot be decoded. */
bool observe(const ucontext_t *context, struct observation *seen);

#endif
