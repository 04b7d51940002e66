/* Calls the functions of subjects.c in ways that a dummy-slot copy could get wrong. The argument names the way. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <execinfo.h>
#include <limits.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>
#include <x86intrin.h>

#include "trace.h"

uint32_t spread(const uint8_t *secret);
void swaps(const uint8_t *secret, uint8_t *state);
void batch(const uint8_t *secret, uint32_t *marks);
void page(const uint16_t *secret, uint32_t *bins, unsigned count);
void pages(const uint16_t *secret, uint32_t *bins, unsigned count);
void each(const uint8_t *secret, uint32_t *bins, void (*between)(void));

enum { TRAP_FLAG = 0x100, PAGE = 4096, MARK = 0x5ec2e700 };

static const uint8_t outer[] = {9, 36, 9}, inner[] = {5, 20, 21};
static const uint16_t indices[] = {1023, 0, 1023};
static uint32_t bins[16384], expected;
static unsigned steps, wrong;

static int is_in_library(void *address) {
    Dl_info where;
    return dladdr(address, &where) && strstr(where.dli_fname, "libsubjects");
}

static void reenter(int number, siginfo_t *info, void *context) {
    steps++, wrong += spread(inner) != expected;
}

static void *stepped_from;

/* An unwinder must get from every instruction to the caller of `step_through`. */
static void unwind(int number, siginfo_t *info, void *context) {
    void *frames[8];
    if (!is_in_library((void *)((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP])) return;
    int count = backtrace(frames, 8);
    steps++, wrong += count < 5 || frames[4] != stepped_from;
}

static __attribute__((noinline)) void step_through(void (*handler)(int, siginfo_t *, void *)) {
    void *warm_up;
    backtrace(&warm_up, 1);
    stepped_from = __builtin_return_address(0), expected = spread(inner);
    uint32_t alone = spread(outer);
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = handler, .sa_flags = SA_SIGINFO}, NULL);
    __writeeflags(__readeflags() | TRAP_FLAG);
    uint32_t interrupted = spread(outer);
    __writeeflags(__readeflags() & ~TRAP_FLAG);
    printf("%s, %u wrong, result %s\n", steps > 50 ? "stepped" : "not stepped", wrong, alone == interrupted ? "kept" : "changed");
}

static void *count_both(void *unused) {
    page(indices, bins, 3), pages(indices, bins, 3);
    return unused;
}

static void small_stack(void) {
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes), pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN);
    pthread_create(&thread, &attributes, count_both, NULL), pthread_join(thread, NULL);
    printf("%u %u\n", bins[0], bins[1023]);
}

/* One writable page, a guard page, and a stack of which only a little is left. */
static char *area;

static void on_overflow(int number, siginfo_t *info, void *context) {
    static const char untouched[PAGE];
    printf("fault in page %ld, beyond it %s\n", ((char *)info->si_addr - area) / PAGE, memcmp(area, untouched, PAGE) ? "changed" : "untouched");
    fflush(stdout), _exit(0);
}

static void count_page(void) { page(indices, bins, 3); }

static void overflow(void) {
    static char spare[1 << 16];
    ucontext_t cramped, here;
    count_page(); /* binds the symbol */
    bins[0] = bins[1] = MARK;
    area = mmap(NULL, 3 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(area + PAGE, PAGE, PROT_NONE);
    sigaltstack(&(stack_t){.ss_sp = spare, .ss_size = sizeof spare}, NULL);
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_overflow, .sa_flags = SA_SIGINFO | SA_ONSTACK}, NULL);
    getcontext(&cramped);
    cramped.uc_stack = (stack_t){.ss_sp = area + 2 * PAGE, .ss_size = 320}, cramped.uc_link = &here;
    makecontext(&cramped, count_page, 0), swapcontext(&here, &cramped);
    puts("no fault");
}

static void residue(void) {
    unsigned left = 0;
    count_page();
    for (unsigned n = 0; n < 1024; n++) bins[n] = MARK;
    count_page();
    for (volatile uint32_t *word = (uint32_t *)__builtin_frame_address(0) - 2048; word < (uint32_t *)__builtin_frame_address(0) - 32; word++)
        left += *word == MARK;
    printf("%u words left\n", left);
}

static sigjmp_buf escape;
static void give_up(int number) { siglongjmp(escape, 1); }
static void second_leaves(void) { if (++steps == 2) give_up(0); }

/* All the stores before an early exit must be in memory. */
static void leave_early(int by_trap) {
    signal(SIGILL, give_up);
    if (!sigsetjmp(escape, 1)) by_trap ? batch((const uint8_t[]){1, 2, 200, 3}, bins) : each((const uint8_t[]){1, 2, 3, 3}, bins, second_leaves);
    printf("%u %u %u %u\n", bins[1], bins[2], bins[3], bins[200]);
}

static uint8_t secret[4], state[256];

static void choose(unsigned number) {
    for (unsigned n = 0; n < sizeof secret; n++) secret[n] = number < 2 ? -number : 71 * n + 29 * number;
    for (unsigned n = 0; n < sizeof state; n++) state[n] = n * (2 * number + 1);
}

static void call_all(void) { spread(secret), swaps(secret, state), batch(secret, bins); }

int main(int argc, char **argv) {
    const char *way = argc == 2 ? argv[1] : "";
    if (!strcmp(way, "reenter")) step_through(reenter);
    else if (!strcmp(way, "unwind")) step_through(unwind);
    else if (!strcmp(way, "small stack")) small_stack();
    else if (!strcmp(way, "overflow")) overflow();
    else if (!strcmp(way, "residue")) residue();
    else if (!strcmp(way, "trap")) leave_early(1);
    else if (!strcmp(way, "longjmp")) leave_early(0);
    else if (!strcmp(way, "no trips")) page(NULL, NULL, 0), puts("returned");
    else if (!strcmp(way, "trace")) {
        call_all(); /* binds the symbols */
        struct verdict verdict = trace(choose, call_all, 4);
        print_verdict(&verdict);
    } else return 2;
    return 0;
}
