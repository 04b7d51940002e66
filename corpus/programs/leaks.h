/* Leaks other than loads. `secret` points to 16 secret bytes. */
#ifndef LEAKS_H
#define LEAKS_H

#include <stdint.h>

void secret_store(const uint8_t *secret, uint8_t marks[16]);
uint64_t secret_branch(const uint8_t *secret);
uint64_t secret_division(const uint8_t *secret);
uint64_t implicit_flow(const uint8_t *secret);

#endif
