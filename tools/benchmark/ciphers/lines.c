/* The cost of loading one cached line, from which a load limit's time follows. */
#include "driver.h"

static _Alignas(64) uint8_t lines[256][64];

SET_KEY(fill, for (int i = 0; i < 256; i++) lines[i][0] = key[0])
TRANSFORM(sweep, __asm__ volatile(".set at, 0; .rept 256; vmovdqa64 at(%0), %%zmm16; .set at, at + 64; .endr"
                                  :
                                  : "r"(lines), "m"(lines)))

const struct subject subjects[] = {{"lines_256", 1, 1, 1, fill, sweep, NULL}, {0}};
