#define _GNU_SOURCE
#include "flow.h"
#include "observe.h"
#include <err.h>
#include <signal.h>
#include <stdio.h>

enum { MAX_STEPS = 1 << 16, MAX_SIGHTINGS = 8, INSTRUCTION_BYTES = 15 };

void call_stepping(void (*call)(void)); /* in trace.c */

static struct step {
    const uint8_t *address;
    struct observation first;
    uint64_t lowest[MAX_SIGHTINGS], highest[MAX_SIGHTINGS];
} steps[MAX_STEPS];
static volatile size_t recorded, position;
static volatile bool recording, lost;

static void on_step(int number, siginfo_t *info, void *frame)
{
    (void)number, (void)info;
    const ucontext_t *context = frame;
    const uint8_t *address = (const uint8_t *)context->uc_mcontext.gregs[REG_RIP];
    struct observation seen;
    lost |= position == MAX_STEPS || (!recording && steps[position].address != address) || !observe(context, &seen);
    if (lost)
        return;
    struct step *step = &steps[position++];
    if (recording) {
        step->address = address;
        step->first = seen;
        recorded = position;
    }
    for (unsigned i = 0; i < seen.count; i++) {
        uint64_t value = seen.sightings[i].value;
        if (recording || value < step->lowest[i])
            step->lowest[i] = value;
        if (value > step->highest[i])
            step->highest[i] = value;
    }
}

static void print_step(const struct step *step)
{
    for (unsigned i = 0; i < INSTRUCTION_BYTES; i++)
        printf("%02x", step->address[i]);
    for (unsigned i = 0; i < step->first.count; i++) {
        struct sighting seen = step->first.sightings[i];
        if (seen.kind == LEAK_LOAD || seen.kind == LEAK_STORE)
            printf(",%s:%lx:%lx:%lx", seen.kind == LEAK_LOAD ? "load" : "store", seen.value, step->lowest[i],
                   step->highest[i]);
    }
    putchar(' ');
}

void print_flow(void (*choose)(unsigned), void (*call)(void), unsigned secrets)
{
    if (sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO}, NULL))
        err(3, "cannot handle SIGTRAP");
    choose(0);
    call(); /* for lazy binding */
    for (unsigned secret = 0; secret < secrets; secret++) {
        choose(secret);
        recording = secret == 0;
        position = 0;
        call_stepping(call);
        if (lost)
            errx(1, "the call branches on its secret, is too long, or has an unknown instruction");
    }
    for (size_t i = 0; i < recorded; i++)
        print_step(&steps[i]);
}
