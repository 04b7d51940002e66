/* The table ciphers of libcrypto, for the corpus's tracer. Run it with OPENSSL_ia32cap=0:0. */
#define OPENSSL_SUPPRESS_DEPRECATED
#include "driver.h"
#include <openssl/aes.h>
#include <openssl/evp.h>
#include <openssl/provider.h>
#include <openssl/rc4.h>
#include <stdlib.h>

static EVP_CIPHER_CTX *contexts[2];

static void start(const char *name, const uint8_t *key)
{
    static const uint8_t iv[16];
    if (!contexts[0] && !(OSSL_PROVIDER_load(NULL, "default") && OSSL_PROVIDER_load(NULL, "legacy")))
        abort();
    for (int encrypts = 0; encrypts < 2; encrypts++) {
        contexts[encrypts] = contexts[encrypts] ? contexts[encrypts] : EVP_CIPHER_CTX_new();
        if (!EVP_CipherInit(contexts[encrypts], EVP_get_cipherbyname(name), key, iv, encrypts))
            abort();
    }
}

#define THROUGH_EVP(name, text)                                       \
    SET_KEY(name##_key, start(text, key))                             \
    TRANSFORM(name##_forward, EVP_Cipher(contexts[1], out, in, size)) \
    TRANSFORM(name##_back, EVP_Cipher(contexts[0], out, in, size))

THROUGH_EVP(aes, "aes-128-ecb")
THROUGH_EVP(aria, "aria-128-ecb")
THROUGH_EVP(blowfish, "bf-ecb")
THROUGH_EVP(camellia, "camellia-128-ecb")
THROUGH_EVP(cast, "cast5-ecb")
THROUGH_EVP(des, "des-ecb")
THROUGH_EVP(des3, "des-ede3")
THROUGH_EVP(rc2, "rc2-ecb")
THROUGH_EVP(seed, "seed-ecb")
THROUGH_EVP(sm4, "sm4-ecb")

/* CBC has assembly of its own. */
static AES_KEY schedules[2];
SET_KEY(aes_cbc_key, AES_set_decrypt_key(key, 128, &schedules[0]), AES_set_encrypt_key(key, 128, &schedules[1]))
TRANSFORM(aes_cbc_forward, AES_cbc_encrypt(in, out, size, &schedules[1], (uint8_t[16]){0}, AES_ENCRYPT))
TRANSFORM(aes_cbc_back, AES_cbc_encrypt(in, out, size, &schedules[0], (uint8_t[16]){0}, AES_DECRYPT))

/* Through EVP it would be the legacy provider's own copy, which is in another file. */
static RC4_KEY states[2];
SET_KEY(rc4_key, RC4_set_key(&states[0], 16, key), states[1] = states[0])
TRANSFORM(rc4_forward, RC4(&states[0], size, in, out))
TRANSFORM(rc4_back, RC4(&states[1], size, in, out))

const struct subject subjects[] = {
    CIPHER(aes, 16, 16),  CIPHER(aes_cbc, 16, 32), CIPHER(aria, 16, 16), CIPHER(blowfish, 16, 8),
    CIPHER(camellia, 16, 16), CIPHER(cast, 16, 8), CIPHER(des, 8, 8),    CIPHER(des3, 24, 8),
    CIPHER(rc2, 16, 8),   CIPHER(rc4, 16, 40),     CIPHER(seed, 16, 16), CIPHER(sm4, 16, 16),
    {0},
};
