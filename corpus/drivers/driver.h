/* A driver defines `subjects`; main.c gives it a command line. */
#ifndef DRIVER_H
#define DRIVER_H

#include <stddef.h>
#include <stdint.h>

enum { MAX_BYTES = 128 };

/* Reads `size` bytes of `in` and writes the subject's `output_size` bytes of `out`. Must not leak by itself. */
typedef void transform(uint8_t *out, const uint8_t *in, size_t size);

/* The key and the input are both secret. Sizes are at most MAX_BYTES. */
struct subject {
    const char *name;
    size_t key_size, input_size, output_size;
    void (*set_key)(const uint8_t *key); /* may be NULL */
    transform *run;
    transform *undo; /* the inverse of `run`; may be NULL */
};

/* Ends with an entry that has no name. */
extern const struct subject subjects[];

/* Defines a `transform` whose body is one expression over `out`, `in` and `size`. */
#define TRANSFORM(name, ...)                                       \
    static void name(uint8_t *out, const uint8_t *in, size_t size) \
    {                                                              \
        (void)out, (void)in, (void)size;                           \
        __VA_ARGS__;                                               \
    }

/* Defines a `set_key` whose body is one expression over `key`. */
#define SET_KEY(name, ...)               \
    static void name(const uint8_t *key) \
    {                                    \
        __VA_ARGS__;                     \
    }

/* The entry for NAME_key, NAME_forward and NAME_back. */
#define CIPHER(name, key_size, block_size) \
    {#name, key_size, block_size, block_size, name##_key, name##_forward, name##_back}

static inline void put_big_endian(uint8_t *out, uint64_t value, size_t size)
{
    while (size--) {
        out[size] = (uint8_t)value;
        value >>= 8;
    }
}

#endif
