/* grow COUNT SIZE [MODE]: allocates COUNT blocks, and keeps them unless the mode says otherwise. */
#include "hazard.h"
#include <signal.h>

static long count, size;

LEAK_SITE void grow(void) {
    for (long i = 0; i < count; i++) memset(keep(malloc(size)), 1, size);
}

LEAK_SITE void *pass_through(void *unused) {
    for (long i = 0; i < count; i++) {
        errno = EDOM;
        free(keep(malloc(size)));
        CHECK(errno == EDOM);
    }
    return unused;
}

/* The threads wait for one another after each round, and so for a dump that one of them is writing. */
static pthread_barrier_t round_end;

static void *in_rounds(void *unused) {
    for (int round = 0; round < 50; round++) pass_through(NULL), pthread_barrier_wait(&round_end);
    return unused;
}

int main(int given, char **words) {
    count = atol(words[1]), size = atol(words[2]);
    const char *mode = given > 3 ? words[3] : "";
    if (!strcmp(mode, "free")) return pass_through(NULL), 0;
    if (!strcmp(mode, "threads")) {
        pthread_t threads[4];
        pthread_barrier_init(&round_end, NULL, 4);
        for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, in_rounds, NULL);
        for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
        return 0;
    }
    grow();
    if (!strcmp(mode, "kill")) raise(SIGKILL);
    if (!strcmp(mode, "fork")) {
        pid_t child = fork();
        if (!child) return grow(), 0;
        expect_clean_exit(child);
        char text[16];
        write(1, text, sprintf(text, "%d", child));
    }
    return 0;
}
