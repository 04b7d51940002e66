#include "driver.h"
#include <zlib.h>

TRANSFORM(checksum, put_big_endian(out, crc32(0, in, size), 4))

/* 91 bytes go through the word-at-a-time loop and leave a tail for the bytewise one. */
const struct subject subjects[] = {{"crc32", 0, 91, 4, NULL, checksum, NULL}, {0}};
