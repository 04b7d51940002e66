/* client CIPHER CALLS BYTES REKEYS: prints a byte of the ciphertext, and to standard error the CPU seconds of the calls. */
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

int main(int count, char **words) {
    static unsigned char key[64] = "a key that is only for the benchmark", iv[16], text[1 << 15];
    EVP_CIPHER *cipher = count == 5 ? EVP_CIPHER_fetch(NULL, words[1], NULL) : NULL;
    EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
    if (!cipher || !context)
        return 2;
    int calls = atoi(words[2]), bytes = atoi(words[3]), rekeys = atoi(words[4]), written;
    clock_t start = clock();
    for (int i = 0; i < calls; i++) {
        if ((rekeys || !i) && !EVP_EncryptInit_ex2(context, i ? NULL : cipher, key, iv, NULL))
            return 1;
        if (!EVP_EncryptUpdate(context, text, &written, text, bytes))
            return 1;
    }
    printf("%02x\n", text[0]);
    fprintf(stderr, "%f\n", (double)(clock() - start) / CLOCKS_PER_SEC);
    return 0;
}
