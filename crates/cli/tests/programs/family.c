// A first process that frees all it has, and a child that ends in the way that the argument names.
#include "hazard.h"
#include <signal.h>

LEAK_SITE void leak_in_child(void) { keep(malloc(7000)); }

// Overwrites what is left of the block's address on the stack.
LEAK_SITE void forget(void) { memset(keep(alloca(16384)), 0, 16384), keep(NULL); }

int main(int count, char **arguments) {
    const char *way = arguments[1];
    pid_t child = fork();
    if (child) {
        if (strcmp(way, "daemon") != 0) waitpid(child, NULL, 0);
        return 0;
    }
    if (strcmp(way, "user") == 0) CHECK(setuid(65534) == 0);
    if (strcmp(way, "clean") != 0) leak_in_child();
    forget();
    if (strcmp(way, "kill") == 0) raise(SIGKILL);
    if (strcmp(way, "daemon") == 0) {
        char byte;
        setsid();
        signal(SIGINT, SIG_IGN);
        printf("daemon %d\n", getpid());
        fflush(stdout);
        read(0, &byte, 1);
    }
}
