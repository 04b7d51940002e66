/* libtomcrypt's modes call a registered cipher through a pointer, a block at a time. */
#include "modes.h"
#include <tomcrypt.h>

static symmetric_ECB ecb;
static symmetric_CBC cbc;
static symmetric_CTR ctr;

static void start_modes(const struct ltc_cipher_descriptor *descriptor, int size)
{
    int cipher = register_cipher(descriptor);
    if (ecb_start(cipher, secret, size, 0, &ecb) || cbc_start(cipher, iv, secret, size, 0, &cbc) ||
        ctr_start(cipher, iv, secret, size, 0, CTR_COUNTER_BIG_ENDIAN, &ctr))
        abort();
}

#define TOMCRYPT(name, key_size)                                   \
    USE(name##_encrypt, ecb_encrypt(message, result, SHORT, &ecb)) \
    USE(name##_decrypt, ecb_decrypt(message, result, SHORT, &ecb)) \
    USE(name##_ecb, ecb_encrypt(message, result, LONG, &ecb))      \
    USE(name##_cbc, cbc_encrypt(message, result, LONG, &cbc))      \
    USE(name##_cbcdec, cbc_decrypt(message, result, LONG, &cbc))   \
    USE(name##_ctr, ctr_encrypt(message, result, LONG, &ctr))      \
    KEYS(name, name##_setup(secret, key_size, 0, &ecb.key), start_modes(&name##_desc, key_size))

TOMCRYPT(rijndael, 16)
TOMCRYPT(blowfish, 16)
TOMCRYPT(camellia, 16)
TOMCRYPT(cast5, 16)
TOMCRYPT(des3, 24)
TOMCRYPT(khazad, 16)
TOMCRYPT(kseed, 16)
TOMCRYPT(twofish, 16)

static rc4_state rc4;
USE(rc4_encrypt, rc4_stream_crypt(&rc4, message, SHORT, result))
USE(rc4_ctr, rc4_stream_crypt(&rc4, message, LONG, result))
KEYS(rc4, rc4_stream_setup(&rc4, secret, 16))

const struct subject subjects[] = {
    ALL(rijndael), ALL(blowfish), ALL(camellia), ALL(cast5), ALL(des3),
    ALL(khazad), ALL(kseed), ALL(twofish), STREAM(rc4), {0},
};
