/*
 * The two accesses of the microbenchmark, for elements of 32 and 64 bits: as they are, or with -DPACKED or -DGATHER
 * as in the baseline that the VeCT paper calls Constantine+ (section 5.2). That baseline sweeps the array once for
 * each access, with full masks, and a store loads what it will write back. Arrays are whole aligned lines.
 */
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline, unused))

#if defined PACKED || defined GATHER
#include <immintrin.h>

#define V(operation, bits) _mm512_##operation##_epi##bits
#define EQUAL(bits, a, b) _mm512_cmpeq_epi##bits##_mask(a, b)
#define IOTA_32 _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)
#define IOTA_64 _mm512_setr_epi64(0, 1, 2, 3, 4, 5, 6, 7)
#define LANES(bits) (512 / bits)

#ifdef PACKED
/* A round is one line. */
#define STRIDE(bits) LANES(bits)
#define FIRST(bits) IOTA_##bits
#define CLAMP(bits, next) next
#define READ(bits) V(load, bits)(array + start)
#define WRITE(bits, data) V(store, bits)(array + start, data)
#else
/* A round is one element from each of many lines, at the target's place in its own. Spare lanes repeat the last line. */
#define STRIDE(bits) (LANES(bits) * LANES(bits))
#define PLACE(bits) (index % LANES(bits))
#define FIRST(bits) V(add, bits)(V(slli, bits)(IOTA_##bits, bits == 32 ? 4 : 3), V(set1, bits)(PLACE(bits)))
#define CLAMP(bits, next) V(min, bits)(next, V(set1, bits)(((count - 1) & -LANES(bits)) + PLACE(bits)))
#define READ(bits) _mm512_i##bits##gather_epi##bits(at, array, bits / 8)
#define WRITE(bits, data) _mm512_i##bits##scatter_epi##bits(array, at, data, bits / 8)
#endif

/* Without it the compiler folds the blend into the memory access, whose mask would then be secret. */
INLINE __m512i opaque(__m512i vector)
{
    __asm__("" : "+v"(vector));
    return vector;
}

#define SWEEP(bits, ...)                                                  \
    __m512i target = V(set1, bits)(index), next = FIRST(bits);            \
    for (unsigned start = 0; start < count; start += STRIDE(bits)) {      \
        __m512i at = CLAMP(bits, next), old = opaque(READ(bits));         \
        __VA_ARGS__;                                                      \
        next = V(add, bits)(next, V(set1, bits)(STRIDE(bits)));           \
    }

#define ACCESSES(bits)                                                                                   \
    INLINE uint##bits##_t load_##bits(const uint##bits##_t *array, unsigned count, unsigned index)       \
    {                                                                                                    \
        __m512i found = _mm512_setzero_si512();                                                          \
        SWEEP(bits, found = V(mask_mov, bits)(found, EQUAL(bits, at, target), old))                      \
        return V(reduce_or, bits)(found);                                                                \
    }                                                                                                    \
    INLINE void store_##bits(uint##bits##_t *array, unsigned count, unsigned index, uint##bits##_t value) \
    {                                                                                                    \
        __m512i values = V(set1, bits)(value);                                                           \
        SWEEP(bits, WRITE(bits, opaque(V(mask_mov, bits)(old, EQUAL(bits, at, target), values))))        \
    }
#else
#define ACCESSES(bits)                                                                                   \
    INLINE uint##bits##_t load_##bits(const uint##bits##_t *array, unsigned count, unsigned index)       \
    {                                                                                                    \
        return (void)count, array[index];                                                                \
    }                                                                                                    \
    INLINE void store_##bits(uint##bits##_t *array, unsigned count, unsigned index, uint##bits##_t value) \
    {                                                                                                    \
        (void)count, array[index] = value;                                                               \
    }
#endif

ACCESSES(32)
ACCESSES(64)

/* Makes the compiler finish an index here, in a register ("+r") or on the stack ("+m"), before the first access. */
#define INDEX(name, secret, count, place)        \
    uint64_t name = (secret) * (count##u) >> 16; \
    __asm__ volatile("" : place(name) : : "memory")
