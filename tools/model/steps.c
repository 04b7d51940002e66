/* Single-steps a few chained calls of a corpus subject, and prints the offset of each instruction in the library.
 *
 * usage: steps LIBRARY SUBJECT
 */
#define _GNU_SOURCE
#include "driver.h"
#include <dlfcn.h>
#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <ucontext.h>
#include <x86intrin.h>

enum { MAX_STEPS = 1 << 18, TRAP_FLAG = 0x100, CALLS = 4 };

static void *steps[MAX_STEPS];
static volatile size_t count;

static void on_step(int number, siginfo_t *info, void *frame)
{
    (void)number, (void)info;
    if (count < MAX_STEPS)
        steps[count++] = (void *)((ucontext_t *)frame)->uc_mcontext.gregs[REG_RIP];
}

int main(int argc, char **argv)
{
    static _Alignas(64) uint8_t key[MAX_BYTES] = "any key will do here", blocks[2][MAX_BYTES];
    const struct subject *subject = subjects;
    while (argc == 3 && subject->name && strcmp(subject->name, argv[2]))
        subject++;
    if (argc != 3 || !subject->name)
        errx(2, "usage: steps LIBRARY SUBJECT");
    if (subject->set_key)
        subject->set_key(key);
    subject->run(blocks[0], blocks[1], subject->input_size); /* for lazy binding */
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO}, NULL);
    __writeeflags(__readeflags() | TRAP_FLAG);
    for (int call = 0; call < CALLS; call++)
        subject->run(blocks[~call & 1], blocks[call & 1], subject->input_size);
    __writeeflags(__readeflags() & ~TRAP_FLAG);
    for (size_t i = 0; i < count; i++) {
        Dl_info place;
        if (dladdr(steps[i], &place) && strstr(place.dli_fname, argv[1]))
            printf("%tx\n", (char *)steps[i] - (char *)place.dli_fbase);
    }
    return 0;
}
