/* Compares functions of an original and a hardened library: results, memory, decoy runs and traces.
 *
 * usage: driver ORIGINAL HARDENED NAME:SIZE_A:SIZE_B:PREDICATED...
 *
 * A function takes two objects of those sizes, a secret, a public number and, on the stack, a predicate. The objects
 * lie beside unmapped pages, before them in even runs and after them in odd ones. Prints "NAME ok" or what is wrong.
 * TRACES, the number of secrets that are traced, is defined when it is built.
 */
#define _GNU_SOURCE
#include "trace.h"
#include <dlfcn.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { RUNS = 2000, PAGE = 4096, AREA = 2 * PAGE, SECONDS = 120 };

typedef long subject(uint8_t *a, uint8_t *b, uint64_t secret, uint64_t public, long, long, int64_t predicate);

static uint64_t seed, secret, public;
static int64_t predicate;
static unsigned sizes[2], predicated;
static uint8_t *areas[2], *objects[2];
static subject *original, *hardened;
static sigjmp_buf recovery;

static uint64_t next(void) {
    seed ^= seed << 13, seed ^= seed >> 7, seed ^= seed << 17;
    return seed;
}

/* Half of the time nearly all bytes are equal, so that comparisons get far. */
static void fill(uint64_t from) {
    seed = 0x9e3779b97f4a7c15 * (from + 1);
    bool flat = next() >> 20 & 1;
    for (int side = 0; side < 2; side++) {
        for (unsigned at = 0; at < sizes[side]; at++) objects[side][at] = flat ? 0x80 : next();
        for (int n = next() % 3; n--;) objects[side][next() % sizes[side]] = next();
    }
    secret = next() % 8 ? next() : next() % 2 - 1;
}

static void on_fault(int number) { siglongjmp(recovery, number); }
static long result;
static void call(void) { result = hardened(objects[0], objects[1], secret, public, 0, 0, predicate); }
static void choose(unsigned n) { fill(n), predicate = predicated && n % 2 ? 0 : -1; }

/* The originals call this one. The size of the C library's result depends on the routine that it picks for the CPU. */
int memcmp(const void *left, const void *right, size_t size) {
    for (const volatile uint8_t *a = left, *b = right; size--; a++, b++)
        if (*a != *b) return *a - *b;
    return 0;
}
int bcmp(const void *left, const void *right, size_t size) __attribute__((alias("memcmp")));

static uint64_t digest(void) {
    uint64_t hash = 0;
    for (int side = 0; side < 2; side++)
        for (unsigned at = 0; at < sizes[side]; at++) hash = (hash ^ hash >> 32 ^ objects[side][at]) * 0x100000001b3;
    return hash;
}

static const char *check(volatile unsigned *run) {
    int fault = sigsetjmp(recovery, 1);
    if (fault) return fault == SIGILL ? "traps" : fault == SIGALRM ? "hangs" : "faults";
    alarm(SECONDS);
    for (*run = 0; *run < RUNS; ++*run) {
        for (int side = 0; side < 2; side++) objects[side] = areas[side] + (*run % 2 ? 0 : AREA - sizes[side]);
        fill(*run), public = next(), predicate = -1;
        long expected = original(objects[0], objects[1], secret, public, 0, 0, predicate);
        uint64_t memory = digest();
        fill(*run), call();
        if (result != expected) return "results differ";
        if (digest() != memory) return "memory differs";
        if (!predicated) continue;
        fill(*run), memory = digest(), predicate = 0, call();
        if (digest() != memory) return "a decoy writes";
    }
    for (public = 5; public < 64; public += 24)
        if (trace(choose, call, TRACES).leaks) return "traces differ";
    return NULL;
}

int main(int argc, char **argv) {
    void *libraries[2] = {dlopen(argv[1], RTLD_NOW), dlopen(argv[2], RTLD_NOW)};
    if (!libraries[0] || !libraries[1]) return fprintf(stderr, "%s\n", dlerror()), 1;
    for (int side = 0; side < 2; side++) {
        areas[side] = (uint8_t *)mmap(NULL, AREA + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + PAGE;
        if (mprotect(areas[side], AREA, PROT_READ | PROT_WRITE)) return perror("mprotect"), 1;
    }
    signal(SIGSEGV, on_fault), signal(SIGILL, on_fault), signal(SIGFPE, on_fault), signal(SIGALRM, on_fault);
    for (int n = 3; n < argc; n++) {
        char name[100];
        volatile unsigned run;
        sscanf(argv[n], "%99[^:]:%u:%u:%u", name, &sizes[0], &sizes[1], &predicated);
        original = dlsym(libraries[0], name), hardened = dlsym(libraries[1], name);
        const char *wrong = check(&run);
        if (wrong)
            printf("%s %s in run %u\n", name, wrong, run);
        else
            printf("%s ok\n", name);
    }
    return 0;
}
