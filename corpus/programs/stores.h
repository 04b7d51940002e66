/* Stores at secret addresses. `secret` points to 16 secret bytes. */
#ifndef STORES_H
#define STORES_H

#include <stdint.h>

enum { BINS = 32, CARDS = 16 };

void histogram(const uint8_t *secret, uint32_t counts[BINS]);
void permutation(const uint8_t *secret, uint16_t deck[CARDS]);

#endif
