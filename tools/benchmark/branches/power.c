/* A subject for each way to raise to a power, with an exponent of no, some and all bits set. */
#include "driver.h"

uint32_t always_multiply(uint32_t secret, uint32_t modulus), square_and_multiply(uint32_t secret, uint32_t modulus);

#define EXPONENTS(X, function) X(function, 0, 0) X(function, 1, 0x9e3779b9) X(function, 2, 0xffffffff)
#define CALLS(X) EXPONENTS(X, always_multiply) EXPONENTS(X, square_and_multiply)
#define CALL(function, n, exponent) TRANSFORM(function##_##n, put_big_endian(out, function(exponent, 4294967291u), 4))
#define SUBJECT(function, n, exponent) {#function "_" #n, 0, 0, 4, NULL, function##_##n, NULL},

CALLS(CALL)
const struct subject subjects[] = {CALLS(SUBJECT){0}};
