/* Nettle's hand-written table code. It runs only where the CPU seems to lack AES instructions. */
#include "driver.h"
#include "variable.h"
#include <nettle/aes.h>
#include <nettle/arcfour.h>
#include <nettle/gcm.h>

NEEDS_VARIABLE("NETTLE_FAT_OVERRIDE", "none")

#define AES(name)                                                                                       \
    static struct name##_ctx name[2];                                                                   \
    SET_KEY(name##_key, name##_set_encrypt_key(&name[0], key), name##_set_decrypt_key(&name[1], key))   \
    TRANSFORM(name##_forward, name##_encrypt(&name[0], size, out, in))                                  \
    TRANSFORM(name##_back, name##_decrypt(&name[1], size, out, in))

AES(aes128)
AES(aes256)

static struct gcm_aes128_ctx gcm;
static const uint8_t iv[12];
SET_KEY(gcm_key, gcm_aes128_set_key(&gcm, key))
TRANSFORM(gcm_tag, gcm_aes128_set_iv(&gcm, 12, iv), gcm_aes128_update(&gcm, size, in), gcm_aes128_digest(&gcm, 16, out))

static struct arcfour_ctx rc4[2];
SET_KEY(rc4_key, arcfour_set_key(&rc4[0], 16, key), rc4[1] = rc4[0])
TRANSFORM(rc4_forward, arcfour_crypt(&rc4[0], size, out, in))
TRANSFORM(rc4_back, arcfour_crypt(&rc4[1], size, out, in))

const struct subject subjects[] = {
    CIPHER(aes128, 16, 16), CIPHER(aes256, 32, 32), {"gcm", 16, 20, 16, gcm_key, gcm_tag, NULL}, CIPHER(rc4, 16, 16),
    {0},
};
