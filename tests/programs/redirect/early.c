// A library whose constructor allocates and starts a thread, before the constructor of a preloaded one.
#include "hazard.h"

static void *churn_for_ever(void *unused) {
    for (;;) free(keep(malloc(1))), usleep(100);
}

LEAK_SITE __attribute__((constructor)) void leak_early(void) {
    keep(malloc(700));
    pthread_create(&(pthread_t){0}, NULL, churn_for_ever, NULL);
}
