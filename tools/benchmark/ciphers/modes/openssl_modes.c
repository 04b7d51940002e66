/* OpenSSL through EVP. The legacy provider calls the ciphers in libcrypto, but has its own copy of DES for CBC. */
#include "modes.h"
#include <openssl/evp.h>
#include <openssl/provider.h>
#include <stdlib.h>

enum { ECB, ECB_BACK, CBC, CBC_BACK, CTR, CONTEXTS };
static EVP_CIPHER_CTX *contexts[CONTEXTS];

static void expand(const char *ecb, const char *cbc, const char *ctr)
{
    if (contexts[ECB]) {
        EVP_CipherInit_ex(contexts[ECB], NULL, NULL, secret, NULL, 1);
        return;
    }
    const char *names[CONTEXTS] = {ecb, ecb, cbc, cbc, ctr};
    if (!OSSL_PROVIDER_load(NULL, "default") || !OSSL_PROVIDER_load(NULL, "legacy"))
        abort();
    for (int n = 0; n < CONTEXTS && names[n]; n++)
        if (!(contexts[n] = EVP_CIPHER_CTX_new()) ||
            !EVP_CipherInit(contexts[n], EVP_get_cipherbyname(names[n]), secret, iv, n % 2 == 0) ||
            !EVP_CIPHER_CTX_set_padding(contexts[n], 0))
            abort();
}

static void update(int context, int size)
{
    int written;
    if (!EVP_CipherUpdate(contexts[context], result, &written, message, size) || written != size)
        abort();
}

#define EVP(name, text, ctr)                     \
    USE(name##_encrypt, update(ECB, SHORT))      \
    USE(name##_decrypt, update(ECB_BACK, SHORT)) \
    USE(name##_ecb, update(ECB, LONG))           \
    USE(name##_cbc, update(CBC, LONG))           \
    USE(name##_cbcdec, update(CBC_BACK, LONG))   \
    KEYS(name, expand(text "-ecb", text "-cbc", ctr))

EVP(blowfish, "bf", NULL)
EVP(camellia, "camellia-128", "camellia-128-ctr")
USE(camellia_ctr, update(CTR, LONG))
EVP(cast, "cast5", NULL)
EVP(des, "des", NULL)
EVP(seed, "seed", NULL)

#define ONLY_ECB(cipher) ENTRY(cipher, key), ENTRY(cipher, encrypt), ENTRY(cipher, decrypt), ENTRY(cipher, ecb)
#define NO_CTR(cipher) CHAINED(cipher), ENTRY(cipher, ecb)
const struct subject subjects[] = {NO_CTR(blowfish), ALL(camellia), NO_CTR(cast), ONLY_ECB(des), NO_CTR(seed), {0}};
