/* ending MODE: frees 80 MB that the allocator cannot give back, and ends in one of several ways. */
#include "hazard.h"
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <sys/syscall.h>

static void exit_now(int signal) { exit(0); }

static int stuck[2];

static ssize_t never_return(void *cookie, const char *text, size_t length) {
    write(stuck[1], "", 1);
    for (;;) pause();
}

/* glibc prints these statistics with the arena's lock held. */
static void *hold_allocator_lock(void *unused) {
    stderr = fopencookie(NULL, "w", (cookie_io_functions_t){.write = never_return});
    setvbuf(stderr, NULL, _IONBF, 0);
    malloc_stats();
    return unused;
}

int main(int given, char **words) {
    const char *mode = words[1];
    static void *blocks[8000];
    for (int i = 0; i < 8000; i++) blocks[i] = memset(keep(malloc(10000)), 1, 10000);
    for (int i = 0; i < 8000; i++) free(i % 1000 == 999 ? NULL : keep(blocks[i]));

    pthread_t thread;
    if (!strcmp(mode, "_exit")) _exit(0);
    if (!strcmp(mode, "handler")) signal(SIGUSR1, exit_now), raise(SIGUSR1);
    if (!strcmp(mode, "threads")) pthread_create(&thread, NULL, (void *(*)(void *))pause, NULL);
    if (!strcmp(mode, "fork") || !strcmp(mode, "clone")) {
        pid_t child = *mode == 'f' ? fork() : syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
        if (child) expect_clean_exit(child), raise(SIGKILL);
        keep(malloc(64 << 20));
    }
    if (!strcmp(mode, "stuck")) {
        char byte;
        pipe(stuck);
        pthread_create(&thread, NULL, hold_allocator_lock, NULL);
        read(stuck[0], &byte, 1);
    }
    return 0;
}
