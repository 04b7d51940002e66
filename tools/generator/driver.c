/* Judges hardened libraries against their originals, each pair in a process of its own.
 *
 * usage: driver ROUNDS [ORIGINAL HARDENED trace|outputs]...
 *
 * Prints a line a pair: "same", "wrong WHY", "leak WHERE" or, if the original itself fails, "invalid WHY".
 * ROUNDS public values are traced, the first under 4 secrets and each further one under 4 more.
 */
#define _GNU_SOURCE
#include "trace.h"
#include <dlfcn.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { INPUTS = 256, PAGE = 4096, BYTES = 16, WORDS = 8, GLOBALS = 4, SECONDS = 10, SECRETS = 4 };

struct library {
    uint32_t (*subject)(uint32_t secret, uint32_t public, uint8_t *bytes, uint32_t *words);
    uint32_t *(*globals)(void);
};

struct outputs {
    uint32_t result, words[WORDS], globals[GLOBALS];
    uint8_t bytes[BYTES];
};

static struct library original, hardened;
static uint8_t *pages[2], *bytes;
static uint32_t secret, public, *words;
static struct { unsigned input; bool in_original; } volatile *progress; /* shared, for the parent to report */

static uint32_t mix(uint32_t a, uint32_t b)
{
    uint64_t x = (a * 0x100000001ull + 1) * 0x9e3779b97f4a7c15 + b * 0xd6e8feb86659fd93;
    return (x ^ x >> 31) * 0xd6e8feb86659fd93 >> 32;
}

/* Secrets 1 and 2 are all zeros and all ones. Every fourth of the rest has few bits set, so that values coincide. */
static void choose(unsigned n)
{
    uint32_t values[1 + BYTES + WORDS];
    for (unsigned i = 0; i < sizeof values / sizeof *values; i++)
        values[i] = n == 1 ? 0 : n == 2 ? -1 : mix(n, i) & (n % 4 == 3 && n > 3 ? 7 : -1);
    secret = values[0];
    for (unsigned i = 0; i < BYTES; i++)
        bytes[i] = values[1 + i];
    memcpy(words, values + 1 + BYTES, WORDS * sizeof *words);
}

/* Both arrays lie just before an unmapped page, or just after one. */
static void place(bool at_end)
{
    bytes = pages[0] + at_end * (PAGE - BYTES);
    words = (uint32_t *)(pages[1] + at_end * (PAGE - WORDS * sizeof *words));
}

static struct outputs run(const struct library *library, unsigned input)
{
    progress->input = input, progress->in_original = library == &original;
    choose(input);
    struct outputs outputs = {.result = library->subject(secret, public, bytes, words)};
    memcpy(outputs.bytes, bytes, sizeof outputs.bytes);
    memcpy(outputs.words, words, sizeof outputs.words);
    memcpy(outputs.globals, library->globals(), sizeof outputs.globals);
    return outputs;
}

static struct library load(const char *path)
{
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!handle)
        errx(2, "%s", dlerror());
    return (struct library){dlsym(handle, "subject"), dlsym(handle, "globals")};
}

static void call(void) { hardened.subject(secret, public, bytes, words); }

static void judge(char **pair, unsigned rounds)
{
    progress->in_original = true, original = load(pair[0]);
    progress->in_original = false, hardened = load(pair[1]);
    alarm(SECONDS);
    for (unsigned input = 0; input < INPUTS; input++) {
        public = mix(input, 99) & (input % 8 == 7 ? 7 : -1);
        place(input % 2);
        struct outputs expected = run(&original, input), found = run(&hardened, input);
        if (memcmp(&expected, &found, sizeof found)) {
            printf("wrong %s for input %u\n", expected.result == found.result ? "memory" : "result", input);
            return;
        }
    }
    alarm(30 * SECONDS);
    for (unsigned round = 0; !strcmp(pair[2], "trace") && round < rounds; round++) {
        public = mix(round, 77);
        struct verdict verdict = trace(choose, call, SECRETS * (round + 1));
        if (verdict.leaks) {
            print_verdict(&verdict), putchar('\n');
            return;
        }
    }
    puts("same");
}

int main(int argc, char **argv)
{
    if (argc < 2 || argc % 3 != 2)
        errx(2, "usage: driver ROUNDS [ORIGINAL HARDENED trace|outputs]...");
    progress = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (int n = 0; n < 2; n++) {
        pages[n] = (uint8_t *)mmap(NULL, 3 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + PAGE;
        if (mprotect(pages[n], PAGE, PROT_READ | PROT_WRITE))
            err(2, "mprotect");
    }
    for (char **pair = argv + 2; *pair; pair += 3) {
        int status;
        fflush(stdout);
        pid_t child = fork();
        if (child == 0)
            judge(pair, atoi(argv[1])), exit(0);
        if (child < 0 || waitpid(child, &status, 0) < 0)
            err(2, "cannot run a child process");
        if (status)
            printf("%s %s at input %u\n", progress->in_original ? "invalid" : "wrong",
                   WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "exit", progress->input);
    }
    return 0;
}
