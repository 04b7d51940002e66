#include "driver.h"
#include <tomcrypt.h>

static symmetric_key schedule;

#define TOMCRYPT(name, key_size)                                      \
    SET_KEY(name##_key, name##_setup(key, key_size, 0, &schedule))    \
    TRANSFORM(name##_forward, name##_ecb_encrypt(in, out, &schedule)) \
    TRANSFORM(name##_back, name##_ecb_decrypt(in, out, &schedule))

TOMCRYPT(rijndael, 16)
TOMCRYPT(blowfish, 8)
TOMCRYPT(camellia, 16)
TOMCRYPT(cast5, 16)
TOMCRYPT(des3, 24)
TOMCRYPT(khazad, 16)
TOMCRYPT(kseed, 16)
TOMCRYPT(twofish, 16)

/* One state for each direction, so that their key streams stay in step. */
static rc4_state rc4[2];
SET_KEY(rc4_key, rc4_stream_setup(&rc4[0], key, 16), rc4[1] = rc4[0])
TRANSFORM(rc4_forward, rc4_stream_crypt(&rc4[0], in, size, out))
TRANSFORM(rc4_back, rc4_stream_crypt(&rc4[1], in, size, out))

const struct subject subjects[] = {
    CIPHER(rijndael, 16, 16), CIPHER(blowfish, 8, 8), CIPHER(camellia, 16, 16),
    CIPHER(cast5, 16, 8),     CIPHER(des3, 24, 8),    CIPHER(khazad, 16, 8),
    CIPHER(kseed, 16, 16),    CIPHER(twofish, 16, 16), CIPHER(rc4, 16, 7),
    {0},
};
