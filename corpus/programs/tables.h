/* Fills tables at compile time: FILL_256(F) is F(0x00), F(0x01), ... F(0xff). */
#ifndef TABLES_H
#define TABLES_H

#include <stdint.h>

#define DIGITS_1(F, p)                                                                       \
    F(p##0), F(p##1), F(p##2), F(p##3), F(p##4), F(p##5), F(p##6), F(p##7), F(p##8), F(p##9), \
        F(p##a), F(p##b), F(p##c), F(p##d), F(p##e), F(p##f)
#define DIGITS_2(F, p)                                                                                      \
    DIGITS_1(F, p##0), DIGITS_1(F, p##1), DIGITS_1(F, p##2), DIGITS_1(F, p##3), DIGITS_1(F, p##4),          \
        DIGITS_1(F, p##5), DIGITS_1(F, p##6), DIGITS_1(F, p##7), DIGITS_1(F, p##8), DIGITS_1(F, p##9),      \
        DIGITS_1(F, p##a), DIGITS_1(F, p##b), DIGITS_1(F, p##c), DIGITS_1(F, p##d), DIGITS_1(F, p##e),      \
        DIGITS_1(F, p##f)
#define DIGITS_3(F, p)                                                                                      \
    DIGITS_2(F, p##0), DIGITS_2(F, p##1), DIGITS_2(F, p##2), DIGITS_2(F, p##3), DIGITS_2(F, p##4),          \
        DIGITS_2(F, p##5), DIGITS_2(F, p##6), DIGITS_2(F, p##7), DIGITS_2(F, p##8), DIGITS_2(F, p##9),      \
        DIGITS_2(F, p##a), DIGITS_2(F, p##b), DIGITS_2(F, p##c), DIGITS_2(F, p##d), DIGITS_2(F, p##e),      \
        DIGITS_2(F, p##f)

#define FILL_16(F) DIGITS_1(F, 0x)
#define FILL_256(F) DIGITS_2(F, 0x)
#define FILL_8192(F) DIGITS_3(F, 0x0), DIGITS_3(F, 0x1)

/* Entries without a pattern, so that a wrong index or a wrong lane changes the result. */
#define NOISE_64(i) (((i) + 1) * 0x9e3779b97f4a7c15ull * (2 * (i) + 0x632be59bd9b4e019ull))
#define NOISE_32(i) ((uint32_t)(NOISE_64(i) >> 32))
#define NOISE_16(i) ((uint16_t)(NOISE_64(i) >> 48))
#define NOISE_8(i) ((uint8_t)(NOISE_64(i) >> 56))

#define NOINLINE __attribute__((noinline))

#endif
