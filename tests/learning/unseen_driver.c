/* driver WAY WRITER...: calls each such function of libunseen.so, and then its reader on the state or on a copy. */
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct { int count, flag; void *next, *bytes; int flags[8]; } state;
typedef struct { long key, rounds; } pair;
static void *library;
static const char *writer;
static state *s, *twin;
static char key[] = "1bcdefgh+Kq7/z;W";

static void *find(const char *suffix) {
    char name[64];
    snprintf(name, sizeof name, "%s%s", writer, suffix);
    return dlsym(library, name);
}
#define CALL(type, suffix, ...) ((type(*)())find(suffix))(__VA_ARGS__)
#define IS(name) !strcmp(way, name)

static void on_signal(int number) { CALL(int, "_read", s); }

static int use(const char *way) {
    s = calloc(1, sizeof *s), twin = calloc(1, sizeof *s);
    s->count = 3, s->bytes = calloc(1, 8);
    if (IS("pair")) {
        volatile pair kept = CALL(pair, "", 3, key);
        return writer = "pair", CALL(int, "_read", kept), 0;
    }
    CALL(void, "", s, key);
    if (find("_then"))
        CALL(void, "_then", s);
    if (IS("memcpy"))
        s = memcpy(twin, s, sizeof *s);
    if (IS("reload") && (dlclose(library) || !(library = dlopen("libreloaded.so", RTLD_NOW)) || CALL(int, "", s, key) != 77))
        return 1;
    if (IS("reload"))
        return 0;
    if (IS("signal"))
        return signal(SIGUSR1, on_signal), raise(SIGUSR1);
    if (strcmp(writer, "handed"))
        CALL(int, "_read", s);
    return 0;
}

int main(int count, char **words) {
    int status = !(library = dlopen("libunseen.so", RTLD_NOW));
    for (int i = 2; i < count && !status; i++)
        writer = words[i], status = use(words[1]);
    return status;
}
