/* hosts WAY[=READER]...: each way sets a key, makes something of it, and hands that to a function of libhosted.so. */
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

typedef unsigned char byte;
void set_key(byte *state, const byte *key, int size), set_bit(byte *state, const byte *key);
static byte state[32], *key, *made;
static int (*reader)(const byte *);
static char *program;
#define WAY(name) void by_##name(void)
#define TEN(x) x x x x x x x x x x

static void begin(void) { set_key(state, key, 32); }
static void mask(byte *to, const byte *from) { for (int i = 0; i < 32; i++) to[i] = from[i] ^ 0x36; }
static void hex(char *to) { for (int i = 0; i < 8; i++) sprintf(to + 2 * i, "%02x", key[i]); }
static void from_hex(const char *text) { for (int i = 0; i < 8; i++) sscanf(text + 2 * i, "%2hhx", made + i); }

/* What it hands on is public, though it has printed and checked the secret. */
WAY(checked) {
    char text[17];
    begin(), hex(text);
    if (!memcmp(state, key, 32))
        for (int i = 0; i < 32; i++) made[i] = i;
}

WAY(masked) { begin(), mask(made, key); }

WAY(summed) {
    static unsigned long table[256];
    unsigned long sum = 0, *volatile entries = table;
    for (int i = 0; i < 256; i++) table[i] = i * 69069;
    begin();
    for (int i = 0; i < 4; i++) sum = entries[key[i]] ^ sum >> 8;
    memcpy(made, &sum, 4);
}

WAY(busy) { begin(); __asm__(".rept 2600; jmp 1f; 1:; .endr"); mask(made, state); }

/* These two threads are older than the first call of the library. */
static sem_t job, done;
static volatile int turn;
static void *pool(void *unused) { return sem_wait(&job), mask(made, state), sem_post(&done), unused; }
static void *spin(void *unused) { for (turn = 1; turn == 1;); return mask(made, state), sem_post(&done), unused; }
WAY(pooled) { begin(), sem_post(&job), sem_wait(&done); }
WAY(spun) { begin(), turn = 2, sem_wait(&done); }

WAY(piped) {
    char text[17] = "";
    FILE *child = (begin(), hex(text), popen("tr a-f A-F >upper", "w"));
    fputs(text, child), pclose(child);
    fgets(text, 17, fopen("upper", "r")), from_hex(text);
}

WAY(filed) {
    FILE *file = tmpfile();
    begin(), fprintf(file, "%d\n", key[0]), rewind(file), fscanf(file, "%hhd", made + 1);
}

WAY(spawned) {
    char text[17], *words[] = {program, "given=spawned", text, NULL};
    extern char **environ;
    pid_t child;
    begin(), hex(text), posix_spawn(&child, program, NULL, NULL, words, environ), wait(NULL), reader = NULL;
}

WAY(backup) {
    byte *copy = memcpy(malloc(1 << 20), key, 32);
    begin();
    for (int i = 0; i < 100; i++) reader(made);
    made = copy;
}

WAY(branched) {
    begin();
    for (int i = 0; i < 64; i++)
        if (key[i / 8] >> i % 8 & 1) ((volatile byte *)made)[i % 8] |= 1 << i / 8;
}

WAY(shifted) {
    unsigned long bits = 0;
    begin();
    for (int i = 0; i < 64; i++)
        if (key[i / 8] >> i % 8 & 1) __asm__ volatile("bts %1, %0" : "+r"(bits) : "r"(63L - i));
    memcpy(made, &bits, 8);
}

WAY(indexed) {
    static unsigned long table[256], sum;
    for (int i = 0; i < 256; i++) table[i] = i * 69069;
    begin();
    for (int i = 0; i < 8; i++) {
        unsigned long *volatile entry = table + key[i];
        ((volatile byte *)made)[i] = sum ^= *entry;
    }
}

/* No run can follow the rest. */

WAY(generated) {
    void *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, "\x8d\x47\x07\xc3", 4); /* lea eax, [rdi + 7]; ret */
    begin(), made[1] = ((int (*)(int))code)(state[0]);
}

WAY(stretched) {
    unsigned sum = (begin(), state[0]);
    for (long i = 0; i < ROUNDS; i++) sum = sum * 69069 + (sum >> 13);
    made[1] = sum;
}

WAY(idle) { for (volatile long i = 0; i < ROUNDS; i++); }

WAY(shared) {
    made = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (begin(), !fork())
        mask(made, state), _exit(0);
    wait(NULL);
}

WAY(mapped) {
    FILE *file = tmpfile();
    begin(), mask(made, state), fwrite(made, 1, 32, file), fflush(file);
    made = mmap(NULL, 32, PROT_READ, MAP_PRIVATE, fileno(file), 0);
}

WAY(often) {
    for (int i = 0; i < CALLS; i++) set_bit(state, key);
    set_bit(made, key);
}

int main(int count, char **words) {
    pthread_t thread;
    program = words[0];
    for (int i = 1; i < count; i++) {
        if (!strcmp(words[i], "pooled"))
            pthread_create(&thread, NULL, pool, NULL);
        if (!strcmp(words[i], "spun"))
            for (pthread_create(&thread, NULL, spin, NULL); !turn;);
    }
    for (int i = 1; i < count; i++) {
        char name[32], *other = strchr(words[i], '=');
        key = malloc(32), made = calloc(1, 32), reader = dlsym(RTLD_DEFAULT, other ? other + 1 : words[i]);
        for (int j = 0; j < 32; j++) key[j] = rand();
        snprintf(name, sizeof name, "by_%.*s", (int)strcspn(words[i], "="), words[i]);
        if (!strcmp(name, "by_given"))
            from_hex(words[++i]);
        else
            ((void (*)(void))dlsym(RTLD_DEFAULT, name))();
        if (reader)
            reader(made);
    }
}
