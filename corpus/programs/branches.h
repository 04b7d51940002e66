/* Secret conditions, loops and calls. `secret` points to 16 secret bytes. */
#ifndef BRANCHES_H
#define BRANCHES_H

#include <stdint.h>

int64_t nested_conditions(const uint8_t *secret);
int64_t early_exit(const uint8_t *secret);
int64_t padding_length(const uint8_t *secret);
int64_t modular_power(const uint8_t *secret);
int64_t chosen_callee(const uint8_t *secret);
void insertion_sort(uint8_t *secret);

#endif
