/* Multiples of the generator of P-256. */
#include "driver.h"
#include <stdlib.h>
#include <wolfssl/options.h>
#include <wolfssl/wolfcrypt/ecc.h>

enum { SCALARS = 40 };
static mp_int scalar, a, prime;
static ecc_point *base, *result;

static void multiply(void)
{
    wc_ecc_fp_free(); /* or later calls would walk a cached table instead of the ladder */
    if (wc_ecc_mulmod(&scalar, base, result, &a, &prime, 1))
        abort();
}

/* Returns a hash of the results, for scalars of `shortest` to 32 bytes. */
static uint64_t multiply_many(unsigned count, unsigned shortest)
{
    const ecc_set_type *curve = wc_ecc_get_curve_params(wc_ecc_get_curve_idx(ECC_SECP256R1));
    uint64_t hash = 1;
    base = wc_ecc_new_point(), result = wc_ecc_new_point();
    mp_init(&scalar), mp_init(&a), mp_init(&prime);
    mp_read_radix(&a, curve->Af, 16), mp_read_radix(&prime, curve->prime, 16);
    mp_read_radix(base->x, curve->Gx, 16), mp_read_radix(base->y, curve->Gy, 16), mp_set(base->z, 1);
    for (unsigned run = 0; run < count; run++) {
        uint8_t bytes[32];
        for (unsigned i = 0; i < sizeof bytes; i++)
            bytes[i] = (hash = (hash ^ hash >> 29) * 6364136223846793005 + 1) >> 57 | !i;
        mp_read_unsigned_bin(&scalar, bytes, shortest + run % (33 - shortest));
        multiply();
        hash ^= result->x->dp[0] + 3 * result->y->dp[3];
    }
    return hash;
}

SET_KEY(warm_up, (void)key, multiply_many(12, 32))
TRANSFORM(check, put_big_endian(out, multiply_many(SCALARS, 1), 8))
TRANSFORM(work, multiply())

const struct subject subjects[] = {{"check", 0, 0, 8, NULL, check, NULL}, {"256", 0, 0, 0, warm_up, work, NULL}, {0}};
