/* Nettle's ciphers take any number of blocks, and its modes hand them as many as they can. */
#include "modes.h"
#include <nettle/arcfour.h>
#include <nettle/arctwo.h>
#include <nettle/blowfish.h>
#include <nettle/camellia.h>
#include <nettle/cast128.h>
#include <nettle/cbc.h>
#include <nettle/ctr.h>
#include <nettle/des.h>
#include <nettle/twofish.h>

/* The second context decrypts. */
#define MODES(name, type, forward, back, block)                                                             \
    static struct type name[2];                                                                             \
    USE(name##_encrypt, forward(&name[0], SHORT, result, message))                                          \
    USE(name##_decrypt, back(&name[1], SHORT, result, message))                                             \
    USE(name##_ecb, forward(&name[0], LONG, result, message))                                               \
    USE(name##_cbc, cbc_encrypt(&name[0], (nettle_cipher_func *)forward, block, iv, LONG, result, message)) \
    USE(name##_cbcdec, cbc_decrypt(&name[1], (nettle_cipher_func *)back, block, iv, LONG, result, message)) \
    USE(name##_ctr, ctr_crypt(&name[0], (nettle_cipher_func *)forward, block, iv, LONG, result, message))
#define NETTLE(name, block, set_key)                                                \
    MODES(name, name##_ctx, nettle_##name##_encrypt, nettle_##name##_decrypt, block) \
    KEYS(name, set_key, name[1] = name[0])

/* The headers make these names stand for Nettle's own functions. */
#undef arctwo_encrypt
#undef arctwo_decrypt
#undef blowfish_encrypt
#undef blowfish_decrypt
#undef cast128_encrypt
#undef cast128_decrypt
#undef des_encrypt
#undef des_decrypt
#undef twofish_encrypt
#undef twofish_decrypt

NETTLE(arctwo, 8, arctwo128_set_key(arctwo, secret))
NETTLE(blowfish, 8, blowfish128_set_key(blowfish, secret))
NETTLE(cast128, 8, cast128_set_key(cast128, secret))
NETTLE(des, 8, des_set_key(des, secret))
NETTLE(twofish, 16, twofish128_set_key(twofish, secret))

MODES(camellia, camellia128_ctx, camellia128_crypt, camellia128_crypt, 16)
KEYS(camellia, camellia128_set_encrypt_key(camellia, secret), camellia128_invert_key(&camellia[1], camellia))

static struct arcfour_ctx rc4;
USE(rc4_encrypt, arcfour_crypt(&rc4, SHORT, result, message))
USE(rc4_ctr, arcfour_crypt(&rc4, LONG, result, message))
KEYS(rc4, arcfour_set_key(&rc4, 16, secret))

const struct subject subjects[] = {
    ALL(arctwo), ALL(blowfish), ALL(camellia), ALL(cast128), ALL(des), ALL(twofish), STREAM(rc4), {0},
};
