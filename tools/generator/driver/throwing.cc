/* The two things that the caller needs C++ for. */
#include <stdint.h>

extern "C" void throw_int(int value) { throw value; }

extern "C" bool catch_int(void (*body)(), uint32_t *value)
{
    try {
        body();
        return false;
    } catch (int thrown) {
        *value = thrown;
        return true;
    }
}
