#define _GNU_SOURCE
#include "trace.h"
#include "observe.h"
#include <dlfcn.h>
#include <err.h>
#include <limits.h>
#include <link.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { TRAP_FLAG = 0x100, LOG_CAPACITY = 1 << 24 };

/* The first run fills the log, and later runs are compared with it. */
static struct {
    uint64_t log[LOG_CAPACITY];
    size_t position;
    size_t first_leak_position;
    unsigned long steps_left;
    bool recording;
    uintptr_t previous;
    struct verdict verdict;
} state;

/* Calls `call` with the trap flag set. The closing popf is observed too, so no run is a prefix of another. */
void call_stepping(void (*call)(void));
__asm__(".pushsection .text\n"
        ".globl call_stepping\n"
        "call_stepping:\n"
        "    pushfq\n"
        "    pushfq\n"
        "    orq $0x100, (%rsp)\n"
        "    popfq\n"
        "    call *%rdi\n"
        "    popfq\n"
        "    ret\n"
        ".popsection");

static void die_in_handler(const char *message)
{
    _exit(write(STDERR_FILENO, message, strlen(message)) < 0 ? 4 : 3);
}

static bool matches(enum leak kind, uint64_t value, uintptr_t culprit)
{
    size_t position = state.position++;
    if (state.recording) {
        if (position == LOG_CAPACITY)
            die_in_handler("trace: the call is too long to record\n");
        state.log[position] = value;
    }
    if (state.log[position] == value)
        return true;
    state.verdict.leaks |= 1u << kind;
    if (position < state.first_leak_position) {
        state.first_leak_position = position;
        state.verdict.first = kind;
        state.verdict.where = culprit;
    }
    return false;
}

static void on_step(int number, siginfo_t *info, void *frame)
{
    (void)number;
    ucontext_t *context = frame;
    uintptr_t address = context->uc_mcontext.gregs[REG_RIP];
    if (info->si_code != TRAP_TRACE)
        die_in_handler("trace: the call ran a breakpoint instruction\n");
    if (!matches(LEAK_BRANCH, address, state.previous)) {
        /* The runs are out of step from here on, so let this one finish at full speed. */
        context->uc_mcontext.gregs[REG_EFL] &= ~TRAP_FLAG;
        return;
    }
    struct observation seen;
    if (!observe(context, &seen))
        die_in_handler("trace: an instruction could not be decoded\n");
    for (unsigned i = 0; i < seen.count; i++)
        matches(seen.sightings[i].kind, seen.sightings[i].value, address);
    state.verdict.avx512 |= seen.avx512;
    state.verdict.steps += state.recording;
    state.previous = address;
    if (!--state.steps_left)
        context->uc_mcontext.gregs[REG_EFL] &= ~TRAP_FLAG;
}

struct verdict trace(void (*choose)(unsigned), void (*call)(void), unsigned secrets)
{
    return trace_at_most(choose, call, secrets, ULONG_MAX);
}

struct verdict trace_at_most(void (*choose)(unsigned), void (*call)(void), unsigned secrets, unsigned long steps)
{
    /* On a stack of its own, the handler leaves the call's stack as it would be unobserved. */
    static char stack[1 << 17];
    struct sigaction action = {.sa_sigaction = on_step, .sa_flags = SA_SIGINFO | SA_ONSTACK}, before;
    if (sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL) || sigaction(SIGTRAP, &action, &before))
        err(3, "cannot handle SIGTRAP");

    /* Lazy binding and tables built on first use would make the first run unlike the rest. */
    choose(0);
    call();

    state.verdict = (struct verdict){0};
    state.first_leak_position = SIZE_MAX;
    for (unsigned secret = 0; secret < secrets; secret++) {
        choose(secret);
        state.recording = secret == 0;
        state.position = 0;
        state.steps_left = steps;
        call_stepping(call);
    }
    sigaction(SIGTRAP, &before, NULL);
    if (!state.verdict.steps)
        errx(3, "the trap flag has no effect here");
    return state.verdict;
}

/* The offset is an address in the module's file, as objdump and vectbin's reports give it. */
static void print_location(uintptr_t address)
{
    Dl_info info;
    struct link_map *module;
    if (dladdr1((void *)address, &info, (void **)&module, RTLD_DL_LINKMAP))
        printf("%s+%#lx", basename(info.dli_fname), address - module->l_addr);
    else
        printf("?+%#lx", address);
}

void print_verdict(const struct verdict *verdict)
{
    static const char *const names[LEAK_COUNT] = {
        [LEAK_BRANCH] = "branch", [LEAK_LOAD] = "load", [LEAK_STORE] = "store",      [LEAK_DIVISION] = "division",
        [LEAK_LINES] = "lines",   [LEAK_MASK] = "mask", [LEAK_EMPTY] = "empty-mask",
    };
    if (verdict->leaks) {
        printf("leak first=%s at=", names[verdict->first]);
        print_location(verdict->where);
        const char *separator = " all=";
        for (unsigned kind = 0; kind < LEAK_COUNT; kind++) {
            if (verdict->leaks >> kind & 1) {
                printf("%s%s", separator, names[kind]);
                separator = ",";
            }
        }
    } else {
        printf("clean");
    }
    printf(" steps=%lu avx512=%d", verdict->steps, verdict->avx512);
}
