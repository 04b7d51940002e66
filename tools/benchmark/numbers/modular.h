/* The subjects of a library with modular arithmetic. The driver defines `number`, `load`, `store`, `multiply` and
 * `exponentiate` first. Numbers are big-endian bytes outside it.
 */
#include "driver.h"
#include <string.h>

enum { MOST = 256, PRODUCTS = 10000, POWERS = 200 };
static number a, b, modulus, result;
static uint64_t seed = 1;

static uint8_t next(void) { return (seed = (seed ^ seed >> 29) * 6364136223846793005 + 1) >> 56; }

/* Of each six: zero, one, the modulus less one, one with leading zeros, and two that are random. */
static void operand(number *x, const uint8_t *odd, size_t size, unsigned kind)
{
    uint8_t bytes[MOST];
    for (size_t i = 0; i < size; i++)
        bytes[i] = kind < 2 || (kind == 3 && i < size / 2) ? 0 : kind == 2 ? odd[i] : next();
    bytes[size - 1] ^= kind == 1 || kind == 2;
    load(x, bytes, size);
}

static void choose(size_t size, unsigned first, unsigned second)
{
    uint8_t odd[MOST];
    for (size_t i = 0; i < size; i++)
        odd[i] = next() | (i == 0) << 7 | (i == size - 1);
    load(&modulus, odd, size), operand(&a, odd, size, first), operand(&b, odd, size, second);
}

/* With moduli of 1 to 40 bytes, and a result that is an operand in two runs of seven. */
static void check(uint8_t *out, const uint8_t *in, size_t size)
{
    uint64_t hash = 0;
    for (unsigned run = 0; run < PRODUCTS + POWERS; run++) {
        uint8_t bytes[MOST];
        number *to = run % 7 == 0 ? &a : run % 7 == 1 ? &b : &result;
        choose(1 + next() % 40, run % 6, run / 6 % 6);
        (run < PRODUCTS ? multiply : exponentiate)(&a, &b, &modulus, to);
        for (size_t i = store(to, bytes); i--;)
            hash = (hash ^ hash >> 32 ^ bytes[i]) * 0x100000001b3;
    }
    (void)in, (void)size, put_big_endian(out, hash, 8);
}

static void warm_up(size_t size, unsigned calls)
{
    choose(size, 5, 5);
    for (unsigned run = 0; run < calls; run++)
        operand(&b, NULL, size, 5), exponentiate(&a, &b, &modulus, &result);
}

SET_KEY(short_key, (void)key, warm_up(32, 12))
SET_KEY(long_key, (void)key, warm_up(MOST, 2))
TRANSFORM(power, exponentiate(&a, &b, &modulus, &result))

const struct subject subjects[] = {
    {"check", 0, 0, 8, NULL, check, NULL},
    {"256", 0, 0, 0, short_key, power, NULL},
    {"2048", 0, 0, 0, long_key, power, NULL},
    {0},
};
