#include "../programs/leaks.h"
#include "driver.h"
#include <string.h>

TRANSFORM(run_secret_store, secret_store(in, memset(out, 0, 16)))
TRANSFORM(run_secret_branch, put_big_endian(out, secret_branch(in), 8))
TRANSFORM(run_secret_division, put_big_endian(out, secret_division(in), 8))
TRANSFORM(run_implicit_flow, put_big_endian(out, implicit_flow(in), 8))

#define SUBJECT(name) {#name, 0, 16, 16, NULL, run_##name, NULL}

const struct subject subjects[] = {
    SUBJECT(secret_store), SUBJECT(secret_branch), SUBJECT(secret_division), SUBJECT(implicit_flow), {0},
};
