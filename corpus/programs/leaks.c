#include "leaks.h"
#include "tables.h"

/* An arm that holds this cannot be turned into a conditional move. */
#define KEEP_BRANCH() __asm__ volatile("nop")

void secret_store(const uint8_t *secret, uint8_t marks[16])
{
    marks[secret[0] & 15] = 1;
}

/* An atomic instruction cannot run as a decoy, so this branch remains. */
uint64_t secret_branch(const uint8_t *secret)
{
    static volatile unsigned taken;
    uint64_t value = secret[1];
    if (secret[0] & 1) {
        __atomic_fetch_add(&taken, 1, __ATOMIC_RELAXED);
        value = value * value + 3;
    }
    return value;
}

uint64_t secret_division(const uint8_t *secret)
{
    return 1000003u / (secret[0] + 1u);
}

/* No data flows from the secret to the index, yet the load's address gives the bit away. */
uint64_t implicit_flow(const uint8_t *secret)
{
    static const uint32_t table[256] = {FILL_256(NOISE_32)};
    volatile uint8_t index = 3;
    if (secret[0] & 1) {
        KEEP_BRANCH();
        index = 200;
    }
    return table[index];
}
