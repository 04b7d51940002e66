#include "driver.h"
#include <mbedtls/aes.h>
#include <mbedtls/arc4.h>
#include <mbedtls/blowfish.h>
#include <mbedtls/camellia.h>
#include <mbedtls/des.h>

/* The internal functions are the table code; mbedtls_aes_crypt_ecb would pick AES-NI. */
static mbedtls_aes_context aes[2];
SET_KEY(aes_key, mbedtls_aes_setkey_enc(&aes[0], key, 128), mbedtls_aes_setkey_dec(&aes[1], key, 128))
TRANSFORM(aes_forward, mbedtls_internal_aes_encrypt(&aes[0], in, out))
TRANSFORM(aes_back, mbedtls_internal_aes_decrypt(&aes[1], in, out))

static mbedtls_blowfish_context blowfish;
SET_KEY(blowfish_key, mbedtls_blowfish_setkey(&blowfish, key, 64))
TRANSFORM(blowfish_forward, mbedtls_blowfish_crypt_ecb(&blowfish, MBEDTLS_BLOWFISH_ENCRYPT, in, out))
TRANSFORM(blowfish_back, mbedtls_blowfish_crypt_ecb(&blowfish, MBEDTLS_BLOWFISH_DECRYPT, in, out))

static mbedtls_camellia_context camellia[2];
SET_KEY(camellia_key, mbedtls_camellia_setkey_enc(&camellia[0], key, 128),
        mbedtls_camellia_setkey_dec(&camellia[1], key, 128))
TRANSFORM(camellia_forward, mbedtls_camellia_crypt_ecb(&camellia[0], MBEDTLS_CAMELLIA_ENCRYPT, in, out))
TRANSFORM(camellia_back, mbedtls_camellia_crypt_ecb(&camellia[1], MBEDTLS_CAMELLIA_DECRYPT, in, out))

static mbedtls_des_context des[2];
SET_KEY(des_key, mbedtls_des_setkey_enc(&des[0], key), mbedtls_des_setkey_dec(&des[1], key))
TRANSFORM(des_forward, mbedtls_des_crypt_ecb(&des[0], in, out))
TRANSFORM(des_back, mbedtls_des_crypt_ecb(&des[1], in, out))

/* One state for each direction, so that their key streams stay in step. */
static mbedtls_arc4_context rc4[2];
SET_KEY(rc4_key, mbedtls_arc4_setup(&rc4[0], key, 16), rc4[1] = rc4[0])
TRANSFORM(rc4_forward, mbedtls_arc4_crypt(&rc4[0], size, in, out))
TRANSFORM(rc4_back, mbedtls_arc4_crypt(&rc4[1], size, in, out))

const struct subject subjects[] = {
    CIPHER(aes, 16, 16), CIPHER(blowfish, 8, 8), CIPHER(camellia, 16, 16), CIPHER(des, 8, 8),
    CIPHER(rc4, 16, 7),  {0},
};
