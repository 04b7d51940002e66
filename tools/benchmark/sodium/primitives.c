/* libsodium's primitives. Each has a subject that does the timed work, one that hashes that work's output, and one
 * that answers 01 if the library gives a published vector. Until sodium_init is called, the library runs its reference
 * code, so each subject comes as reference_NAME and as selected_NAME. The declarations spare the -dev package.
 */
#include "driver.h"
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef unsigned long long length;
typedef int aead(uint8_t *out, length *written, const void *message, length, const void *extra, length,
                 const void *unused, const void *nonce, const void *key);
aead crypto_aead_chacha20poly1305_ietf_encrypt, crypto_aead_aes256gcm_encrypt;
int sodium_init(void);
int crypto_stream_chacha20_ietf_xor_ic(uint8_t *out, const void *message, length, const void *nonce, uint32_t counter,
                                       const void *key);
int crypto_sign_ed25519_detached(uint8_t *out, length *written, const void *message, length, const void *key);
int crypto_pwhash_argon2id(uint8_t *out, length, const char *password, length, const void *salt, length passes,
                           size_t memory, int algorithm);
int crypto_pwhash_argon2id_str_verify(const char *hashed, const char *password, length);

static _Alignas(64) uint8_t message[16384], result[sizeof message + 16];
static const uint8_t zeros[32];
static const char sunscreen[] = "Ladies and Gentlemen of the class of '99: If I could offer you only one tip for the "
                                "future, sunscreen would be it.";
enum { SUNSCREEN = sizeof sunscreen - 1 };

static void fill_message(void)
{
    for (size_t i = 0; i < sizeof message; i++)
        message[i] = i;
}

static bool result_has(size_t offset, const char *hex)
{
    for (uint8_t byte; sscanf(hex, "%2hhx", &byte) == 1; hex += 2)
        if (result[offset++] != byte)
            return false;
    return true;
}

static uint64_t hash_result(void)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < sizeof result; i++)
        hash = (hash ^ hash >> 32 ^ result[i]) * 0x100000001b3;
    return hash;
}

static int seal(aead *encrypt)
{
    return encrypt(result, NULL, message, sizeof message, "header", 6, NULL, zeros, message);
}

static int chacha20(void)
{
    return crypto_stream_chacha20_ietf_xor_ic(result, message, sizeof message, zeros, 1, message);
}

/* RFC 8439, section 2.4.2. */
static bool chacha20_holds(void)
{
    return !crypto_stream_chacha20_ietf_xor_ic(result, sunscreen, SUNSCREEN, (uint8_t[12]){[7] = 0x4a}, 1, message) &&
           result_has(0, "6e2e359a2568f98041ba0728dd0d6981") && result_has(SUNSCREEN - 10, "b40b8eedf2785e42874d");
}

static int chacha20_poly1305(void)
{
    return seal(crypto_aead_chacha20poly1305_ietf_encrypt);
}

/* RFC 8439, section 2.8.2. The tag covers the ciphertext. */
static bool chacha20_poly1305_holds(void)
{
    const char *extra = "\x50\x51\x52\x53\xc0\xc1\xc2\xc3\xc4\xc5\xc6\xc7";
    const char *nonce = "\x07\x00\x00\x00\x40\x41\x42\x43\x44\x45\x46\x47";
    return !crypto_aead_chacha20poly1305_ietf_encrypt(result, NULL, sunscreen, SUNSCREEN, extra, 12, NULL, nonce,
                                                      message + 0x80) &&
           result_has(0, "d31a8d34648e60db") && result_has(SUNSCREEN, "1ae10b594f09e26a7e902ecbd0600691");
}

/* RFC 8032, section 7.1, test 2. */
static int ed25519(void)
{
    const char *key = "\x4c\xcd\x08\x9b\x28\xff\x96\xda\x9d\xb6\xc3\x46\xec\x11\x4e\x0f"
                      "\x5b\x8a\x31\x9f\x35\xab\xa6\x24\xda\x8c\xf6\xed\x4f\xb8\xa6\xfb"
                      "\x3d\x40\x17\xc3\xe8\x43\x89\x5a\x92\xb7\x0a\xa7\x4d\x1b\x7e\xbc"
                      "\x9c\x98\x2c\xcf\x2e\xc4\x96\x8c\xc0\xcd\x55\xf1\x2a\xf4\x66\x0c";
    return crypto_sign_ed25519_detached(result, NULL, "\x72", 1, key);
}

static bool ed25519_holds(void)
{
    return !ed25519() && result_has(0, "92a009a9f0d4cab8720e820b5f642540a2b27b5416503f8fb3762223ebdb69da"
                                       "085ac1e43e15996e458f3613d0f11d8c387b2eaeb4302aeeb00d291612bb0c00");
}

/* Two passes over 256 KiB, which stay in the cache, so that memory does not hide the cost. */
static int argon2id(void)
{
    return crypto_pwhash_argon2id(result, 32, "password", 8, zeros, 2, 256 << 10, 2);
}

/* From Argon2's reference implementation. RFC 9106's vector needs a key and associated data, which libsodium has no
 * way to take.
 */
static bool argon2id_holds(void)
{
    const char *hashed = "$argon2id$v=19$m=256,t=2,p=1$c29tZXNhbHQ$nf65EOgLrQMR/uIPnA4rEsF5h7TKyQwu9U1bMCHGi/4";
    return crypto_pwhash_argon2id_str_verify(hashed, "password", 8) == 0 &&
           crypto_pwhash_argon2id_str_verify(hashed, "passworD", 8) == -1;
}

static int aes_gcm(void)
{
    return seal(crypto_aead_aes256gcm_encrypt);
}

/* Test case 14 of the GCM specification. */
static bool aes_gcm_holds(void)
{
    return !crypto_aead_aes256gcm_encrypt(result, NULL, zeros, 16, "", 0, NULL, zeros, zeros) &&
           result_has(0, "cea7403d4d606b6e074ec5d3baf39d18d0d1c8a799996bf0265b98b5d48ab919");
}

SET_KEY(reference, (void)key, fill_message())
SET_KEY(selected, reference(key); if (sodium_init() < 0) abort())

#define PRIMITIVES(X) X(chacha20) X(chacha20_poly1305) X(ed25519) X(argon2id) X(aes_gcm)
#define TRANSFORMS(name)                                                                        \
    TRANSFORM(name##_work, if (name()) abort())                                                 \
    TRANSFORM(name##_hash, name##_work(out, in, size), put_big_endian(out, hash_result(), 8)) \
    TRANSFORM(name##_vector, out[0] = name##_holds())
#define SUBJECT(code, name, size) {#code "_" #name, 0, 0, size, code, name, NULL},
#define FOR_CODE(code, name) SUBJECT(code, name##_work, 0) SUBJECT(code, name##_hash, 8) SUBJECT(code, name##_vector, 1)
#define SUBJECTS(name) FOR_CODE(reference, name) FOR_CODE(selected, name)

PRIMITIVES(TRANSFORMS)
const struct subject subjects[] = {PRIMITIVES(SUBJECTS){0}};
