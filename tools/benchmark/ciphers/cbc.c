/* BearSSL's table-based AES and its hand-written constant-time one, each encrypting a long message in CBC mode. */
#include "driver.h"
#include <bearssl.h>
#include <string.h>

/* Long, because aes_ct64 expands its key again in every call. */
static _Alignas(64) uint8_t message[4096];

/* The input is the IV, and the output the last block. */
#define CBC(name)                                                       \
    static br_##name##_cbcenc_keys name##_keys;                         \
    SET_KEY(name##_key, br_##name##_cbcenc_init(&name##_keys, key, 16)) \
    TRANSFORM(name, br_##name##_cbcenc_run(&name##_keys, memcpy(out, in, 16), message, sizeof message))

CBC(aes_big)
CBC(aes_ct64)

const struct subject subjects[] = {
    {"aes_big", 16, 16, 16, aes_big_key, aes_big, NULL},
    {"aes_ct64", 16, 16, 16, aes_ct64_key, aes_ct64, NULL},
    {0},
};
