/* BearSSL works in place. */
#include "modes.h"
#include <bearssl.h>

#define BEARSSL(name, key_size)                                                  \
    static br_##name##_cbcenc_keys name##_forward;                               \
    static br_##name##_cbcdec_keys name##_back;                                  \
    USE(name##_encrypt, br_##name##_cbcenc_run(&name##_forward, iv, result, SHORT)) \
    USE(name##_decrypt, br_##name##_cbcdec_run(&name##_back, iv, result, SHORT)) \
    USE(name##_cbc, br_##name##_cbcenc_run(&name##_forward, iv, result, LONG))   \
    USE(name##_cbcdec, br_##name##_cbcdec_run(&name##_back, iv, result, LONG))   \
    KEYS(name, br_##name##_cbcenc_init(&name##_forward, secret, key_size),       \
         br_##name##_cbcdec_init(&name##_back, secret, key_size))

BEARSSL(aes_big, 16)
BEARSSL(aes_small, 16)
BEARSSL(aes_ct64, 16)
BEARSSL(des_tab, 8)

const struct subject subjects[] = {CHAINED(aes_big), CHAINED(aes_small), CHAINED(aes_ct64), CHAINED(des_tab), {0}};
