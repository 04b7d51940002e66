#include <stdint.h>
#include <stdlib.h>
#include <tfm.h>

typedef fp_int number;

static void load(number *x, uint8_t *bytes, size_t size) { fp_read_unsigned_bin(x, bytes, size); }
static size_t store(number *x, uint8_t *bytes) { return fp_to_unsigned_bin(x, bytes), fp_unsigned_bin_size(x); }

static void multiply(number *a, number *b, number *modulus, number *result)
{
    if (fp_mulmod(a, b, modulus, result))
        abort();
}

static void exponentiate(number *base, number *exponent, number *modulus, number *result)
{
    if (fp_exptmod(base, exponent, modulus, result))
        abort();
}

#include "modular.h"
