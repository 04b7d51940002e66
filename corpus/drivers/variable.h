#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A library reads such a variable before any code of the driver runs, so the driver sets it and starts again. */
#define NEEDS_VARIABLE(name, value)                                               \
    __attribute__((constructor)) static void set_variable(int count, char **words) \
    {                                                                             \
        (void)count;                                                              \
        if (!getenv(name) || strcmp(getenv(name), value)) {                       \
            setenv(name, value, 1);                                               \
            execv(words[0], words);                                               \
            abort();                                                              \
        }                                                                         \
    }
