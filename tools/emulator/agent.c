/* The guest's init process: takes jobs from the disk, runs them, and writes back the results.
 *
 * It drives the ATA ports itself, so the kernel needs no modules and no page cache stands
 * between it and the host. channel.py is the other end and describes the layout.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/io.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define HOME "/.emulator"
#define WHOLE_SECTOR __attribute__((aligned(SECTOR)))

enum { SECTOR = 512, BURST = 128, REQUEST_AT = 0, PULSE_AT = 1, REPLY_AT = 2, DATA_AT = 3 };
enum { ATA = 0x1f0, ATA_STATUS = ATA + 7, ATA_CONTROL = 0x3f6, ATA_READ = 0x20, ATA_WRITE = 0x30 };
enum { ATA_ERROR = 0x01, ATA_WANTS_DATA = 0x08, ATA_BUSY = 0x80, ATA_NO_INTERRUPTS = 0x02 };
enum { BOCHS_SHUTDOWN_PORT = 0x8900, ABANDONED_AFTER_S = 60 };

typedef struct { uint32_t job, argc, envc, strings_size, script_size, archive_size; } WHOLE_SECTOR request;
typedef struct { uint32_t beat, cancelled_job; } WHOLE_SECTOR pulse;
typedef struct { uint32_t job, status, exec_errno, sizes[3]; } WHOLE_SECTOR reply;

static void power_off(const char *reason) {
    fprintf(stderr, "agent: %s (%m)\n", reason);
    sleep(1); /* The serial port drains. */
    for (const char *c = "Shutdown"; *c; c++)
        outb(*c, BOCHS_SHUTDOWN_PORT);
    exit(1);
}

static void await_disk(int wanted) {
    int status;
    do {
        status = inb(ATA_STATUS);
        if (!(status & ATA_BUSY) && status & ATA_ERROR)
            power_off("disk error");
    } while ((status & (ATA_BUSY | ATA_WANTS_DATA)) != wanted);
}

static void transfer(int command, uint32_t at, void *buffer, unsigned sectors) {
    __asm__ volatile("" ::: "memory"); /* glibc's insl and outsl do not tell the compiler that they touch the buffer. */
    await_disk(0);
    outb(0xe0 | at >> 24, ATA + 6);
    outb(sectors, ATA + 2);
    for (int i = 0; i < 3; i++)
        outb(at >> 8 * i, ATA + 3 + i);
    outb(command, ATA_STATUS);
    for (char *data = buffer; sectors--; data += SECTOR) {
        await_disk(ATA_WANTS_DATA);
        if (command == ATA_READ)
            insl(ATA, data, SECTOR / 4);
        else
            outsl(ATA, data, SECTOR / 4);
    }
    await_disk(0);
    __asm__ volatile("" ::: "memory");
}

static char burst[BURST * SECTOR];

static unsigned sectors_for(size_t size) { return (size + SECTOR - 1) / SECTOR; }

static void receive_file(uint32_t *at, uint32_t size, const char *path) {
    int file = creat(path, 0600);
    for (ssize_t part; (part = size < sizeof burst ? size : sizeof burst); size -= part) {
        transfer(ATA_READ, *at, burst, sectors_for(part));
        *at += sectors_for(part);
        if (write(file, burst, part) != part)
            power_off("cannot store the job");
    }
    close(file);
}

static uint32_t send_file(uint32_t *at, const char *path) {
    int file = open(path, O_RDONLY);
    uint32_t size = 0;
    for (ssize_t part; (part = read(file, burst, sizeof burst)) > 0; size += part) {
        transfer(ATA_WRITE, *at, burst, sectors_for(part));
        *at += sectors_for(part);
    }
    close(file);
    unlink(path);
    return size;
}

/* A waiting host keeps changing the beat. Without one, the guest would spin for ever. */
static uint32_t cancelled_job(void) {
    static pulse now;
    static time_t changed;
    uint32_t before = now.beat;
    transfer(ATA_READ, PULSE_AT, &now, 1);
    if (now.beat != before || !changed)
        changed = time(NULL);
    else if (time(NULL) - changed > ABANDONED_AFTER_S)
        power_off("the host has gone");
    return now.cancelled_job;
}

static void shell(const char *script) {
    int status = 1;
    pid_t child = fork();
    if (child == 0) {
        execve(HOME "/bin/sh", (char *[]){"sh", "-e", (char *)script, NULL}, (char *[]){"PATH=" HOME "/bin", NULL});
        _exit(127);
    }
    if (waitpid(child, &status, 0) < 0 || status)
        power_off(script);
}

static char **take_strings(char **next, unsigned count) {
    char **list = calloc(count + 1, sizeof *list);
    for (unsigned i = 0; i < count; i++, *next += strlen(*next) + 1)
        list[i] = *next;
    return list;
}

/* Returns only on failure, with errno set. */
static void become_program(const request *job) {
    char *next = malloc(job->strings_size);
    if (read(open(HOME "/strings", O_RDONLY | O_CLOEXEC), next, job->strings_size) < 0)
        return;
    char **paths = take_strings(&next, 2), **argv = take_strings(&next, job->argc);
    char **envp = take_strings(&next, job->envc);
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), 0);
    dup2(open(HOME "/stdout", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600), 1);
    dup2(open(HOME "/stderr", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600), 2);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    setsid();
    ioperm(0, 1 << 16, 0); /* An inherited port bitmap would slow every return from the kernel. */
    if (chdir(paths[0]) == 0)
        execve(paths[1], argv, envp);
}

static void run_program(const request *job, reply *result) {
    sigset_t child_ended;
    sigemptyset(&child_ended);
    sigaddset(&child_ended, SIGCHLD);
    sigprocmask(SIG_BLOCK, &child_ended, NULL);
    int failure[2], status;
    pid_t child;
    if (pipe2(failure, O_CLOEXEC) || (child = fork()) < 0)
        return power_off("cannot start a process");
    if (child == 0) {
        become_program(job);
        _exit(write(failure[1], &errno, sizeof errno) < 0);
    }
    close(failure[1]);
    while (waitpid(child, &status, WNOHANG) == 0) {
        if (cancelled_job() == job->job)
            kill(child, SIGKILL);
        sigtimedwait(&child_ended, NULL, &(struct timespec){.tv_nsec = 50000000});
    }
    kill(-1, SIGKILL); /* Whatever the program left running in the guest. */
    while (wait(NULL) > 0) {}
    result->status = status;
    if (read(failure[0], &result->exec_errno, sizeof result->exec_errno) <= 0)
        result->exec_errno = 0;
    close(failure[0]);
}

static void serve(const request *job, reply *result) {
    uint32_t at = DATA_AT;
    receive_file(&at, job->strings_size, HOME "/strings");
    receive_file(&at, job->script_size, HOME "/prepare");
    receive_file(&at, job->archive_size, HOME "/files.tar");
    shell(HOME "/prepare");
    run_program(job, result);
    shell(HOME "/tidy");
    at = DATA_AT;
    result->sizes[0] = send_file(&at, HOME "/stdout");
    result->sizes[1] = send_file(&at, HOME "/stderr");
    result->sizes[2] = send_file(&at, HOME "/listing");
    result->job = job->job;
}

int main(void) {
    if (getpid() != 1)
        return fputs("agent: runs only as the guest's init\n", stderr), 1;
    if (ioperm(ATA, 8, 1) || ioperm(ATA_CONTROL, 1, 1) || ioperm(BOCHS_SHUTDOWN_PORT, 1, 1))
        return perror("agent: ioperm"), 1;
    mount("proc", "/proc", "proc", 0, NULL);
    mount("sys", "/sys", "sysfs", 0, NULL);
    mount("dev", "/dev", "devtmpfs", 0, NULL);
    outb(ATA_NO_INTERRUPTS, ATA_CONTROL);

    static request job;
    static reply result = {.job = 1}; /* The boot is job 1. */
    for (;;) {
        transfer(ATA_WRITE, REPLY_AT, &result, 1);
        do {
            cancelled_job();
            transfer(ATA_READ, REQUEST_AT, &job, 1);
        } while (job.job == result.job);
        serve(&job, &result);
    }
}
