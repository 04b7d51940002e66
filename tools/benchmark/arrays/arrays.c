/* Subjects PROGRAM_FORM_SIZE for programs.c. The key seeds the data. An empty input gives a hash of the whole result. */
#include <string.h>

#include "driver.h"

enum { MOST = 10000 };

void histogram_given(const uint32_t *, uint32_t *, int), permutation_given(const uint32_t *, uint32_t *, int);
void rsort_given(const uint32_t *, uint32_t *, uint32_t *, int);
void dijkstra_given(const uint32_t *, uint32_t *, uint8_t *, int);
int binsearch_given(uint32_t, const uint32_t *, int);
uint32_t heappop_given(uint32_t *, int);

static uint32_t values[MOST], order[MOST], weights[MOST], rising[MOST], work[MOST], spare[MOST], state;
static uint8_t settled[MOST];

static uint32_t next(void) { return state ^= state << 13, state ^= state >> 17, state ^= state << 5; }

static void prepare(const uint8_t *key, int n, uint32_t *table)
{
    state = 0x9e3779b9 * (key[0] + 1);
    for (int i = 0; i < n; i++) {
        int other = next() % (i + 1);
        order[i] = order[other], order[other] = i;
        values[i] = next();
        work[i] = table[i] = rising[i] = (i ? rising[i - 1] : 0) + next() % 4;
    }
    for (int i = 0; i < MOST; i++)
        weights[i] = next() % 1000;
}

static void report(uint8_t *out, size_t size, const uint32_t *result, int n)
{
    uint64_t hash = 0;
    for (int i = 0; i < (size ? 1 : n); i++)
        hash = (hash ^ hash >> 32 ^ result[i]) * 0x100000001b3;
    memcpy(out, &hash, sizeof hash);
}

/* Each takes the next of many inputs, so that no branch is predicted. A hash takes in a hundred calls. */
#define SEARCH(call, n)                             \
    for (int i = 0; i < (size ? 1 : 100); i++)      \
        spare[i] = call(next() % (rising[n - 1] + 2)); \
    report(out, size, spare, 100)
#define POP(call, heap, n)                                                   \
    for (int i = 0; i < (size ? 1 : 100); i++)                               \
        call, heap[n - 1] = heap[(n - 2) / 2] + next() % 256;                \
    report(out, size, heap, n)

#define SIZE(N, NODES)                                                                                             \
    uint32_t *table_of_##N(void), *fill_heap_##N(const uint32_t *), heappop_##N(void);                               \
    uint32_t *histogram_##N(const uint32_t *), *permutation_##N(const uint32_t *);                                 \
    uint32_t *rsort_##N(const uint32_t *), *dijkstra_##N(const uint32_t *);                                        \
    int binsearch_##N(uint32_t);                                                                                   \
    static uint32_t *heap_##N;                                                                                     \
    static int search_##N(uint32_t wanted) { return binsearch_given(wanted, rising, N); }                          \
    SET_KEY(given_##N, prepare(key, N, spare))                                                                     \
    SET_KEY(fixed_##N, prepare(key, N, table_of_##N()), heap_##N = fill_heap_##N(work))                             \
    TRANSFORM(histogram_given_##N, histogram_given(values, work, N), report(out, size, work, N))                   \
    TRANSFORM(permutation_given_##N, permutation_given(order, work, N), report(out, size, work, N))                \
    TRANSFORM(binsearch_given_##N, SEARCH(search_##N, N))                                                          \
    TRANSFORM(rsort_given_##N, rsort_given(values, work, spare, N), report(out, size, work, N))                    \
    TRANSFORM(heappop_given_##N, POP(heappop_given(work, N), work, N))                                             \
    TRANSFORM(dijkstra_given_##N, dijkstra_given(weights, work, settled, NODES), report(out, size, work, NODES))   \
    TRANSFORM(histogram_fixed_##N, report(out, size, histogram_##N(values), N))                                    \
    TRANSFORM(permutation_fixed_##N, report(out, size, permutation_##N(order), N))                                 \
    TRANSFORM(binsearch_fixed_##N, SEARCH(binsearch_##N, N))                                                       \
    TRANSFORM(rsort_fixed_##N, report(out, size, rsort_##N(values), N))                                            \
    TRANSFORM(heappop_fixed_##N, POP(heappop_##N(), heap_##N, N))                                                  \
    TRANSFORM(dijkstra_fixed_##N, report(out, size, dijkstra_##N(weights), NODES))

SIZE(1000, 32)
SIZE(10000, 100)

#define ONE(program, form, N) {#program "_" #form "_" #N, 1, 8, 8, form##_##N, program##_##form##_##N, NULL}
#define ALL(program) ONE(program, given, 1000), ONE(program, fixed, 1000), ONE(program, given, 10000), ONE(program, fixed, 10000)

const struct subject subjects[] = {
    ALL(histogram), ALL(permutation), ALL(binsearch), ALL(rsort), ALL(heappop), ALL(dijkstra), {0},
};
