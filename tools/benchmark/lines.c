/* The cost of loading one cached line, from which a load limit's time follows. */
#include "driver.h"

static _Alignas(64) uint8_t lines[256][64];

#define SWEEP(name, move, bytes)                                                                                 \
    TRANSFORM(name, __asm__ volatile(".set at, 0; .rept 256 * 64 / " #bytes "; " move "; .set at, at + " #bytes \
                                     "; .endr"                                                                   \
                                     :                                                                           \
                                     : "r"(lines), "m"(lines)                                                    \
                                     : "xmm0"))

SET_KEY(fill, for (int i = 0; i < 256; i++) lines[i][0] = key[0])
SWEEP(avx512, "vmovdqa64 at(%0), %%zmm16", 64)
SWEEP(avx2, "vmovdqa at(%0), %%ymm0", 32)

const struct subject subjects[] = {
    {"lines_avx512", 1, 1, 1, fill, avx512, NULL},
    {"lines_avx2", 1, 1, 1, fill, avx2, NULL},
    {0},
};
