#include "stores.h"

/* Counts on the frame, which needs no declaration. */
void histogram(const uint8_t *secret, uint32_t counts[BINS])
{
    uint32_t bins[BINS] = {0};
    for (int i = 0; i < 16; i++)
        bins[secret[i] & (BINS - 1)]++;
    for (int i = 0; i < BINS; i++)
        counts[i] += bins[i];
}

/* Shuffles the caller's memory. A card is sometimes swapped with itself, so the two stores collide. */
void permutation(const uint8_t *secret, uint16_t deck[CARDS])
{
    for (int i = 0; i < CARDS; i++) {
        unsigned other = secret[i] & (CARDS - 1);
        uint16_t card = deck[i];
        deck[i] = deck[other];
        deck[other] = card;
    }
}
