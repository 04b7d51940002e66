#include "../programs/stores.h"
#include "driver.h"
#include <string.h>

static uint32_t counts[BINS];
TRANSFORM(run_histogram, histogram(in, memset(counts, 0, sizeof counts)), memcpy(out, counts, sizeof counts))

static const uint16_t sorted[CARDS] = {1000, 2001, 3002,  4003,  5004,  6005,  7006,  8007,
                                       9008, 9909, 11010, 12011, 13012, 14013, 15014, 16015};
static uint16_t deck[CARDS];
TRANSFORM(run_permutation, permutation(in, memcpy(deck, sorted, sizeof deck)), memcpy(out, deck, sizeof deck))

const struct subject subjects[] = {
    {"histogram", 0, 16, sizeof counts, NULL, run_histogram, NULL},
    {"permutation", 0, 16, sizeof deck, NULL, run_permutation, NULL},
    {0},
};
