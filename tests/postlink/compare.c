/* Runs one function of two libraries on the same inputs, and prints where their outputs first differ.
 * Usage: compare ORIGINAL HARDENED FUNCTION. The function takes the input and the output, 64-byte aligned. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum { INPUT = 4096, OUTPUT = 32768, ROUNDS = 1500 };
typedef void function(const uint8_t *input, uint8_t *output);

static uint8_t input[INPUT] __attribute__((aligned(64))), outputs[2][OUTPUT] __attribute__((aligned(64)));

static uint64_t next(void) {
    static uint64_t state = 88172645463325252u;
    state ^= state << 13, state ^= state >> 7, state ^= state << 17;
    return state;
}

/* Lanes of one size, most of them trivial or at an edge. */
static void fill(int size) {
    for (int at = 0; at < INPUT; at += size) {
        uint64_t top = (uint64_t)1 << (8 * size - 1);
        uint64_t choices[] = {0, 1, 2, -1, -2, top, top - 1, next(), next(), next()};
        memcpy(input + at, &choices[next() % 10], size);
    }
}

int main(int argc, char **argv) {
    function *run[2];
    for (int i = 0; i < 2; i++) {
        void *library = argc == 4 ? dlopen(argv[1 + i], RTLD_NOW) : NULL;
        if (!library || !(run[i] = (function *)dlsym(library, argv[3])))
            return 2;
    }
    for (int round = 0; round < ROUNDS; round++) {
        fill(1 << round % 4);
        for (int i = 0; i < 2; i++) {
            memset(outputs[i], round % 3 - 1, OUTPUT);
            run[i](input, outputs[i]);
        }
        if (memcmp(outputs[0], outputs[1], OUTPUT)) {
            int at = 0;
            while (outputs[0][at] == outputs[1][at])
                at++;
            printf("%d\n", at);
            return 0;
        }
    }
    puts("same");
    return 0;
}
