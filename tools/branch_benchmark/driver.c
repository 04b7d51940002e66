/* usage: driver [LIBRARY FUNCTION SECRET]...
 *
 * Prints each call's result and nanoseconds. The calls take turns, so that all meet the same drift in clock speed and
 * load. Noise only adds time, so the best batch counts.
 */
#include <dlfcn.h>
#include <err.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { ROUNDS = 200, CALLS = 20 };
static const uint32_t PUBLIC = 4294967291u;

static double now_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

int main(int argc, char **argv)
{
    int count = (argc - 1) / 3;
    struct { uint32_t (*function)(uint32_t, uint32_t), secret, result; double best; } calls[count + 1];
    for (int n = 0; n < count; n++) {
        void *library = dlopen(argv[3 * n + 1], RTLD_NOW | RTLD_LOCAL);
        if (!library || !(calls[n].function = dlsym(library, argv[3 * n + 2])))
            errx(2, "%s", dlerror());
        calls[n].secret = strtoul(argv[3 * n + 3], NULL, 0);
    }
    for (int round = 0; round < ROUNDS; round++) {
        for (int n = 0; n < count; n++) {
            double start = now_ns();
            for (int call = 0; call < CALLS; call++)
                calls[n].result = calls[n].function(calls[n].secret, PUBLIC);
            double elapsed = now_ns() - start;
            if (!round || elapsed < calls[n].best)
                calls[n].best = elapsed;
        }
    }
    for (int n = 0; n < count; n++)
        printf("%u %.2f\n", calls[n].result, calls[n].best / CALLS);
    return 0;
}
