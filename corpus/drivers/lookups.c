#include "../programs/lookups.h"
#include "driver.h"
#include <err.h>
#include <string.h>
#include <sys/mman.h>

enum { PAGE = 4096, SHORT_ENTRIES = 10, KEY_SIZE = 48 };

static struct context context;
static uint32_t round_keys[12];
static const uint32_t *short_entries;

/* Its 8-byte elements start at an odd address, so some straddle cache lines. */
static _Alignas(64) struct {
    uint8_t padding[20];
    struct packed_context context;
} unaligned;

static uint64_t load_64(const uint8_t *bytes)
{
    uint64_t value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

static void expand(void *table, size_t size, const uint8_t *key)
{
    uint64_t state = load_64(key);
    for (size_t i = 0; i < size; i++) {
        state = state * 6364136223846793005 + 1;
        ((uint8_t *)table)[i] = state >> 56;
    }
}

static uint8_t *end_of_mapping(void)
{
    static uint8_t *pages;
    if (!pages) {
        pages = mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (pages == MAP_FAILED || mprotect(pages + PAGE, PAGE, PROT_NONE))
            err(3, "cannot map a guard page");
    }
    return pages + PAGE;
}

static void set_tables(const uint8_t *key)
{
    change_tables(load_64(key));
    memcpy(round_keys, key, sizeof round_keys);
    expand(&context, sizeof context, key);
    context.rounds = 3;
    expand(&unaligned, sizeof unaligned, key);
    uint32_t *entries = (uint32_t *)end_of_mapping() - SHORT_ENTRIES;
    expand(entries, SHORT_ENTRIES * sizeof *entries, key);
    short_entries = entries;
}

static uint64_t for_each(uint64_t (*function)(const uint8_t *, unsigned), const uint8_t *secret, unsigned count)
{
    uint64_t hash = 0;
    for (unsigned public = 0; public < count; public++)
        hash = hash * 31 + function(secret, public);
    return hash;
}

/* X(name, call): the call returns the result. */
#define RETURNING(X)                                                          \
    X(element_1, element_1(in))                                               \
    X(element_2, element_2(in))                                               \
    X(element_4, element_4(in))                                               \
    X(element_8, element_8(in))                                               \
    X(signed_elements, signed_elements(in))                                   \
    X(float_elements, float_elements(in))                                     \
    X(struct_fields, struct_fields(in))                                       \
    X(stride_24, stride_24(in))                                               \
    X(load_and_operate, load_and_operate(in))                                 \
    X(load_and_compare, load_and_compare(in))                                 \
    X(pointer_table, pointer_table(in))                                       \
    X(large_table, large_table(in))                                           \
    X(signed_index, signed_index(in))                                         \
    X(biased_index, biased_index(in))                                         \
    X(bit_fields, bit_fields(load_64(in)))                                    \
    X(bounded_by_contents, bounded_by_contents(in))                           \
    X(bounded_by_remainder, bounded_by_remainder(in))                         \
    X(bounded_earlier, for_each(bounded_earlier, in, 3))                      \
    X(bounded_by_caller, bounded_by_caller(in))                               \
    X(public_row, for_each(public_row, in, 4))                                \
    X(public_switch, for_each(public_switch, in, 8))                          \
    X(in_data, in_data(in))                                                   \
    X(in_bss, in_bss(in))                                                     \
    X(on_stack, on_stack(in, 12345))                                          \
    X(through_got, through_got(in))                                           \
    X(in_context, in_context(in, &context))                                   \
    X(in_packed_context, in_packed_context(in, &unaligned.context))           \
    X(via_static_helper, via_static_helper(in))                               \
    X(via_exported_helper, via_exported_helper(in))                           \
    X(short_table, short_table(in[0] * SHORT_ENTRIES >> 8, short_entries))

#define DEFINE(name, call) TRANSFORM(run_##name, memcpy(out, &(uint64_t){call}, 8))
RETURNING(DEFINE)

TRANSFORM(run_element_16, element_16(in, out))
TRANSFORM(run_rotated_tables, rotated_tables(memcpy(out, in, 16), round_keys))

#define SUBJECT(name, call) {#name, KEY_SIZE, 16, 16, set_tables, run_##name, NULL},

const struct subject subjects[] = {RETURNING(SUBJECT) SUBJECT(element_16, ) SUBJECT(rotated_tables, ){0}};
