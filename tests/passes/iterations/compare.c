/* compare ORIGINAL HARDENED LOOP...: prints the first way in which each hardened loop is wrong, or "ok". */
#define _GNU_SOURCE
#include "trace.h"
#include <dlfcn.h>
#include <err.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/rseq.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

enum { PAGE = 4096, ARENA = 3 * PAGE, MIRROR = ARENA + PAGE, KEY = 32 + 2048, STACK = 4 * PAGE, MOST_ADDED = 2048 };
typedef uint64_t loop(void *key, void *state, const void *in, void *out, size_t blocks);
/* Offsets in the arena, which has a guard page at each end, and is mapped again at MIRROR. */
struct call { long key, state, in, out, blocks; };

static uint8_t *arena, contents[ARENA], stack[STACK];
static loop *original, *hardened, *running;
static struct call call;
static uint64_t result;
static void (*meddle)(void); /* what a signal handler does when a store first reaches the arena's last page */

static void fill(unsigned secret)
{
    srandom(secret + 1);
    for (int i = 0; i < ARENA; i++)
        contents[i] = random();
}

static void prepare(void)
{
    memcpy(arena, contents, ARENA);
    if (meddle)
        mprotect(arena + 2 * PAGE, PAGE, PROT_READ);
}

static void on_fault(int number)
{
    if (!meddle)
        signal(number, SIG_DFL);
    else
        mprotect(arena + 2 * PAGE, PAGE, PROT_READ | PROT_WRITE), meddle();
}

static void invert(uint8_t *bytes, int size)
{
    while (size--)
        bytes[size] ^= 255;
}

static void change_state(void) { invert(arena + call.state, 8); }
static void change_words(void) { invert(arena + call.key, 32); }
static void change_tables(void) { invert(arena + call.key + 32, KEY - 32); }
static void change_input(void) { invert(arena + call.in, 8 * call.blocks); }

static void run(void)
{
    result = running(arena + call.key, arena + call.state, arena + call.in, arena + call.out, call.blocks);
}

static void choose(unsigned secret) { fill(secret), prepare(); }

static bool agrees(struct call wanted)
{
    static uint8_t expected[ARENA];
    call = wanted, running = original, prepare(), run();
    uint64_t returned = result;
    memcpy(expected, arena, ARENA);
    running = hardened, prepare(), run();
    return result == returned && !memcmp(expected, arena, ARENA);
}

/* How far down a call writes to the stack, and how far down it leaves bytes that depend on the secret. */
static void depths(loop *function, long *touched, long *secret)
{
    static uint8_t first[STACK];
    static ucontext_t caller, callee;
    running = function;
    for (unsigned turn = 0; turn < 2; turn++) {
        memcpy(first, stack, STACK);
        memset(stack, 0xa5, STACK);
        choose(turn);
        getcontext(&callee);
        callee.uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK}, callee.uc_link = &caller;
        makecontext(&callee, run, 0);
        swapcontext(&caller, &callee);
    }
    for (*touched = STACK; *touched && stack[STACK - *touched] == 0xa5;)
        --*touched;
    for (*secret = STACK; *secret && stack[STACK - *secret] == first[STACK - *secret];)
        --*secret;
}

/* Each step is a signal, so the kernel is told to leave the thread's `rseq` area alone meanwhile. */
static struct verdict traced(long blocks)
{
    struct rseq *area = (struct rseq *)((char *)__builtin_thread_pointer() + __rseq_offset);
    call = (struct call){PAGE - 700, 8, 64, 512, blocks}, running = hardened;
    syscall(SYS_rseq, area, sizeof *area, RSEQ_FLAG_UNREGISTER, RSEQ_SIG);
    area->cpu_id = 0;
    struct verdict verdict = trace(choose, run, 2);
    if (area->rseq_cs)
        errx(2, "a watch was not ended");
    syscall(SYS_rseq, area, sizeof *area, 0, RSEQ_SIG);
    return verdict;
}

static bool agrees_under_signals(void)
{
    bool all = true;
    for (int n = 0; n < 4 * 10; n++) {
        meddle = (void (*[])(void)){change_state, change_words, change_tables, change_input}[n % 4];
        all &= agrees((struct call){PAGE, 0, 512, 2 * PAGE - 8 * (n / 4), 27});
        mprotect(arena, ARENA, PROT_READ | PROT_WRITE);
    }
    meddle = NULL;
    return all;
}

static void *idle(void *nothing) { return nothing; }

static const char *fault(void)
{
    fill(0);
    for (long state = 998; state <= 999; state++)
        for (long blocks = 0; blocks < 35; blocks++)
            if (!agrees((struct call){PAGE, state, 0, ARENA - 8 * blocks, blocks}) ||
                !agrees((struct call){PAGE, state, ARENA - 8 * blocks, 0, blocks}))
                return "length";
    for (long key = 0; key <= ARENA - KEY; key += key < 64 || key > ARENA - KEY - 64 ? 1 : 52) {
        long far = key < PAGE ? 2 * PAGE : 0;
        if (!agrees((struct call){key, far, far + 9, far + 512, 19}))
            return "key";
    }
    for (long apart = -170; apart <= 170; apart++)
        if (!agrees((struct call){PAGE, 0, 512, 512 + apart, 19}) ||
            !agrees((struct call){PAGE, 512 + apart, 8, 512, 19}) ||
            !agrees((struct call){PAGE, 512 + apart, 512, 8, 19}) ||
            !agrees((struct call){PAGE, 0, 512, PAGE + 7 * apart, 19}))
            return "overlap";
    for (long apart = -70; apart <= 70; apart++)
        if (!agrees((struct call){PAGE, 0, 512, MIRROR + 512 + apart, 19}) ||
            !agrees((struct call){PAGE, MIRROR + 600 + apart, 512, 8, 19}))
            return "mirror";
    if (!agrees_under_signals())
        return "signal";
    long touched[2], secret[2];
    call = (struct call){PAGE, 0, 64, 512, 19};
    depths(original, &touched[0], &secret[0]), depths(hardened, &touched[1], &secret[1]);
    if (touched[1] > touched[0] + MOST_ADDED || secret[1] > touched[0])
        return "stack";
    return NULL;
}

int main(int count, char **words)
{
    void *files[] = {dlopen(words[1], RTLD_NOW), dlopen(words[2], RTLD_NOW)};
    arena = (uint8_t *)mmap(NULL, 2 * MIRROR + PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + PAGE;
    mmap(arena, ARENA, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    if (!files[0] || !files[1] || mremap(arena, 0, ARENA, MREMAP_MAYMOVE | MREMAP_FIXED, arena + MIRROR) == MAP_FAILED)
        errx(2, "cannot start: %s", dlerror());
    signal(SIGSEGV, on_fault);
    if (getenv("WITH_THREAD"))
        pthread_create(&(pthread_t){0}, NULL, idle, NULL);
    for (int n = 3; n < count; n++) {
        original = dlsym(files[0], words[n]), hardened = dlsym(files[1], words[n]);
        const char *found = fault();
        struct verdict seven = traced(7), eight = traced(8);
        printf("%s %s %s ", words[n], found ? found : "ok", eight.steps < seven.steps ? "batched" : "serial");
        print_verdict(&eight);
        putchar('\n');
    }
}
