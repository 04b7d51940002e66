/* SeMPE's microbenchmark (Mondelli, Gazzillo and Solihin), and square-and-multiply.
 *
 * With -DWORKLOAD=NAME -DDEPTH=W, `nested` runs one of W + 1 copies of a workload, chosen by W nested secret
 * conditions. The workloads use the stack where the paper's use the heap or recursion.
 */
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline))
#define LOCAL static __attribute__((noinline))

INLINE uint32_t random_after(uint32_t x) { return x * 1664525 + 1013904223; }

INLINE uint32_t fibonacci(uint32_t seed)
{
    uint32_t a = seed, b = 1;
    for (uint32_t term = 0; term < 200 + (seed & 1); term++) {
        uint32_t sum = a + b;
        a = b, b = sum;
    }
    return a;
}

INLINE uint32_t ones(uint32_t seed)
{
    uint32_t vector[128];
    for (int i = 0; i < 128; i++)
        vector[i] = seed = random_after(seed);
    return vector[seed >> 25];
}

INLINE uint32_t quicksort(uint32_t seed)
{
    uint32_t items[32], pending[32], count = 1;
    for (int i = 0; i < 32; i++)
        items[i] = seed = random_after(seed);
    pending[0] = 31 << 8;
    while (count) {
        uint32_t range = pending[--count & 31], low = range & 31, high = range >> 8 & 31, split = low;
        for (uint32_t i = low; i <= high; i++) {
            uint32_t item = items[i];
            if (item <= items[high])
                items[i] = items[split & 31], items[split++ & 31] = item;
        }
        if (split > low + 2)
            pending[count++ & 31] = low | (split - 2) << 8;
        if (split < high)
            pending[count++ & 31] = split | high << 8;
    }
    return items[7] ^ items[24];
}

/* The first placement whose first queen is in a given column, or to its right. */
INLINE uint32_t queens(uint32_t seed)
{
    uint32_t columns[8] = {seed & 3}, row = 0;
    while (row < 8) {
        uint32_t column = columns[row], other = 0;
        if (column == 8) {
            columns[row] = 0, columns[--row & 7]++;
            continue;
        }
        while (other < row && columns[other] != column && columns[other] + other != column + row &&
               columns[other] - other != column - row)
            other++;
        if (other == row)
            row++;
        else
            columns[row]++;
    }
    return seed + columns[1] * 8 + columns[7];
}

#ifdef WORKLOAD

/* Each path has a function of its own, so that the compiler cannot merge them. */
#define PATH(n) LOCAL uint32_t path##n(uint32_t seed) { return WORKLOAD(seed + 5 * n); }
PATH(0) PATH(1) PATH(2) PATH(3) PATH(4) PATH(5) PATH(6) PATH(7) PATH(8) PATH(9) PATH(10)
#define LEVEL(n) if (n < DEPTH && secret >> n & 1) result = path##n(seed); else

uint32_t nested(uint32_t secret, uint32_t seed)
{
    uint32_t result;
    LEVEL(0) LEVEL(1) LEVEL(2) LEVEL(3) LEVEL(4) LEVEL(5) LEVEL(6) LEVEL(7) LEVEL(8) LEVEL(9)
    result = path10(seed);
    return result + seed;
}

#else

LOCAL uint32_t multiply(uint32_t a, uint32_t b, uint32_t modulus) { return (uint64_t)a * b % modulus; }

uint32_t square_and_multiply(uint32_t secret, uint32_t modulus)
{
    uint32_t result = 1;
    for (int bit = 31; bit >= 0; bit--) {
        result = multiply(result, result, modulus);
        if (secret >> bit & 1)
            result = multiply(result, 7, modulus);
    }
    return result;
}

uint32_t always_multiply(uint32_t secret, uint32_t modulus)
{
    uint32_t result = 1;
    for (int bit = 31; bit >= 0; bit--) {
        result = multiply(result, result, modulus);
        result ^= (result ^ multiply(result, 7, modulus)) & -(secret >> bit & 1);
    }
    return result;
}

#endif
