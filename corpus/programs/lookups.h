/*
 * Secret-indexed loads of every kind, and no other leak. `secret` points to 16 secret bytes. Each
 * index is in range for every secret, unless its function says otherwise.
 */
#ifndef LOOKUPS_H
#define LOOKUPS_H

#include <stdint.h>

struct context {
    uint32_t rounds;
    uint32_t box[256];
    uint32_t whitening;
};

struct __attribute__((packed)) packed_context {
    uint8_t tag;
    uint64_t box[64];
    uint16_t whitening;
};

/* elements.c */
uint64_t element_1(const uint8_t *secret);
uint64_t element_2(const uint8_t *secret);
uint64_t element_4(const uint8_t *secret);
uint64_t element_8(const uint8_t *secret);
void element_16(const uint8_t *secret, uint8_t out[16]);
uint64_t signed_elements(const uint8_t *secret);
uint64_t float_elements(const uint8_t *secret);
uint64_t struct_fields(const uint8_t *secret);
uint64_t stride_24(const uint8_t *secret);
uint64_t load_and_operate(const uint8_t *secret);
uint64_t load_and_compare(const uint8_t *secret);
uint64_t pointer_table(const uint8_t *secret);
uint64_t large_table(const uint8_t *secret);

/* indices.c */
uint64_t signed_index(const uint8_t *secret);
uint64_t biased_index(const uint8_t *secret);
uint64_t bit_fields(uint64_t secret);
uint64_t bounded_by_contents(const uint8_t *secret);
uint64_t bounded_by_remainder(const uint8_t *secret);
uint64_t bounded_earlier(const uint8_t *secret, unsigned rounds);
uint64_t bounded_by_caller(const uint8_t *secret);
uint64_t public_row(const uint8_t *secret, unsigned row);
uint64_t public_switch(const uint8_t *secret, unsigned mode);

/* places.c */
void change_tables(uint32_t seed);
uint64_t in_data(const uint8_t *secret);
uint64_t in_bss(const uint8_t *secret);
uint64_t on_stack(const uint8_t *secret, uint32_t seed);
uint64_t through_got(const uint8_t *secret);
void set_rounds(struct context *context, uint32_t rounds);
uint64_t in_context(const uint8_t *secret, const struct context *context);
uint64_t in_packed_context(const uint8_t *secret, const struct packed_context *context);
uint64_t via_static_helper(const uint8_t *secret);
uint64_t exported_helper(const uint32_t table[256], uint8_t index);
uint64_t via_exported_helper(const uint8_t *secret);
/* The caller keeps `index` inside `table`, which may have fewer than 256 entries. */
uint64_t short_table(unsigned index, const uint32_t *table);

/* rounds.c */
void rotated_tables(uint32_t state[4], const uint32_t round_keys[12]);

#endif
