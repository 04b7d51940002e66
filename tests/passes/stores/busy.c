/* Functions that store to one of 16 counters while a handler, after every instruction, counts in another of them.
 * Built as the library, and with -DCALLER as the program. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { COUNT = 16, MINE = 3, THEIRS = 9, MARK = 1000000 };

/* The handler counts in `*shared` for as long as that is set. `finish` stops it and checks the counters. */
extern uint32_t *volatile shared, *volatile member, **volatile holder;
void share(uint32_t *counters), finish(const uint32_t *counters);

#ifndef CALLER
#define FENCE() ({ __asm__ volatile("" ::: "memory"); })
#define STORE(counters) (FENCE(), (counters)[secret & (COUNT - 1)] = MARK, finish(counters))

static uint32_t table[COUNT];
static void clear(void) { memset(table, 0, sizeof table), shared = table, FENCE(); }
__attribute__((noinline)) static void publish(uint32_t *counters) { shared = counters; }

void cleared(unsigned secret) { clear(), STORE(table); }

void frame_in_global(unsigned secret)
{
    uint32_t counters[COUNT] = {0};
    FENCE(), shared = counters, STORE(counters);
}

void frame_passed(unsigned secret)
{
    uint32_t counters[COUNT] = {0};
    share(counters), STORE(counters);
}

void frame_via_callee(unsigned secret)
{
    uint32_t counters[COUNT] = {0};
    publish(counters), STORE(counters);
}

void allocated(unsigned secret)
{
    uint32_t *counters = calloc(COUNT, sizeof *counters);
    share(counters), STORE(counters);
}

/* The whole structure is given away with its last member, and stays so once that pointer is gone. */
void by_member(unsigned secret)
{
    struct { uint32_t counters[COUNT], node; } job = {0};
    FENCE(), member = &job.node, FENCE(), member = NULL, STORE(job.counters);
}

void through_frame(unsigned secret)
{
    uint32_t *counters = calloc(COUNT, sizeof *counters), *held = counters;
    FENCE(), holder = &held, STORE(counters);
}

void decoy(unsigned secret)
{
    clear();
    if (secret != MINE) FENCE(), table[THEIRS] = 0, FENCE();
    table[MINE] = MARK, finish(table);
}

void stand_in(unsigned secret)
{
    static const uint32_t mark = MARK;
    clear(), memcpy(table + (secret & (COUNT - 1)), &mark, sizeof mark), finish(table);
}

#else
#include <signal.h>
#include <stdio.h>
#include <x86intrin.h>

enum { TRAP_FLAG = 0x100 };
uint32_t *volatile shared, *volatile member, **volatile holder;
static unsigned steps, lost, stored;

static void on_step(int number)
{
    if (member) shared = member - COUNT;
    if (holder) shared = *holder;
    if (shared) shared[THEIRS]++, steps++;
}

void share(uint32_t *counters) { shared = counters; }

void finish(const uint32_t *counters)
{
    holder = NULL, shared = NULL;
    __asm__ volatile("" ::: "memory");
    lost = !steps || counters[THEIRS] != steps, stored = counters[MINE] == MARK;
}

__attribute__((noinline)) static void run(const char *name, void (*subject)(unsigned))
{
    steps = 0;
    __writeeflags(__readeflags() | TRAP_FLAG);
    subject(MINE);
    __writeeflags(__readeflags() & ~TRAP_FLAG);
    printf("%s lost %u, stored %u\n", name, lost, stored);
}

#define RUN(name) void name(unsigned); run(#name, name)

int main(void)
{
    signal(SIGTRAP, on_step);
    RUN(cleared); RUN(frame_in_global); RUN(frame_passed); RUN(frame_via_callee); RUN(allocated); RUN(decoy);
    RUN(stand_in); RUN(by_member); RUN(through_frame);
}
#endif
