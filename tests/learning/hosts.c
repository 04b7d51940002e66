/* hosts WAY[=READER]...: each way sets a key, makes something of it, and hands that to a function of libhosted.so. */
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

typedef unsigned char byte;
void set_key(byte *state, const byte *key, int size), set_bit(byte *state, const byte *key);
int by_value(int pin);
static byte state[32], *key, *made;
static int (*reader)(const byte *);
static char *program;
#define WAY(name) void by_##name(void)

static void begin(void) { set_key(state, key, 32); }
static void mask(byte *to, const byte *from) { for (int i = 0; i < 32; i++) to[i] = from[i] ^ 0x36; }
static void hex(char *to) { for (int i = 0; i < 8; i++) sprintf(to + 2 * i, "%02x", key[i]); }
static void from_hex(const char *text) { for (int i = 0; i < 8; i++) sscanf(text + 2 * i, "%2hhx", made + i); }

/* What it hands on is public, though it has printed the secret. */
WAY(printed) {
    char text[17];
    begin(), hex(text);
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

WAY(socketed) {
    int ends[2];
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    if (!fork()) {
        recv(ends[1], made, 2, MSG_WAITALL), mask(made, made), send(ends[1], made, 32, 0);
        _exit(0);
    }
    struct iovec parts[] = {{"?", 1}, {state, 1}};
    begin(), sendmsg(ends[0], &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, 0);
    recv(ends[0], made, 32, MSG_WAITALL), wait(NULL);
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

WAY(once) {
    begin();
    if (key[0] != 1) *(volatile int *)made = 0x300;
}

WAY(counted) {
    long count = (begin(), 0);
    for (; count < 3 && key[count]; count++) __asm__ volatile("");
    *(volatile long *)made = count << 8;
}

#define DIGIT(n) case '0' + n: __asm__ volatile("lea " #n "(%0, %0, 4), %0" : "+r"(pin)); break;
WAY(switched) {
    long pin = (memcpy(key, "27", 2), begin(), 0);
    for (int i = 0; i < 2; i++)
        switch (key[i]) { DIGIT(0) DIGIT(1) DIGIT(2) DIGIT(3) DIGIT(4) DIGIT(5) DIGIT(6) DIGIT(7) DIGIT(8) DIGIT(9) }
    by_value(pin);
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

static byte *map(int file, int rights) { return ftruncate(file, 32), mmap(NULL, 32, rights, MAP_SHARED, file, 0); }

WAY(written) {
    int file = fileno(tmpfile());
    begin(), mask(map(file, PROT_READ | PROT_WRITE), state), read(file, made, 32);
}

WAY(watched) {
    int file = fileno(tmpfile());
    byte *view = map(file, PROT_READ);
    begin(), mask(made, state), write(file, made, 32), made = view;
}

WAY(preforked) {
    volatile byte *page = map(fileno(tmpfile()), PROT_READ | PROT_WRITE);
    if (!fork()) {
        while (!page[0]);
        reader((byte *)page), _exit(0);
    }
    begin(), page[1] = state[0] ^ 0x36, page[0] = 1, wait(NULL), reader = NULL;
}

/* The byte that it reads back is also in the public header. */
WAY(sought) {
    int file = fileno(tmpfile());
    byte header[256];
    for (int i = 0; i < 256; i++) header[i] = i;
    begin(), write(file, header, 256), write(file, state, 32), pread(file, made + 1, 1, 256);
}

/* A server outside the command answers these two. */
static void ask(const char *reply) {
    int file = open("request", O_WRONLY);
    begin(), write(file, state, 32), close(file);
    while (read(open(reply, O_RDONLY), made, 32) < 32) usleep(1000);
    unlink(reply);
}
WAY(asked) { mkfifo("reply", 0600), ask("reply"); }
WAY(dropped) { ask("reply"); }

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
