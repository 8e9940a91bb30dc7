// Holds 200 blocks of 5,000 bytes, then obeys one letter a line on stdin. After each it prints "step N done".
#include "stacks.h"
#include <sys/syscall.h>
#include <time.h>

LEAK_SITE void hold_blocks(void) {
    for (int i = 0; i < 200; i++) keep(malloc(5000));
}

LEAK_SITE void grow_cache(void) {
    for (int i = 0; i < 100; i++) keep(malloc(3000));
}

LEAK_SITE void burn_cpu(void) {
    for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 2;)
        for (volatile int i = 0; i < 1000000; i++) {}
}

static void *obey(void *name) {
    char line[16];
    for (int step = 0;; step++) {
        printf("step %d done\n", step);
        fflush(stdout);
        if (!fgets(line, sizeof line, stdin)) exit(0);
        pthread_t thread;
        pid_t child;
        switch (line[0]) {
        case 'g': grow_cache(); break;
        case 'b': burn_cpu(); break;
        case 's':
            for (unsigned path = 0; path < 10000; path++) allocate_along(path, 14, 64);
            break;
        case 'c': closefrom(3); break;
        case 'x': execl(name, name, NULL); break;
        case 'a': abort();
        case 'k': // A raw clone runs no fork handler.
            if ((child = syscall(SYS_fork)) == 0) sleep(120), _exit(0);
            printf("clone %d\n", child);
            break;
        case 't': // The main thread ends, and another carries on.
            pthread_create(&thread, NULL, obey, name);
            pthread_exit(NULL);
        }
    }
}

int main(int count, char **arguments) {
    hold_blocks();
    obey(arguments[0]);
}
