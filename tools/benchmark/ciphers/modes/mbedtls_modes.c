/* Mbed TLS has no ECB of several blocks. Its AES modes would pick AES-NI, and so are left out. */
#include "modes.h"
#include <mbedtls/arc4.h>
#include <mbedtls/blowfish.h>
#include <mbedtls/camellia.h>
#include <mbedtls/des.h>

/* The second context decrypts. Each cipher has 1 for its mode to encrypt, and 0 to decrypt. */
#define MBEDTLS(name)                                                                                 \
    static mbedtls_##name##_context name[2];                                                          \
    USE(name##_encrypt, mbedtls_##name##_crypt_cbc(&name[0], 1, SHORT, iv, message, result))          \
    USE(name##_decrypt, mbedtls_##name##_crypt_cbc(&name[1], 0, SHORT, iv, message, result))          \
    USE(name##_cbc, mbedtls_##name##_crypt_cbc(&name[0], 1, LONG, iv, message, result))               \
    USE(name##_cbcdec, mbedtls_##name##_crypt_cbc(&name[1], 0, LONG, iv, message, result))
#define CTR(name) \
    USE(name##_ctr, mbedtls_##name##_crypt_ctr(&name[0], LONG, &(size_t){0}, iv, (uint8_t[16]){0}, message, result))

MBEDTLS(blowfish)
CTR(blowfish)
KEYS(blowfish, mbedtls_blowfish_setkey(&blowfish[0], secret, 128), blowfish[1] = blowfish[0])

MBEDTLS(camellia)
CTR(camellia)
KEYS(camellia, mbedtls_camellia_setkey_enc(&camellia[0], secret, 128),
     mbedtls_camellia_setkey_dec(&camellia[1], secret, 128))

MBEDTLS(des)
KEYS(des, mbedtls_des_setkey_enc(&des[0], secret), mbedtls_des_setkey_dec(&des[1], secret))

static mbedtls_arc4_context rc4;
USE(rc4_encrypt, mbedtls_arc4_crypt(&rc4, SHORT, message, result))
USE(rc4_ctr, mbedtls_arc4_crypt(&rc4, LONG, message, result))
KEYS(rc4, mbedtls_arc4_setup(&rc4, secret, 16))

const struct subject subjects[] = {
    CHAINED(blowfish), ENTRY(blowfish, ctr), CHAINED(camellia), ENTRY(camellia, ctr), CHAINED(des), STREAM(rc4), {0},
};
