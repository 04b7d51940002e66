/* A subject for each path of `nested`. The secret's lowest set bit chooses it. */
#include "driver.h"

uint32_t nested(uint32_t secret, uint32_t seed);

#define LEVELS(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10)
#define PATH(n) TRANSFORM(path_##n, put_big_endian(out, nested(1 << n, 4294967291u), 4))
#define SUBJECT(n) {"path_" #n, 0, 0, 4, NULL, path_##n, NULL},

LEVELS(PATH)
const struct subject subjects[] = {LEVELS(SUBJECT){0}};
