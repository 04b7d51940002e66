/* Runs each command of the command line on a driver's subjects, and answers each with one line. */
#define _GNU_SOURCE
#include "../tracer/flow.h"
#include "../tracer/trace.h"
#include "driver.h"
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static const char usage[] =
    "usage: %s COMMAND...\n"
    "  digest:SUBJECT              hash the outputs for many keys and inputs\n"
    "  answer:SUBJECT:KEY:INPUT    print the output; all three are hex\n"
    "  trace:SUBJECT[:SECRETS]     compare traces under that many secrets (default 4)\n"
    "  trace-key:SUBJECT[:SECRETS] the same, with the key set-up\n"
    "  time:SUBJECT                print nanoseconds a call\n"
    "  flow:SUBJECT                list the instructions of a call and the range of their addresses\n"
    "subjects:";

enum { DIGEST_KEYS = 4, DEFAULT_SECRETS = 4, FLOW_SECRETS = 64, TIMED_BATCHES = 40, BATCH_NS = 100000, MOST_NS = 500000000 };

static const struct subject *subject;
static _Alignas(64) uint8_t key[MAX_BYTES], input[MAX_BYTES], output[MAX_BYTES], restored[MAX_BYTES];

/* Secrets 1 and 2 are all zeros and all ones, which reach both ends of a table. The rest look random. */
static void fill(uint8_t *bytes, unsigned secret, uint64_t salt)
{
    uint64_t state = (secret + 1) * 0x9e3779b97f4a7c15 + salt;
    for (size_t i = 0; i < MAX_BYTES; i++) {
        state = (state ^ state >> 29) * 6364136223846793005 + 1;
        bytes[i] = secret == 1 ? 0 : secret == 2 ? 0xff : state >> 56;
    }
}

static void set_key(void)
{
    if (subject->set_key)
        subject->set_key(key);
}

static void run_once(void)
{
    subject->run(output, input, subject->input_size);
}

static void run_and_undo(void)
{
    run_once();
    if (subject->undo)
        subject->undo(restored, output, subject->output_size);
}

static void check_undone(void)
{
    if (subject->undo && memcmp(restored, input, subject->input_size))
        errx(1, "%s: the inverse did not restore the input", subject->name);
}

static void digest(void)
{
    uint64_t hash = 0;
    for (unsigned k = 0; k < DIGEST_KEYS; k++) {
        fill(key, k, 0);
        set_key();
        for (unsigned i = 0; i < 256; i++) {
            fill(input, i, k + 1);
            /* So that a table indexed by the first byte has every entry read. */
            input[0] = i == 1 ? 0 : i == 2 ? 0xff : i == 0 ? 1 : i == 0xff ? 2 : i;
            run_and_undo();
            check_undone();
            for (size_t j = 0; j < subject->output_size; j++)
                hash = (hash ^ hash >> 32 ^ output[j]) * 0x100000001b3;
        }
    }
    printf("%016lx", hash);
}

static size_t parse_hex(uint8_t *bytes, const char *text)
{
    if (!text || text[strspn(text, "0123456789abcdefABCDEF")] || strlen(text) % 2 || strlen(text) > 2 * MAX_BYTES)
        errx(2, "a key and an input are each up to %d bytes in hex", MAX_BYTES);
    for (size_t i = 0; text[2 * i]; i++)
        sscanf(text + 2 * i, "%2hhx", &bytes[i]);
    return strlen(text) / 2;
}

static void answer(char *arguments)
{
    if (parse_hex(key, strsep(&arguments, ":")) != subject->key_size)
        errx(2, "%s takes a key of %zu bytes", subject->name, subject->key_size);
    size_t size = parse_hex(input, arguments);
    if (subject->undo && size != subject->input_size)
        errx(2, "%s takes a block of %zu bytes", subject->name, subject->input_size);
    set_key();
    subject->run(output, input, size);
    if (subject->undo)
        subject->undo(restored, output, size);
    check_undone();
    for (size_t i = 0; i < subject->output_size; i++)
        printf("%02x", output[i]);
}

static void choose(unsigned secret)
{
    fill(key, secret, 0);
    fill(input, secret, 1);
}

static void choose_and_set_key(unsigned secret)
{
    choose(secret);
    set_key();
}

static void set_key_and_run(void)
{
    set_key();
    run_and_undo();
}

static void compare_traces(bool with_key, const char *argument)
{
    int secrets = argument ? atoi(argument) : DEFAULT_SECRETS;
    if (secrets < 2)
        errx(2, "a comparison takes at least 2 secrets");
    struct verdict verdict =
        with_key ? trace(choose, set_key_and_run, secrets) : trace(choose_and_set_key, run_and_undo, secrets);
    print_verdict(&verdict);
}

static double now_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

/* Each call takes the last one's output, as in CBC. */
static double time_batch(unsigned calls)
{
    double start = now_ns();
    for (unsigned i = 0; i < calls; i += 2) {
        subject->run(output, input, subject->input_size);
        subject->run(input, output, subject->input_size);
    }
    return now_ns() - start;
}

/* Noise only adds time, so the best batch counts. Batches last alike, so slow code meets no more noise than fast. */
static void time_calls(void)
{
    unsigned calls = 2;
    choose_and_set_key(0);
    time_batch(calls);
    while (time_batch(calls) < BATCH_NS || time_batch(calls) < BATCH_NS)
        calls *= 2;
    double best = time_batch(calls);
    for (unsigned batch = 1; batch < TIMED_BATCHES && batch * best < MOST_NS; batch++) {
        double elapsed = time_batch(calls);
        if (elapsed < best)
            best = elapsed;
    }
    printf("%.2f", best / calls);
}

static void execute(char *command)
{
    const char *verb = strsep(&command, ":"), *name = strsep(&command, ":");
    for (subject = subjects; subject->name && !(name && !strcmp(subject->name, name));)
        subject++;
    if (!subject->name)
        errx(2, "no subject '%s'; run without arguments for the list", name ? name : "");
    if (!strcmp(verb, "digest"))
        digest();
    else if (!strcmp(verb, "answer"))
        answer(command);
    else if (!strcmp(verb, "trace"))
        compare_traces(false, command);
    else if (!strcmp(verb, "trace-key"))
        compare_traces(true, command);
    else if (!strcmp(verb, "time"))
        time_calls();
    else if (!strcmp(verb, "flow"))
        print_flow(choose_and_set_key, run_once, FLOW_SECRETS);
    else
        errx(2, "no command '%s'; run without arguments for the list", verb);
}

/* In a child, so that one subject's crash or leftover state does not touch the next. */
static bool execute_apart(char *command)
{
    int status;
    printf("%s ", command);
    fflush(stdout);
    pid_t child = fork();
    if (child == 0) {
        execute(command);
        exit(0);
    }
    if (child < 0 || waitpid(child, &status, 0) < 0)
        err(3, "cannot run a child process");
    if (WIFSIGNALED(status))
        printf("failed: %s", strsignal(WTERMSIG(status)));
    else if (WEXITSTATUS(status))
        printf("failed: status %d", WEXITSTATUS(status));
    putchar('\n');
    return status == 0;
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        fprintf(stderr, usage, argv[0]);
        for (subject = subjects; subject->name; subject++)
            fprintf(stderr, " %s", subject->name);
        fputc('\n', stderr);
        return 2;
    }
    bool ok = true;
    for (int i = 1; i < argc; i++)
        ok &= execute_apart(argv[i]);
    return !ok;
}
