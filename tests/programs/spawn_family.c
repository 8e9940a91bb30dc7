// system, popen and posix_spawn share the parent's memory for a moment, while other threads allocate.
// leaks: 1024 1
#include "hazard.h"
#include <spawn.h>

static volatile int done;

LEAK_SITE void leak_here(void) { keep(malloc(1024)); }

static void *allocate(void *unused) {
    while (!done) churn(64), usleep(100);
    return unused;
}

int main(void) {
    pthread_t thread;
    pid_t child;
    char *missing[] = {"/no/such/program", NULL}, line[16];
    pthread_create(&thread, NULL, allocate, NULL);
    for (int i = 0; i < 10; i++) {
        CHECK(system("exit 7") == 7 << 8);
        CHECK(posix_spawn(&child, missing[0], NULL, NULL, missing, environ) == ENOENT);
        FILE *output = popen("echo hello 2>&1", "r");
        CHECK(fgets(line, sizeof line, output) && !strcmp(line, "hello\n") && !fgets(line, sizeof line, output));
        CHECK(pclose(output) == 0);
    }
    done = 1;
    pthread_join(thread, NULL);
    leak_here();
}
