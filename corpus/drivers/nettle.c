#include "driver.h"
#include <nettle/arcfour.h>
#include <nettle/arctwo.h>
#include <nettle/blowfish.h>
#include <nettle/camellia.h>
#include <nettle/cast128.h>
#include <nettle/des.h>
#include <nettle/twofish.h>

#define NETTLE(name, set_key)                                               \
    static struct name##_ctx context_##name;                                \
    SET_KEY(name##_key, set_key)                                            \
    TRANSFORM(name##_forward, name##_encrypt(&context_##name, size, out, in)) \
    TRANSFORM(name##_back, name##_decrypt(&context_##name, size, out, in))

/* Nettle reports a weak key but still schedules it. */
NETTLE(arctwo, arctwo128_set_key(&context_arctwo, key))
NETTLE(blowfish, blowfish_set_key(&context_blowfish, 8, key))
NETTLE(cast128, cast128_set_key(&context_cast128, key))
NETTLE(des, des_set_key(&context_des, key))
NETTLE(twofish, twofish128_set_key(&context_twofish, key))

static struct camellia128_ctx camellia[2];
SET_KEY(camellia_key, camellia128_set_encrypt_key(&camellia[0], key),
        camellia128_invert_key(&camellia[1], &camellia[0]))
TRANSFORM(camellia_forward, camellia128_crypt(&camellia[0], size, out, in))
TRANSFORM(camellia_back, camellia128_crypt(&camellia[1], size, out, in))

static struct arcfour_ctx rc4[2];
SET_KEY(rc4_key, arcfour_set_key(&rc4[0], 16, key), rc4[1] = rc4[0])
TRANSFORM(rc4_forward, arcfour_crypt(&rc4[0], size, out, in))
TRANSFORM(rc4_back, arcfour_crypt(&rc4[1], size, out, in))

const struct subject subjects[] = {
    CIPHER(arctwo, 16, 8), CIPHER(blowfish, 8, 8),  CIPHER(camellia, 16, 16), CIPHER(cast128, 16, 8),
    CIPHER(des, 8, 8),     CIPHER(twofish, 16, 16), CIPHER(rc4, 16, 7),       {0},
};
