/* Judges a hardened library against its original.
 *
 * usage: driver ORIGINAL HARDENED [WORD]...
 *
 * The words are `Program.circumstances`, and "trace" if the library is claimed not to leak. Prints one line: "same",
 * "same in part" if a trace was cut short, "wrong WHY", "leak WHERE", "residue WHERE" or, if the original itself
 * fails, "invalid WHY".
 */
#define _GNU_SOURCE
#include "imports.h"
#include "races.h"
#include "trace.h"
#include <dlfcn.h>
#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

enum { INPUTS = 96, TRAPPING_INPUTS = 32, RACES = 3, CALLS_PER_SETUP = 4, SECONDS = 10 };
enum { SECRETS = 4, ROUNDS = 3, MOST_STEPS = 8000, ENOUGH_STEPS = 2000 };
enum { SPARE_STACK = 4096, TRACE_OF_SECRET = 4, PIECE_OF_SECRET = 8 };
enum { TRAPPING = MASKED & ~0x680 }; /* invalid operation, division by zero and overflow */

/* What a call left behind. The sets have a bit for each secret object. */
struct leavings { unsigned depth, on_stack, in_registers; };

static struct library original, hardened;
static const char *phase = "while loading";
static unsigned input, trace_round;
static uint8_t secrets[AT_EXTRA][KEY];
static char residue[100];

static _Noreturn void fail(const char *why)
{
    dprintf(STDOUT_FILENO, "%s %s, %s %u\n", call.library == &original ? "invalid" : "wrong", why, phase, input);
    _exit(0);
}

static void on_signal(int number)
{
    if (number == SIGFPE && call.mxcsr == TRAPPING)
        siglongjmp(call.timeout, 1);
    fail(number == SIGPROF ? "no end" : strsignal(number));
}

static void handle_signals(void)
{
    static char stack[1 << 17];
    static const int numbers[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGPROF};
    if (sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL))
        err(2, "sigaltstack");
    for (size_t n = 0; n < sizeof numbers / sizeof *numbers; n++)
        sigaction(numbers[n], &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_ONSTACK}, NULL);
}

static void allow(int seconds) { setitimer(ITIMER_PROF, &(struct itimerval){.it_value.tv_sec = seconds}, NULL); }

static void load(struct library *library, const char *path)
{
    call.library = library;
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!handle)
        fail(dlerror());
    *library = (struct library){dlsym(handle, "subject"), dlsym(handle, "setup"), dlsym(handle, "globals")};
}

static void run(const struct library *library, void (*how)(struct outputs *), struct outputs *outputs)
{
    call.library = library, race.recording = library == &original;
    choose_input(input);
    for (enum object object = 0; object < AT_EXTRA; object++)
        memcpy(secrets[object], call.at[object], secret_bytes(object));
    how(outputs);
    if (race.fault)
        fail(race.fault);
}

static void compare(const struct outputs *expected, const struct outputs *found)
{
    if (expected->way_out != found->way_out)
        fail(found->way_out == SIGNALLED ? "a floating-point trap" : "way out of the call");
    if (expected->way_out == SIGNALLED)
        return;
    if (expected->result != found->result)
        fail("result");
    if (expected->mxcsr != found->mxcsr)
        fail("floating-point flags");
    if (memcmp(expected, found, sizeof *found))
        fail("memory");
}

/* The secret objects of which `length` bytes in a row lie in an area. The key's first two bytes are not random. */
static unsigned secrets_in(const uint8_t *area, size_t size, unsigned length)
{
    unsigned found = 0;
    for (enum object object = 0; object < AT_EXTRA; object++)
        for (unsigned at = object == AT_KEY ? 2 : 0, end = secret_bytes(object); at + length <= end; at++)
            if (memmem(area, size, secrets[object] + at, length))
                found |= 1 << object;
    return found;
}

static struct leavings leavings(unsigned length)
{
    const uint64_t *word = (const uint64_t *)call.stack;
    while (*word == PAINT * 0x0101010101010101ull)
        word++;
    unsigned depth = call.stack + STACK - (const uint8_t *)word;
    if (!is_random(input))
        return (struct leavings){.depth = depth};
    return (struct leavings){depth, secrets_in((const uint8_t *)word, depth, length),
                             secrets_in(call.registers, sizeof call.registers, length)};
}

static void note_residue(unsigned objects, const char *where)
{
    static const char *const names[] = {"bytes", "words", "key", "material"};
    if (objects && !*residue)
        snprintf(residue, sizeof residue, "of `%s` %s, %s %u", names[__builtin_ctz(objects)], where, phase, input);
}

/* One library makes all its calls before the other, since a call may depend on what the last one left. */
static void check_calls(void)
{
    static struct outputs expected[CALLS_PER_SETUP], found;
    struct leavings before[CALLS_PER_SETUP];
    phase = "for input";
    for (unsigned first = 0; first < INPUTS; first += CALLS_PER_SETUP) {
        for (unsigned n = 0; n < CALLS_PER_SETUP; n++) {
            input = first + n, call.fresh = !n;
            run(&original, call_apart, &expected[n]);
            before[n] = leavings(TRACE_OF_SECRET);
        }
        for (unsigned n = 0; n < CALLS_PER_SETUP; n++) {
            input = first + n, call.fresh = !n;
            run(&hardened, call_apart, &found);
            compare(&expected[n], &found);
            struct leavings after = leavings(PIECE_OF_SECRET);
            if (after.depth > before[n].depth + SPARE_STACK)
                fail("a small stack overflows");
            note_residue(after.on_stack & ~before[n].on_stack, "on the dead stack");
            note_residue(after.in_registers & ~before[n].in_registers, "in a register");
        }
    }
    call.fresh = true;
}

static void check_traps(void)
{
    static struct outputs expected, found;
    phase = "with traps unmasked for input", call.mxcsr = TRAPPING;
    for (input = 0; input < TRAPPING_INPUTS; input++) {
        run(&original, call_apart, &expected);
        run(&hardened, call_apart, &found);
        compare(&expected, &found);
    }
    call.mxcsr = MASKED;
}

static void check_races(void)
{
    static struct outputs expected, found;
    for (input = 0; input < RACES; input++) {
        phase = "in a race for input";
        run(&original, call_racing, &expected);
        run(&hardened, call_racing, &found);
        compare(&expected, &found);
        if (has("tally")) {
            phase = "after a handler left the call for input", race.leave_at = race.steps * (input + 1) / (RACES + 1);
            run(&hardened, call_racing, &found);
            race.leave_at = 0;
            run(&hardened, call_apart, &found);
            compare(&expected, &found);
        }
    }
}

static void choose(unsigned n) { choose_secret(trace_round, input = n ? (SECRETS - 1) * trace_round + n : 0); }

/* Short calls, and those with lengths, are traced for several public values. Returns whether each trace ended. */
static bool check_traces(void)
{
    unsigned long steps = 0;
    bool whole = true;
    phase = "while traced for secret", call.library = &hardened;
    for (trace_round = 0; trace_round < ROUNDS && (steps < ENOUGH_STEPS || has_lengths()); trace_round++) {
        struct verdict verdict = trace_at_most(choose, call_here, SECRETS, MOST_STEPS);
        if (verdict.leaks)
            print_verdict(&verdict), putchar('\n'), exit(0);
        steps += verdict.steps, whole &= verdict.steps < MOST_STEPS;
    }
    return whole;
}

int main(int argc, char **argv)
{
    if (argc < 3)
        errx(2, "usage: driver ORIGINAL HARDENED [WORD]...");
    hide_imports();
    start_caller(argv + 3);
    handle_signals();
    allow(SECONDS);
    load(&original, argv[1]);
    load(&hardened, argv[2]);
    start_races();
    call.mxcsr = MASKED;
    check_calls();
    if (has("traps"))
        check_traps();
    allow(30 * SECONDS); /* an emulator steps slowly */
    if (has("thread") || has("signal") || has("tally"))
        check_races();
    bool whole = !has("trace") || check_traces();
    if (*residue)
        printf("residue %s\n", residue);
    else
        puts(whole ? "same" : "same in part");
    return 0;
}
