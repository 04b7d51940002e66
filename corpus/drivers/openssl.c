/* The low-level functions are deprecated, but they reach the table code with no provider in between. */
#define OPENSSL_SUPPRESS_DEPRECATED
#include "driver.h"
#include <openssl/blowfish.h>
#include <openssl/camellia.h>
#include <openssl/cast.h>
#include <openssl/des.h>
#include <openssl/seed.h>

static BF_KEY blowfish;
SET_KEY(blowfish_key, BF_set_key(&blowfish, 8, key))
TRANSFORM(blowfish_forward, BF_ecb_encrypt(in, out, &blowfish, BF_ENCRYPT))
TRANSFORM(blowfish_back, BF_ecb_encrypt(in, out, &blowfish, BF_DECRYPT))

static CAMELLIA_KEY camellia;
SET_KEY(camellia_key, Camellia_set_key(key, 128, &camellia))
TRANSFORM(camellia_forward, Camellia_encrypt(in, out, &camellia))
TRANSFORM(camellia_back, Camellia_decrypt(in, out, &camellia))

static CAST_KEY cast;
SET_KEY(cast_key, CAST_set_key(&cast, 16, key))
TRANSFORM(cast_forward, CAST_ecb_encrypt(in, out, &cast, CAST_ENCRYPT))
TRANSFORM(cast_back, CAST_ecb_encrypt(in, out, &cast, CAST_DECRYPT))

static DES_key_schedule des;
SET_KEY(des_key, DES_set_key_unchecked((const_DES_cblock *)key, &des))
TRANSFORM(des_forward, DES_ecb_encrypt((const_DES_cblock *)in, (DES_cblock *)out, &des, DES_ENCRYPT))
TRANSFORM(des_back, DES_ecb_encrypt((const_DES_cblock *)in, (DES_cblock *)out, &des, DES_DECRYPT))

static SEED_KEY_SCHEDULE seed;
SET_KEY(seed_key, SEED_set_key(key, &seed))
TRANSFORM(seed_forward, SEED_encrypt(in, out, &seed))
TRANSFORM(seed_back, SEED_decrypt(in, out, &seed))

const struct subject subjects[] = {
    CIPHER(blowfish, 8, 8), CIPHER(camellia, 16, 16), CIPHER(cast, 16, 8), CIPHER(des, 8, 8), CIPHER(seed, 16, 16), {0},
};
