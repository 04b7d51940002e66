/* Compares the rounding functions of an original and a hardened library: results, flags, traps, errno and traces.
 *
 * usage: driver ORIGINAL HARDENED NAME...
 *
 * A function takes the bits of a number and a predicate, and returns the bits of its result. A name that ends in `f`
 * takes a float. Prints "NAME ok" or what is wrong.
 */
#define _GNU_SOURCE
#include "trace.h"
#include <dlfcn.h>
#include <errno.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <xmmintrin.h>

enum { MASKED = 0x1f80, FLUSHING = 0x8040, MODE_SHIFT = 13, SHAPES = 12, TRACES = 8 };

typedef uint64_t subject(uint64_t bits, long predicate);
struct outcome { uint64_t bits, state, error, trap; };

static subject *original, *hardened;
static int digits, bias;
static uint64_t bits;
static long predicate;
static sigjmp_buf recovery;

static void on_trap(int number, siginfo_t *info, void *context) { siglongjmp(recovery, info->si_code); }

static struct outcome observe(subject *function, unsigned state) {
    static struct outcome seen;
    seen = (struct outcome){0}, errno = 0;
    int trap = sigsetjmp(recovery, 0);
    if (!trap) {
        _mm_setcsr(state);
        seen.bits = function(bits, predicate), seen.state = _mm_getcsr(), seen.error = errno;
    }
    _mm_setcsr(MASKED);
    seen.trap = trap;
    return seen;
}

static bool differ(unsigned state) {
    struct outcome expected = observe(original, state), found = observe(hardened, state);
    return memcmp(&expected, &found, sizeof found);
}

/* A mantissa at or beside a whole number, a tie, or one of its own ends. */
static uint64_t number(int negative, int exponent, int shape) {
    int point = bias + digits - exponent;
    uint64_t all = (1ull << digits) - 1, unit = 1ull << (point < 1 || point > digits ? digits : point), half = unit / 2;
    uint64_t shapes[SHAPES] = {0, 1, all, half, half - 1, half + 1, unit, unit + half, unit + half - 1, unit - 1,
                               all - half + 1, 0x9e3779b97f4a7c15 * exponent >> 7};
    return ((uint64_t)negative * (2 * bias + 2) + exponent) << digits | (shapes[shape] & all);
}

static void call(void) { hardened(bits, predicate); }
static void choose(unsigned n) {
    int exponents[TRACES] = {0, bias - 1, bias, bias + 9, bias + digits, bias + 63, 2 * bias + 1, bias + 3};
    bits = number(n / 2 % 2, exponents[n % TRACES], n), predicate = n % 3;
}

static const char *check(void) {
    for (int exponent = 0; exponent <= 2 * bias + 1; exponent++) {
        if (exponent > 1 && exponent < 2 * bias && (exponent < bias - 3 || exponent > bias + 65)) continue;
        for (int n = 0; n < 4 * SHAPES; n++) {
            bits = number(n % 2, exponent, n / 4), predicate = n / 2 % 2;
            for (unsigned mode = 0; mode < 8; mode++)
                if (differ(MASKED | mode % 4 << MODE_SHIFT | mode / 4 * FLUSHING)) return "differs";
            if (n < 16 && differ(0)) return "traps differently";
        }
    }
    return trace(choose, call, TRACES).leaks ? "leaks" : NULL;
}

int main(int argc, char **argv) {
    void *libraries[2] = {dlopen(argv[1], RTLD_NOW), dlopen(argv[2], RTLD_NOW)};
    if (!libraries[0] || !libraries[1]) return fprintf(stderr, "%s\n", dlerror()), 1;
    sigaction(SIGFPE, &(struct sigaction){.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO | SA_NODEFER}, NULL);
    for (int n = 3; n < argc; n++) {
        bool is_float = strchr(argv[n], 0)[-1] == 'f';
        digits = is_float ? 23 : 52, bias = is_float ? 127 : 1023;
        original = dlsym(libraries[0], argv[n]), hardened = dlsym(libraries[1], argv[n]);
        const char *wrong = check();
        if (wrong)
            printf("%s %s at %#lx\n", argv[n], wrong, bits);
        else
            printf("%s ok\n", argv[n]);
    }
    return 0;
}
