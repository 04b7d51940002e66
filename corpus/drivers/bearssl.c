#include "driver.h"
#include <bearssl.h>
#include <string.h>

/* BearSSL offers only chaining modes. One CBC block from a zero IV is the bare cipher. */
#define BEARSSL(name, prefix, key_size, block_size)                                                    \
    static prefix##_cbcenc_keys name##_encryptor;                                                      \
    static prefix##_cbcdec_keys name##_decryptor;                                                      \
    SET_KEY(name##_key, prefix##_cbcenc_init(&name##_encryptor, key, key_size),                        \
            prefix##_cbcdec_init(&name##_decryptor, key, key_size))                                    \
    TRANSFORM(name##_forward,                                                                          \
              prefix##_cbcenc_run(&name##_encryptor, (char[16]){0}, memcpy(out, in, block_size), size)) \
    TRANSFORM(name##_back, prefix##_cbcdec_run(&name##_decryptor, (char[16]){0}, memcpy(out, in, block_size), size))

BEARSSL(aes_big, br_aes_big, 16, 16)
BEARSSL(aes_small, br_aes_small, 16, 16)
BEARSSL(des_tab, br_des_tab, 8, 8)

const struct subject subjects[] = {CIPHER(aes_big, 16, 16), CIPHER(aes_small, 16, 16), CIPHER(des_tab, 8, 8), {0}};
