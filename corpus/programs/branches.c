#include "branches.h"

#define LOCAL static __attribute__((noinline))

/* An arm that holds this cannot be turned into a conditional move. */
#define KEEP_BRANCH() __asm__ volatile("")

LOCAL uint32_t stir(uint32_t x) { return (x ^ x >> 7) * 0x2545f491; }
LOCAL uint32_t fold(uint32_t x) { return (x >> 4) + (x & 15); }
LOCAL uint32_t times(uint32_t a, uint32_t b) { return a * b % 65521; }

int64_t nested_conditions(const uint8_t *secret)
{
    uint32_t value = secret[3];
    if (secret[0] & 1 && (secret[1] > 99 || secret[2] & 4)) {
        value = stir(value);
        if (value & 8)
            return -1;
    } else if (secret[1] & 2) {
        value = fold(value);
    }
    return value;
}

/* Compares the two halves. */
int64_t early_exit(const uint8_t *secret)
{
    for (int n = 0; n < 8; n++) {
        int difference = secret[n] - secret[8 + n];
        if (difference)
            return difference;
    }
    return 0;
}

/* Here padding is a count, and before it that many bytes less one with the top bit set. */
int64_t padding_length(const uint8_t *secret)
{
    int count = secret[15] & 15;
    if (count == 0 || count > 12)
        return -1;
    for (int n = 1; n < count; n++)
        if (secret[15 - n] < 128)
            return -2;
    return count;
}

int64_t modular_power(const uint8_t *secret)
{
    uint32_t exponent = secret[0] | secret[1] << 8, result = 1;
    for (int bit = 15; bit >= 0; bit--) {
        result = times(result, result);
        if (exponent >> bit & 1)
            result = times(result, 17);
    }
    return result;
}

int64_t chosen_callee(const uint8_t *secret)
{
    uint32_t (*volatile callee)(uint32_t) = stir;
    if (secret[0] & 1) {
        KEEP_BRANCH();
        callee = fold;
    }
    return callee(secret[1]);
}

/* Of the first six bytes. */
void insertion_sort(uint8_t *secret)
{
    for (int next = 1; next < 6; next++)
        for (int at = next; at > 0 && secret[at - 1] > secret[at]; at--) {
            uint8_t moved = secret[at];
            secret[at] = secret[at - 1];
            secret[at - 1] = moved;
        }
}
