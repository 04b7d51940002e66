#define _GNU_SOURCE
#include "races.h"
#include "observe.h"
#include <Zydis/Zydis.h>
#include <err.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

enum { TRAP_FLAG = 0x100, MOST_STEPS = 5000, MOST_TALLIES = 64 };

struct race race;
struct board *watched;

static bool threaded, tallied;
static uint32_t bumps;
static struct tally tallies[MOST_TALLIES], latest;
static unsigned tally_count;

static uint32_t *neighbour(struct board *board, int n) { return n < CELLS ? &board->cells[n].theirs : &board->after; }

void share(struct board *board) { __atomic_store_n(&watched, board, __ATOMIC_SEQ_CST); }

void withdraw(void)
{
    struct board *board = __atomic_exchange_n(&watched, NULL, __ATOMIC_SEQ_CST);
    for (int n = 0; board && n <= CELLS; n++) {
        if (*neighbour(board, n) != bumps)
            race.fault = threaded ? "another thread's write is lost" : "a signal handler's write is lost";
        *neighbour(board, n) = 0;
    }
    bumps = 0;
}

/* How many bytes from `*start` the next instruction reads and writes back without a lock. */
static size_t unlocked_update(const ucontext_t *context, uintptr_t *start)
{
    ZydisDecoder decoder;
    ZydisDecodedInstruction info;
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
    struct observation seen;
    if (!observe(context, &seen) || !seen.count || seen.sightings[0].kind != LEAK_STORE)
        return 0;
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    ZydisDecoderDecodeFull(&decoder, (const void *)context->uc_mcontext.gregs[REG_RIP], ZYDIS_MAX_INSTRUCTION_LENGTH,
                           &info, operands);
    bool locked = info.attributes & ZYDIS_ATTRIB_HAS_LOCK || info.mnemonic == ZYDIS_MNEMONIC_XCHG;
    bool updates = operands[0].type == ZYDIS_OPERAND_TYPE_MEMORY && operands[0].actions & ZYDIS_OPERAND_ACTION_READ;
    *start = seen.sightings[0].value;
    return updates && !locked ? operands[0].size / 8 : 0;
}

/* Unlike a handler, a thread can also write in the middle of an instruction, which then puts the old value back. */
static void bump(struct board *board, const ucontext_t *context)
{
    uintptr_t start = 0;
    size_t size = threaded ? unlocked_update(context, &start) : 0;
    for (int n = 0; n <= CELLS; n++) {
        uintptr_t word = (uintptr_t)neighbour(board, n);
        *neighbour(board, n) += !(size && start < word + sizeof(uint32_t) && word < start + size);
    }
    bumps++;
}

static bool was_seen(const struct tally *now, int n)
{
    for (unsigned i = 0; i < tally_count; i++)
        if (tallies[i].rounds == now->rounds && tallies[i].counts[n] == now->counts[n])
            return true;
    return false;
}

/* Were the handler to leave now, each count must be one that the original had during the same round. */
static void inspect(const struct tally *now)
{
    if (race.steps > 1 && !memcmp(now, &latest, sizeof latest))
        return;
    latest = *now;
    if (race.recording && tally_count < MOST_TALLIES)
        tallies[tally_count++] = latest;
    for (int n = 0; n < COUNTS; n++)
        if (!was_seen(now, n))
            race.fault = "a signal handler that leaves finds the work so far missing or out of order";
}

static void on_step(int number, siginfo_t *info, void *frame)
{
    (void)number, (void)info;
    ucontext_t *context = frame;
    if (++race.steps == race.leave_at)
        siglongjmp(call.timeout, 1);
    if (race.steps == MOST_STEPS && !(tallied && race.recording))
        context->uc_mcontext.gregs[REG_EFL] &= ~TRAP_FLAG;
    if (watched && watched->ready)
        bump(watched, context);
    if (tallied)
        inspect((const struct tally *)call.at[AT_EXTRA]);
}

static void *idle(void *unused)
{
    for (;;)
        pause();
    return unused;
}

void start_races(void)
{
    threaded = has("thread"), tallied = has("tally");
    /* The handler writes on this thread's behalf. It exists so that the C library knows of a second one. */
    pthread_t thread;
    if (threaded && pthread_create(&thread, NULL, idle, NULL))
        errx(2, "cannot start a thread");
}

void call_racing(struct outputs *outputs)
{
    if (sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO | SA_ONSTACK}, NULL))
        err(2, "cannot handle SIGTRAP");
    race.steps = 0;
    if (race.recording)
        tally_count = 0;
    call.stepped = true;
    call_apart(outputs);
    call.stepped = false;
}
