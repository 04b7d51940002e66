/* OpenSSL's hand-written table code. It runs only where the CPU seems to lack AES instructions. */
#define OPENSSL_SUPPRESS_DEPRECATED
#include "driver.h"
#include "variable.h"
#include <openssl/aes.h>
#include <openssl/camellia.h>
#include <openssl/modes.h>
#include <openssl/rc4.h>
#include <openssl/whrlpool.h>
#include <string.h>

NEEDS_VARIABLE("OPENSSL_ia32cap", "0:0")

static AES_KEY aes[2];
SET_KEY(aes_key, AES_set_encrypt_key(key, 128, &aes[0]), AES_set_decrypt_key(key, 128, &aes[1]))
TRANSFORM(aes_forward, AES_encrypt(in, out, &aes[0]))
TRANSFORM(aes_back, AES_decrypt(in, out, &aes[1]))

static uint8_t iv[16];
TRANSFORM(cbc_forward, AES_cbc_encrypt(in, out, size, &aes[0], memset(iv, 0, 16), AES_ENCRYPT))
TRANSFORM(cbc_back, AES_cbc_encrypt(in, out, size, &aes[1], memset(iv, 0, 16), AES_DECRYPT))

/* From 512 bytes on, other code runs, with larger tables. */
static void long_cbc(uint8_t *out, const uint8_t *in, size_t size)
{
    static uint8_t plain[512], cipher[512];
    memcpy(plain, in, size);
    cbc_forward(cipher, plain, sizeof plain);
    memcpy(out, cipher + sizeof cipher - 16, 16);
    cbc_back(plain, cipher, sizeof plain);
    memcpy(out + 16, plain, 16);
}

static CAMELLIA_KEY camellia;
SET_KEY(camellia_cbc_key, Camellia_set_key(key, 128, &camellia))
TRANSFORM(camellia_cbc_forward, Camellia_cbc_encrypt(in, out, size, &camellia, memset(iv, 0, 16), CAMELLIA_ENCRYPT))
TRANSFORM(camellia_cbc_back, Camellia_cbc_encrypt(in, out, size, &camellia, memset(iv, 0, 16), CAMELLIA_DECRYPT))

static RC4_KEY rc4[2];
SET_KEY(rc4_key, RC4_set_key(&rc4[0], 16, key), rc4[1] = rc4[0])
TRANSFORM(rc4_forward, RC4(&rc4[0], size, in, out))
TRANSFORM(rc4_back, RC4(&rc4[1], size, in, out))

static WHIRLPOOL_CTX hash;
TRANSFORM(whirlpool, WHIRLPOOL_Init(&hash), WHIRLPOOL_Update(&hash, in, size), WHIRLPOOL_Final(out, &hash))

/* The hash key is the key itself, since the block cipher is a stand-in. */
static GCM128_CONTEXT *gcm;
static uint8_t hash_key[16];
static void constant_block(const uint8_t in[16], uint8_t out[16], const void *key) { (void)in, memcpy(out, key, 16); }
SET_KEY(ghash_key, CRYPTO_gcm128_release(gcm), gcm = CRYPTO_gcm128_new(memcpy(hash_key, key, 16), constant_block))
TRANSFORM(ghash, CRYPTO_gcm128_setiv(gcm, iv, 12), CRYPTO_gcm128_aad(gcm, in, size), CRYPTO_gcm128_tag(gcm, out, 16))

const struct subject subjects[] = {
    CIPHER(aes, 16, 16),
    {"aes_cbc", 16, 32, 32, aes_key, cbc_forward, cbc_back},
    {"aes_long_cbc", 16, 16, 32, aes_key, long_cbc, NULL},
    CIPHER(camellia_cbc, 16, 32),
    CIPHER(rc4, 16, 40),
    {"whirlpool", 0, 16, 64, NULL, whirlpool, NULL},
    {"ghash", 16, 32, 16, ghash_key, ghash, NULL},
    {0},
};
