"""A small cipher, as a vendor might ship it."""

import random
from pathlib import Path

from tests.support.build import shared_library

TABLE = random.Random(1).sample(range(256), 256)
CIPHER = """
#include <stddef.h>
static const unsigned char table[256] = {%s};
void encrypt(const unsigned char *key, size_t length, unsigned char *data) {
    for (size_t i = 0; i < length; i++)
        data[i] = table[data[i] ^ key[i & 15]];
}
unsigned two_lookups(const unsigned char *key) { return table[key[0]] + 3 * table[key[1] ^ 0x55]; }
unsigned in_one_mode(const unsigned char *key, int mode) { return mode == 54321 ? table[key[0]] : key[0]; }
"""


def cipher(folder: Path, table: list[int] = TABLE, extra: str = "", compiler: str = "gcc") -> Path:
    source = CIPHER % ", ".join(map(str, table)) + extra
    return shared_library(folder / "libcipher.so.1", source, compiler=compiler, flags=["-O2", "-fno-tree-vectorize"])
