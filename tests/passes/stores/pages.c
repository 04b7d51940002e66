/* Compares the stores of an original and a hardened library, on arrays that lie across the edge of a page.
 *
 * usage: pages ORIGINAL HARDENED NAME...
 *
 * A function takes an array and a secret. One of the two pages is read-only or unmapped, or neither is, and each run on
 * which the original does not fault must give the same bytes. All is done with one thread, and again after a second has
 * run. Last, a handler uses the very element that is stored to, after one instruction or another.
 * Prints "NAME ok" or what is wrong.
 */
#define _GNU_SOURCE
#include "imports.h"
#include <dlfcn.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <x86intrin.h>

enum { PAGE = 4096, NEAR = 256, SECRETS = 16, TRAP_FLAG = 0x100 };
typedef long subject(uint8_t *array, uint8_t *unused, uint64_t secret, uint64_t public);

static const int RIGHTS[][2] = {{3, 3}, {3, PROT_READ}, {3, PROT_NONE}, {PROT_READ, 3}, {PROT_NONE, 3}};
static uint8_t pages[2 * PAGE] __attribute__((aligned(PAGE))), *const edge = pages + PAGE;
static sigjmp_buf recovery;
static unsigned steps, chosen;

static void on_fault(int number) { siglongjmp(recovery, 1); }

/* Leaves the writable bytes near the edge in `after`. */
static int faults(subject *function, uint8_t *array, uint64_t secret, const int rights[2], uint8_t after[2][NEAR]) {
    for (int side = 0; side < 2; side++)
        for (int at = 0; at < NEAR && rights[side] == 3; at++) edge[at + (side - 1) * NEAR] = at * 37 + 200;
    if (sigsetjmp(recovery, 0)) return 1;
    function(array, NULL, secret, 5);
    for (int side = 0; side < 2; side++)
        if (rights[side] == 3) memcpy(after[side], edge + (side - 1) * NEAR, NEAR);
    return 0;
}

static const char *across(subject *original, subject *hardened) {
    for (int n = sizeof RIGHTS / sizeof *RIGHTS; n--;) {
        mprotect(edge - PAGE, PAGE, RIGHTS[n][0]), mprotect(edge, PAGE, RIGHTS[n][1]);
        for (int before = 0; before < 200; before += before < 40 ? 1 : 13)
            for (uint64_t index = 0; index < SECRETS; index++) {
                uint8_t after[2][2][NEAR] = {0};
                uint64_t secret = (index + before) * 0x9e3779b97f4a7c15 << 4 | index;
                if (faults(original, edge - before, secret, RIGHTS[n], after[0])) continue;
                if (faults(hardened, edge - before, secret, RIGHTS[n], after[1])) return "faults";
                if (memcmp(after[0], after[1], sizeof after[0])) return "memory differs";
            }
    }
    return NULL;
}

static subject *handlers;
static void on_step(int number) {
    if (++steps == chosen) handlers(edge, NULL, 0x1234563, 5);
}

/* The handler makes the same call, so the result must be that of two in a row. */
__attribute__((noinline)) static const char *interrupted(subject *original, subject *hardened) {
    uint8_t expected[NEAR];
    memset(edge, 0, NEAR), handlers = original;
    original(edge, NULL, 0x1234563, 5), original(edge, NULL, 0x1234563, 5), memcpy(expected, edge, NEAR);
    for (chosen = 1, steps = 1; chosen <= steps; chosen++) {
        memset(edge, 0, NEAR), steps = 0;
        __writeeflags(__readeflags() | TRAP_FLAG);
        hardened(edge, NULL, 0x1234563, 5);
        __writeeflags(__readeflags() & ~TRAP_FLAG);
        if (chosen <= steps && memcmp(expected, edge, NEAR)) return "a handler's store is lost";
    }
    return NULL;
}

static void *idle(void *unused) { return unused; }

int main(int argc, char **argv) {
    hide_imports();
    void *libraries[2] = {dlopen(argv[1], RTLD_NOW), dlopen(argv[2], RTLD_NOW)};
    if (!libraries[0] || !libraries[1]) return fprintf(stderr, "%s\n", dlerror()), 1;
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = on_fault, .sa_flags = SA_NODEFER}, NULL);
    signal(SIGTRAP, on_step);
    const char *wrong[argc];
    for (int threads = 1; threads <= 2; threads++) {
        for (int n = 3; n < argc; n++) {
            subject *original = dlsym(libraries[0], argv[n]), *hardened = dlsym(libraries[1], argv[n]);
            if (threads == 1 || !wrong[n]) wrong[n] = across(original, hardened);
            if (!wrong[n] && threads == 1 && strstr(argv[n], "raced")) wrong[n] = interrupted(original, hardened);
        }
        pthread_t thread;
        pthread_create(&thread, NULL, idle, NULL), pthread_join(thread, NULL);
    }
    for (int n = 3; n < argc; n++) printf("%s %s\n", argv[n], wrong[n] ? wrong[n] : "ok");
}
