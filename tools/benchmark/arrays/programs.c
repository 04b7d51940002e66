/* The six array programs of VeCT's Table 1, from their textbook definitions.
 *
 * NAME_given works on its caller's arrays, of a length that it is told. NAME_SIZE has the length compiled in, and works
 * on static arrays of its own, which it returns.
 */
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))

INLINE void histogram(const uint32_t *values, uint32_t *bins, int n)
{
    for (int i = 0; i < n; i++)
        bins[i] = 0;
    for (int i = 0; i < n; i++)
        bins[values[i] % n]++;
}

INLINE void permutation(const uint32_t *order, uint32_t *inverse, int n)
{
    for (int i = 0; i < n; i++)
        inverse[order[i]] = i;
}

INLINE int binsearch(const uint32_t *sorted, uint32_t wanted, int n)
{
    int low = 0, high = n - 1;
    while (low <= high) {
        int middle = low + (high - low) / 2;
        if (sorted[middle] == wanted)
            return middle;
        if (sorted[middle] < wanted)
            low = middle + 1;
        else
            high = middle - 1;
    }
    return -1;
}

INLINE void rsort(const uint32_t *values, uint32_t *sorted, uint32_t *spare, int n)
{
    memcpy(sorted, values, n * sizeof *sorted);
    for (int shift = 0; shift < 32; shift += 8) {
        uint32_t ends[256] = {0};
        memcpy(spare, sorted, n * sizeof *sorted);
        for (int i = 0; i < n; i++)
            ends[spare[i] >> shift & 255]++;
        for (int digit = 1; digit < 256; digit++)
            ends[digit] += ends[digit - 1];
        for (int i = n - 1; i >= 0; i--)
            sorted[--ends[spare[i] >> shift & 255]] = spare[i];
    }
}

INLINE uint32_t heappop(uint32_t *heap, int n)
{
    uint32_t least = heap[0], moved = heap[--n];
    int at = 0;
    for (int child = 1; child < n; at = child, child = 2 * child + 1) {
        if (child + 1 < n && heap[child + 1] < heap[child])
            child++;
        if (moved <= heap[child])
            break;
        heap[at] = heap[child];
    }
    heap[at] = moved;
    return least;
}

/* The elements are the weights of a complete graph. */
INLINE void dijkstra(const uint32_t *weights, uint32_t *distance, uint8_t *settled, int nodes)
{
    for (int i = 0; i < nodes; i++)
        settled[i] = 0, distance[i] = i ? INT32_MAX : 0;
    for (int round = 0; round < nodes; round++) {
        uint32_t least = UINT32_MAX;
        int nearest = 0;
        for (int i = 0; i < nodes; i++)
            if (!settled[i] && distance[i] < least)
                nearest = i, least = distance[i];
        settled[nearest] = 1;
        for (int i = 0; i < nodes; i++)
            if (least + weights[nearest * nodes + i] < distance[i])
                distance[i] = least + weights[nearest * nodes + i];
    }
}

void histogram_given(const uint32_t *values, uint32_t *bins, int n) { histogram(values, bins, n); }
void permutation_given(const uint32_t *order, uint32_t *inverse, int n) { permutation(order, inverse, n); }
int binsearch_given(uint32_t wanted, const uint32_t *sorted, int n) { return binsearch(sorted, wanted, n); }
void rsort_given(const uint32_t *values, uint32_t *sorted, uint32_t *spare, int n) { rsort(values, sorted, spare, n); }
uint32_t heappop_given(uint32_t *heap, int n) { return heappop(heap, n); }

void dijkstra_given(const uint32_t *weights, uint32_t *distance, uint8_t *settled, int nodes)
{
    dijkstra(weights, distance, settled, nodes);
}

#define FIXED(N, NODES)                                                                                         \
    static uint32_t bins_##N[N], inverse_##N[N], table_##N[N], sorted_##N[N], spare_##N[N], heap_##N[N];        \
    static uint32_t distance_##N[NODES];                                                                        \
    static uint8_t settled_##N[NODES];                                                                          \
    uint32_t *table_of_##N(void) { return table_##N; }                                                          \
    uint32_t *fill_heap_##N(const uint32_t *in) { return memcpy(heap_##N, in, sizeof heap_##N); }               \
    uint32_t *histogram_##N(const uint32_t *in) { return histogram(in, bins_##N, N), bins_##N; }                \
    uint32_t *permutation_##N(const uint32_t *in) { return permutation(in, inverse_##N, N), inverse_##N; }      \
    int binsearch_##N(uint32_t wanted) { return binsearch(table_##N, wanted, N); }                              \
    uint32_t *rsort_##N(const uint32_t *in) { return rsort(in, sorted_##N, spare_##N, N), sorted_##N; }         \
    uint32_t heappop_##N(void) { return heappop(heap_##N, N); }                                                 \
    uint32_t *dijkstra_##N(const uint32_t *in) { return dijkstra(in, distance_##N, settled_##N, NODES), distance_##N; }

FIXED(1000, 32)
FIXED(10000, 100)
