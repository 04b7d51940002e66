#include <stdlib.h>
#include <tommath.h>

typedef mp_int number;

static void must(mp_err error)
{
    if (error)
        abort();
}

static number *ready(number *x) { return must(x->dp ? MP_OKAY : mp_init(x)), x; }
static void load(number *x, uint8_t *bytes, size_t size) { must(mp_from_ubin(ready(x), bytes, size)); }
static size_t store(number *x, uint8_t *bytes) { return must(mp_to_ubin(x, bytes, SIZE_MAX, NULL)), mp_ubin_size(x); }

static void multiply(number *a, number *b, number *modulus, number *result)
{
    must(mp_mulmod(a, b, modulus, ready(result)));
}

static void exponentiate(number *base, number *exponent, number *modulus, number *result)
{
    must(mp_exptmod(base, exponent, modulus, ready(result)));
}

#include "modular.h"
