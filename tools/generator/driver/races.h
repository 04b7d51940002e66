/* What another thread or a signal handler can do to a call. It is done between every two instructions, so no race
 * depends on luck. */
#ifndef RACES_H
#define RACES_H

#include "caller.h"

extern struct race {
    bool recording;    /* this is the original, whose tallies say which ones may be seen */
    unsigned leave_at; /* the step at which the handler leaves by siglongjmp, or 0 */
    unsigned steps;
    const char *fault; /* the first thing that went wrong */
} race;

void start_races(void);

/* Like `call_apart`. */
void call_racing(struct outputs *outputs);

#endif
