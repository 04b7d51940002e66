#include "driver.h"
#include <lzma.h>

TRANSFORM(checksum, put_big_endian(out, lzma_crc32(in, size, 0), 4))

/* 35 bytes go through the word-at-a-time loop and leave a tail for the bytewise one. */
const struct subject subjects[] = {{"crc32", 0, 35, 4, NULL, checksum, NULL}, {0}};
