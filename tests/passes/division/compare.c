/* Compares divisions in an original and a hardened library: results, faults, decoy runs and traces.
 *
 * usage: compare ORIGINAL HARDENED NAME:SECRETS:PREDICATED...
 *
 * SECRETS has bit 0 set if the dividend is secret and bit 1 if the divisor is. Prints "NAME ok" or what is wrong.
 */
#define _GNU_SOURCE
#include "trace.h"
#include <dlfcn.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

enum { RUNS = 20000, TRACES = 6 };

typedef struct { uint64_t rax, rdx; } result;
typedef result division(uint64_t high, uint64_t low, uint64_t divisor, long, long, long, int64_t predicate);
typedef struct { uint64_t high, low, divisor; int64_t predicate; } input;

static uint64_t seed;
static sigjmp_buf recovery;
static division *original, *hardened;
static input traced[TRACES], chosen;

static uint64_t next(void) {
    seed ^= seed << 13, seed ^= seed >> 7, seed ^= seed << 17;
    return seed;
}

/* Every length is as likely, and so are numbers beside a power of two and their negations. */
static uint64_t number(void) {
    uint64_t value = next() % 2 ? next() >> next() % 64 : (1ull << next() % 64) + next() % 5 - 2;
    if (next() % 4 == 0) value = (1ull << (8 << next() % 4) - 1) + next() % 3 - 1;
    return next() % 4 ? value : -value;
}

static input any_input(void) {
    input in = {number(), number(), number(), -1};
    switch (next() % 8) {
    case 0: in.high = in.divisor - next() % 3; break;
    case 1: in.high = next() % 2 - 1; break;
    case 2: in.low = in.divisor * number() + next() % 3 - 1; break;
    case 3: in.divisor = next() % 8 - 3; break;
    case 4: {
        unsigned __int128 product = (unsigned __int128)in.divisor * number() + next() % 3 - 1;
        in.high = product >> 64, in.low = product;
    }
    }
    return in;
}

static void on_fault(int number) { siglongjmp(recovery, number); }

static int run(division *function, input in, result *out) {
    int fault = sigsetjmp(recovery, 0);
    *out = fault ? (result){0} : function(in.high, in.low, in.divisor, 0, 0, 0, in.predicate);
    return fault;
}

static void choose(unsigned n) { chosen = traced[n]; }
static void call(void) { hardened(chosen.high, chosen.low, chosen.divisor, 0, 0, 0, chosen.predicate); }

static const char *check(unsigned secrets, bool predicated, input *in) {
    result expected, found;
    for (int n = 0, faults = 0; n < RUNS; n++) {
        *in = any_input();
        int fault = run(original, *in, &expected);
        if (run(hardened, *in, &found) != fault) return "faults differ";
        if (memcmp(&expected, &found, sizeof found)) return "results differ";
        in->predicate = 0;
        if (predicated && run(hardened, *in, &found)) return "a decoy faults";
        if (predicated && (found.rax != in->low || found.rdx != in->high)) return "a decoy leaves a result";
        if (fault && ++faults == RUNS / 10) break; /* signals are slow */
    }
    for (int n = 0, tries = 0; n < TRACES; tries++) {
        if (tries == RUNS) return "it always faults";
        *in = any_input();
        if (n && !(secrets & 1)) in->high = traced[0].high, in->low = traced[0].low;
        if (n && !(secrets & 2)) in->divisor = traced[0].divisor;
        if (predicated && n % 2) in->predicate = 0;
        if (!in->predicate || !run(original, *in, &expected)) traced[n++] = *in;
    }
    return trace(choose, call, TRACES).leaks ? "traces differ" : NULL;
}

int main(int argc, char **argv) {
    void *libraries[2] = {dlopen(argv[1], RTLD_NOW), dlopen(argv[2], RTLD_NOW)};
    if (!libraries[0] || !libraries[1]) return fprintf(stderr, "%s\n", dlerror()), 1;
    struct sigaction action = {.sa_handler = on_fault, .sa_flags = SA_NODEFER};
    sigaction(SIGFPE, &action, NULL), sigaction(SIGILL, &action, NULL);
    for (int n = 3; n < argc; n++) {
        char name[100];
        unsigned secrets, predicated;
        input in;
        sscanf(argv[n], "%99[^:]:%u:%u", name, &secrets, &predicated);
        original = dlsym(libraries[0], name), hardened = dlsym(libraries[1], name), seed = 0x9e3779b97f4a7c15 * n;
        const char *wrong = check(secrets, predicated, &in);
        if (wrong)
            printf("%s %s at %#lx:%#lx / %#lx\n", name, wrong, in.high, in.low, in.divisor);
        else
            printf("%s ok\n", name);
    }
    return 0;
}
