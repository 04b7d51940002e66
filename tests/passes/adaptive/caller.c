/* usage: driver ORIGINAL HARDENED threads|trace. Prints "ok" or what is wrong with `multiply`, or the verdict on its trace. */
#define _GNU_SOURCE
#include "trace.h"
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { PAGE = 4096, MOST = 8, RUNS = 10000 };
typedef struct { int used; uint64_t *limb; } number;
typedef int product(const uint8_t *, const number *, const number *, number *);
typedef struct { uint64_t seed; uint8_t *ends[3]; uint8_t factor; number a, modulus, result; } operands;
static product *original, *hardened;

static uint64_t next(operands *x) { return x->seed ^= x->seed << 13, x->seed ^= x->seed >> 7, x->seed ^= x->seed << 17; }

static operands guarded(void) {
    operands x = {0};
    for (int n = 0; n < 3; n++) {
        x.ends[n] = (uint8_t *)mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + PAGE;
        mprotect(x.ends[n], PAGE, PROT_NONE);
    }
    return x;
}

/* Each array ends at an unmapped page. A is zero, one, the modulus less one, short or random. */
static void choose_operands(operands *x, unsigned run, int limbs) {
    x->seed = 0x9e3779b97f4a7c15 * (run + 1);
    number *all[] = {&x->a, &x->modulus, &x->result};
    for (int n = 0; n < 3; n++) {
        *all[n] = (number){limbs, (uint64_t *)x->ends[n] - limbs};
        for (int i = 0; i < limbs; i++) all[n]->limb[i] = next(x) | 1;
    }
    x->factor = next(x) >> 32;
    x->modulus.limb[limbs - 1] |= 1ul << 63, x->a.limb[limbs - 1] >>= 1;
    if (run % 5 < 2) x->a.used = x->a.limb[0] = run % 5;
    if (run % 5 == 2) memcpy(x->a.limb, x->modulus.limb, 8 * limbs), x->a.limb[0]--;
    if (run % 5 == 3) x->a.used = next(x) % limbs;
}

static void *compare_results(void *first) {
    operands x = guarded();
    for (unsigned run = (uintptr_t)first; run < RUNS; run += 2) {
        uint64_t found[2][MOST + 1] = {0};
        for (int side = 0; side < 2; side++) {
            choose_operands(&x, run, 1 + run / 2 % MOST);
            number *result = run % 3 ? &x.result : &x.a;
            (side ? hardened : original)(&x.factor, &x.a, &x.modulus, result);
            found[side][MOST] = result->used, memcpy(found[side], result->limb, 8 * x.modulus.used);
        }
        if (memcmp(found[0], found[1], sizeof *found)) printf("results differ in run %u\n", run), exit(0);
    }
    return NULL;
}

static operands traced;
static void choose(unsigned n) { choose_operands(&traced, 4, 2), traced.factor = "\x0b\x00\x0f\x04"[n % 4]; }
static void call(void) { hardened(&traced.factor, &traced.a, &traced.modulus, &traced.result); }

int main(int argc, char **argv) {
    original = dlsym(dlopen(argv[1], RTLD_NOW), "multiply"), hardened = dlsym(dlopen(argv[2], RTLD_NOW), "multiply");
    pthread_t other;
    if (!strcmp(argv[3], "threads")) {
        pthread_create(&other, NULL, compare_results, (void *)1);
        compare_results(0), pthread_join(other, NULL);
        return puts("ok"), 0;
    }
    /* What is learned must hold for other objects, and a deeper stack. */
    traced = guarded();
    for (unsigned n = 0; n < 4; n++) choose(n), call();
    traced = guarded();
    struct verdict verdict = trace(choose, call, 4);
    return print_verdict(&verdict), 0;
}
