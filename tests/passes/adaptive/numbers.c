/* Numbers whose lengths follow their values, as most libraries have them. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define APART __attribute__((noinline))
enum { LIMBS = 12 };
typedef struct { int used; uint64_t *limb; } number;
typedef unsigned __int128 wide;

static APART void clamp(number *a) {
    while (a->used && !a->limb[a->used - 1]) a->used--;
}

APART int compare(const number *a, const number *b) {
    if (a->used != b->used) return a->used < b->used ? -1 : 1;
    for (int i = a->used; i--;)
        if (a->limb[i] != b->limb[i]) return a->limb[i] < b->limb[i] ? -1 : 1;
    return 0;
}

static APART void subtract(number *a, const number *b) {
    uint64_t borrow = 0;
    for (int i = 0; i < a->used; i++) {
        wide difference = (wide)a->limb[i] - (i < b->used ? b->limb[i] : 0) - borrow;
        a->limb[i] = difference, borrow = difference >> 64 & 1;
    }
    clamp(a);
}

static APART void add(number *a, const number *b) {
    if (a->used < b->used) memset(a->limb + a->used, 0, 8 * (b->used - a->used)), a->used = b->used;
    wide sum = 0;
    for (int i = 0; i < a->used; i++) {
        sum += (wide)a->limb[i] + (i < b->used ? b->limb[i] : 0);
        a->limb[i] = sum, sum >>= 64;
    }
    if (sum) a->limb[a->used++] = sum;
}

static APART void add_reduced(number *a, const number *b, const number *modulus) {
    add(a, b);
    if (compare(a, modulus) >= 0) subtract(a, modulus);
}

/* result = factor * a mod modulus, for an a below the modulus. The result may be a, and needs the modulus's limbs. */
int multiply(const uint8_t *factor, const number *a, const number *modulus, number *result) {
    uint64_t limbs[LIMBS];
    number sum = {0, limbs}, power = {a->used, malloc(8 * (modulus->used + 1))};
    if (!power.limb) return -1;
    memcpy(power.limb, a->limb, 8 * a->used);
    for (unsigned bits = *factor; bits; bits >>= 1) {
        if (bits & 1) add_reduced(&sum, &power, modulus);
        add_reduced(&power, &power, modulus);
    }
    free(power.limb);
    result->used = sum.used;
    memset(result->limb, 0, 8 * modulus->used); /* the first store to a page of the caller's shows */
    memcpy(result->limb, limbs, 8 * sum.used);
    return 0;
}
