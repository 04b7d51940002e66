#include "../programs/branches.h"
#include "driver.h"
#include <string.h>

#define RETURNING(name) TRANSFORM(run_##name, put_big_endian(out, name(in), 8))
RETURNING(nested_conditions)
RETURNING(early_exit)
RETURNING(padding_length)
RETURNING(modular_power)
RETURNING(chosen_callee)
TRANSFORM(run_insertion_sort, insertion_sort(memcpy(out, in, 16)))

#define SUBJECT(name) {#name, 0, 16, 16, NULL, run_##name, NULL}

const struct subject subjects[] = {
    SUBJECT(nested_conditions), SUBJECT(early_exit),     SUBJECT(padding_length), SUBJECT(modular_power),
    SUBJECT(chosen_callee),     SUBJECT(insertion_sort), {0},
};
