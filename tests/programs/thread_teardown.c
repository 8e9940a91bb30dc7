// Thousands of threads allocate as they end: in each round of key destructors, and while being cancelled.
// leaks: 9600 300
#include "hazard.h"

static pthread_key_t key;

LEAK_SITE void leak_here(void) { keep(malloc(32)); }

static void destroy(void *round) {
    free(keep(malloc(600000)));
    if ((long)round < 4) pthread_setspecific(key, (char *)round + 1);
}

static void cleanup(void *unused) { leak_here(); }

static void *end(void *is_cancelled) {
    pthread_setspecific(key, (void *)1);
    if (!is_cancelled) return NULL;
    pthread_cleanup_push(cleanup, NULL);
    pthread_cancel(pthread_self());
    branch_out(3); /* no cancellation point */
    *(int *)is_cancelled = 1;
    pthread_testcancel();
    pthread_cleanup_pop(0);
    return NULL;
}

int main(void) {
    pthread_key_create(&key, destroy);
    for (int i = 0; i < 3000; i++) {
        pthread_t thread;
        int got_through = 0;
        void *result;
        CHECK(pthread_create(&thread, NULL, end, i % 10 ? NULL : &got_through) == 0);
        CHECK(pthread_join(thread, &result) == 0 && (i % 10 || (result == PTHREAD_CANCELED && got_through)));
    }
}
