/* Calls the functions of subjects.c on memory that something else uses too. The argument names the experiment. */
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <x86intrin.h>

void count(unsigned secret, uint8_t *bins);
void mark(unsigned secret, uint32_t *marks);
unsigned shift(unsigned secret, uint8_t *to, uint8_t *from);

enum { BINS = 100, ROUNDS = 50, TRAP_FLAG = 0x100 };

/* Each counter shares a cache line with the bins. */
static _Alignas(64) struct {
    volatile uint8_t before;
    uint8_t bins[BINS];
    volatile uint8_t after;
} shared;
static atomic_int finished;

/* Sleeping makes it interrupt the other thread at many places, even on one CPU. */
static void *count_beside(void *unused) {
    for (int round = 0; round < ROUNDS; round++) {
        nanosleep(&(struct timespec){0, 20000 + 37 * round}, NULL);
        shared.before++, shared.after++;
    }
    finished = 1;
    return unused;
}

static void threads(void) {
    pthread_t other;
    unsigned calls = 0, wrong = 0;
    pthread_create(&other, NULL, count_beside, NULL);
    for (; !finished; calls++)
        for (unsigned bin = 0; bin < BINS; bin++) count(bin, shared.bins);
    pthread_join(other, NULL);
    for (unsigned bin = 0; bin < BINS; bin++) wrong += shared.bins[bin] != (uint8_t)calls;
    printf("lost %d before and %d after, %u bins wrong\n", ROUNDS - shared.before, ROUNDS - shared.after, wrong);
}

static volatile unsigned steps, lost_before, lost_after;

static void on_step(int number) {
    (void)number;
    lost_before += shared.before != (uint8_t)steps, lost_after += shared.after != (uint8_t)steps;
    shared.before = shared.after = ++steps;
}

/* The worst that a thread could do, which a scheduler may never try: count after every instruction. */
static void stepped(void) {
    signal(SIGTRAP, on_step);
    count(0, shared.bins); /* binds the symbol */
    __writeeflags(__readeflags() | TRAP_FLAG);
    count(BINS - 1, shared.bins);
    __writeeflags(__readeflags() & ~TRAP_FLAG);
    printf("lost %u before and %u after\n", lost_before, lost_after);
}

static sigjmp_buf recovery;
static void on_trap(int number) { siglongjmp(recovery, number); }

/* For each index, "." if the store was made and "T" if it trapped, or "!" if memory is not as that implies. */
static void too_small(int wide) {
    static uint32_t memory[300], expected[300];
    static volatile unsigned index;
    signal(SIGILL, on_trap);
    for (index = 0; index < 256; index++) {
        memset(memory, 0x5a, sizeof memory), memset(expected, 0x5a, sizeof expected);
        int trapped = sigsetjmp(recovery, 1);
        if (!trapped && wide) mark(index, memory + 16), expected[16 + index] = index;
        if (!trapped && !wide) count(index, (uint8_t *)memory + 64), ((uint8_t *)expected)[64 + index]++;
        putchar(memcmp(memory, expected, sizeof memory) ? '!' : trapped ? 'T' : '.');
    }
}

static void aliased(void) {
    for (int apart = -16; apart <= 16; apart++) {
        uint8_t memory[48];
        uint64_t hash = 0;
        for (unsigned n = 0; n < sizeof memory; n++) memory[n] = 41 * n + 1;
        for (unsigned secret = 0; secret < 256; secret++)
            hash = hash * 31 + shift(secret, memory + 16, memory + 16 + apart);
        for (unsigned n = 0; n < sizeof memory; n++) hash = hash * 31 + memory[n];
        printf("%lx\n", hash);
    }
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    if (!strcmp(argv[1], "threads")) threads();
    else if (!strcmp(argv[1], "stepped")) stepped();
    else if (!strcmp(argv[1], "aliased")) aliased();
    else too_small(!strcmp(argv[1], "mark"));
    return 0;
}
