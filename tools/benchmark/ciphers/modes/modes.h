/* Subjects named CIPHER_USE, each of which works on a message of its own through the library's own modes. */
#include "driver.h"
#include <string.h>

enum { SHORT = 16, LONG = 16384 };
static _Alignas(64) uint8_t message[LONG], result[LONG], secret[MAX_BYTES], iv[16];

/* A timed call has no input. One that has some is a check: it starts afresh, and gives a hash of all that it wrote. */
static void start(const uint8_t *in, size_t size)
{
    for (size_t i = 0; i < LONG; i++)
        message[i] = result[i] = in[i % size] + i * i / 7;
}

static void finish(uint8_t *out)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < LONG; i++)
        hash = (hash ^ hash >> 32 ^ result[i]) * 0x100000001b3;
    put_big_endian(out, hash, 8);
}

#define USE(name, ...)                                             \
    __attribute__((unused))                                        \
    static void name(uint8_t *out, const uint8_t *in, size_t size) \
    {                                                              \
        if (size)                                                  \
            start(in, size);                                       \
        __VA_ARGS__;                                               \
        if (size)                                                  \
            finish(out);                                           \
    }

/* `expand` sets the key in `secret` for one direction, and is timed. The rest does all else that the uses need. */
#define KEYS(cipher, expand, ...)                                                                        \
    static void cipher##_expand(void) { expand; }                                                        \
    SET_KEY(cipher##_prepare, memcpy(secret, key, 24), start(key, 16), cipher##_expand(), ##__VA_ARGS__) \
    USE(cipher##_key, cipher##_expand(); if (size) cipher##_encrypt(out, in, size))

#define ENTRY(cipher, use) {#cipher "_" #use, 24, 0, 8, cipher##_prepare, cipher##_##use, NULL}
#define STREAM(cipher) ENTRY(cipher, key), ENTRY(cipher, encrypt), ENTRY(cipher, ctr)
#define CHAINED(cipher) \
    ENTRY(cipher, key), ENTRY(cipher, encrypt), ENTRY(cipher, decrypt), ENTRY(cipher, cbc), ENTRY(cipher, cbcdec)
#define ALL(cipher) CHAINED(cipher), ENTRY(cipher, ecb), ENTRY(cipher, ctr)
