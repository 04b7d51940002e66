/* driver HOW CIPHER [KEY]: opens libsample.so with dlopen, and prints a ciphertext. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void *library, *handle;
static unsigned char text = 7, key[9] = "0bcdefgh";
#define CALL(type, name, ...) ((type(*)())dlsym(library, name))(__VA_ARGS__)

static void *encipher(void *unused) { return CALL(int, "encipher", handle, &text), unused; }

int main(int count, char **words) {
    const char *how = words[1];
#define IS(name) !strcmp(how, name)
    if (IS("unloaded"))
        return puts("nothing to do") < 0;
    library = dlopen("libsample.so", RTLD_LAZY);
    void *setkey = dlsym(library, strstr(how, "_setkey") ? how : "box_setkey");
    handle = CALL(void *, "open_handle", CALL(int, "choose", 1, setkey, dlsym(library, words[2])));
    if (IS("keyless"))
        return 0;
    if (count > 3)
        memcpy(key, words[3], 8);
    CALL(int, "set_key", handle, key);
    *(int *)dlsym(library, "is_portable") = IS("portable");
    if (IS("thread")) {
        pthread_t thread;
        pthread_create(&thread, NULL, encipher, NULL);
        pthread_join(thread, NULL);
    } else if (IS("fork") && fork()) {
        return wait(NULL) < 0;
    } else {
        for (int i = 0; i < (IS("often") ? 50000 : 1); i++)
            encipher(NULL);
    }
    if (IS("reuse") || IS("often"))
        text = CALL(int, "look_up", &text);
    if (IS("fail"))
        return fputs("first line\nthe self-test \033[31mfailed\n", stderr), 3;
    if (IS("crash"))
        abort();
    if (IS("hang")) {
        FILE *note = fopen(words[4], "w");
        fprintf(note, "%d ", getpid());
        fflush(note);
        if (!fork())
            fprintf(note, "%d", getpid()), fflush(note), setsid();
        for (;;)
            pause();
    }
    printf("%d\n", text);
}
