/* Runs the microbenchmark's functions. points.h, which is generated, has a POINT(name, bytes) for each. */
#include "driver.h"
#include <string.h>

enum { STEPS = 16, MAX_ACCESSES = 16, MARGIN = 128, MAX_ARRAY = 1 << 20 };

typedef uint64_t function(void *array, const uint16_t *secrets, uint64_t steps);

static _Alignas(4096) uint8_t memory[4096 + MAX_ARRAY + MARGIN];
static uint8_t *const array = memory + 4096;
static uint16_t secrets[STEPS * MAX_ACCESSES];

static uint64_t next(uint64_t *state)
{
    return (*state = *state * 6364136223846793005 + 1442695040888963407) >> 32;
}

/* An odd key gives only a few indices, both ends among them, so that accesses collide. */
static void prepare(uint8_t key, size_t bytes)
{
    static const uint16_t few[] = {0, 7, 0x8000, 0xffff};
    uint64_t state = key;
    for (size_t i = 0; i < STEPS * MAX_ACCESSES; i++)
        secrets[i] = key & 1 ? few[next(&state) >> 30] : next(&state) >> 16;
    for (uint8_t *byte = array - MARGIN; byte < array + bytes + MARGIN; byte++)
        *byte = next(&state) >> 24;
}

/* Hashes each result, the array, and the bytes on both sides. Single steps come first, as later ones hide their stores. */
static void check(function *call, size_t bytes, uint8_t *out)
{
    uint64_t hash = 0, word;
    for (unsigned step = 0; step <= STEPS; step++) {
        hash += step < STEPS ? call(array, secrets + step * MAX_ACCESSES, 1) : call(array, secrets, STEPS);
        for (uint8_t *at = array - MARGIN; at + sizeof word <= array + bytes + MARGIN; at += sizeof word) {
            memcpy(&word, at, sizeof word);
            hash = (hash ^ hash >> 32 ^ word) * 0x100000001b3;
        }
    }
    memcpy(out, &hash, sizeof hash);
}

#define POINT(name, bytes)                                    \
    function name;                                            \
    _Static_assert(bytes <= MAX_ARRAY, "the array must fit"); \
    SET_KEY(name##_key, prepare(key[0], bytes))               \
    TRANSFORM(name##_run, name(array, secrets, STEPS))        \
    TRANSFORM(name##_check, check(name, bytes, out))
#include "points.h"
#undef POINT

#define POINT(name, bytes) \
    {#name, 1, 0, 0, name##_key, name##_run, NULL}, {#name "_check", 1, 0, 8, name##_key, name##_check, NULL},
const struct subject subjects[] = {
#include "points.h"
    {0}};
