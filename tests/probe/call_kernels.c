/* Reads lines of "ENTRY WATCHED BYTES OPERAND" from the file argv[2], runs two trials of that kernel of the code
 * in argv[1], and prints the vector register that loads go to, the lines, and whether anything else is amiss. */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE = 4096, LINES = 512 };

static void print_hex(const uint8_t *bytes, size_t size)
{
    while (size--)
        printf("%02x", *bytes++);
    putchar(' ');
}

int main(int argc, char **argv)
{
    static _Alignas(PAGE) uint8_t memory[4 * PAGE], before[4 * PAGE];
    int file = open(argv[1], O_RDONLY);
    char *code = mmap(0, lseek(file, 0, SEEK_END), PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0), hex[129];
    FILE *requests = fopen(argv[argc - 1], "r");
    size_t entry, watched, bytes;
    while (fscanf(requests, "%zu %zu %zu %128s", &entry, &watched, &bytes, hex) == 4) {
        uint8_t operands[2][64], loaded[64] = {0}, *lines = memory + PAGE;
        uint32_t ticks[3] = {0};
        for (int i = 0; i < 64; i++)
            sscanf(hex + 2 * i, "%2hhx", &operands[0][i]), operands[1][i] = operands[0][i];
        for (size_t i = 0; i < sizeof memory; i++)
            memory[i] = before[i] = 1 + i % PAGE % 251;
        ((void (*)(void *, void *, size_t, void *, void *, size_t))(code + entry))(
            operands, ticks, 2, lines, lines + watched, bytes);
        __asm__ volatile(SAVE ", %0" : "=m"(loaded));
        print_hex(loaded, 64);
        print_hex(lines, LINES);
        memcpy(before + PAGE, lines, LINES);
        if (watched)
            memcpy(before + PAGE + watched, lines + watched, 4);
        puts(memcmp(before, memory, sizeof memory) ? "stray" : ticks[0] && ticks[1] && !ticks[2] ? "ok" : "untimed");
    }
}
