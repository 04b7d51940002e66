/* Calls functions whose fifth argument says whether they store. Prints what each does to memory. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

typedef void subject(uint64_t secret, char *object, uint64_t value, long unused, int64_t real);
extern subject *const subjects[];

enum { PAGE = 4096, BYTES = 2000 };

int main(void) {
    char *area = (char *)mmap(NULL, 3 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + PAGE, before[PAGE];
    subject *const *volatile list = subjects;
    mprotect(area, PAGE, PROT_READ | PROT_WRITE);
    for (unsigned n = 0; n < PAGE; n++) area[n] = 37 * n + (n >> 8);
    for (; *list; list++) {
        uint64_t wild = 1, hash = 0;
        memcpy(before, area, PAGE);
        for (int run = 0; run < 16; run++) {
            wild = wild * 6364136223846793005u + 1442695040888963407u;
            (*list)(wild >> 4 * run, run % 2 ? area : area + PAGE - BYTES, wild, 0, 0);
        }
        const char *decoys = memcmp(before, area, PAGE) ? "changed" : "kept";
        memcpy(area, before, PAGE);
        for (int run = 0; run < 16; run++) (*list)(31 * run, area + PAGE - BYTES, wild * run, 0, 1);
        for (unsigned n = 0; n < PAGE; n++) hash = hash * 31 + area[n];
        printf("%s %lx\n", decoys, hash);
    }
    return 0;
}
