// Threads that begin and end in every way. With -DPLUGIN, a library whose constructor makes one.
#include "burn.h"
#include <sys/prctl.h>
#include <threads.h>

#ifdef PLUGIN
BURNER(early, 200)
__attribute__((constructor)) static void construct(void) { in_thread(early); }
#else
BURNER(returning, 200)
BURNER(before_exit, 200)
BURNER(before_cancel, 200)
BURNER(iso, 200)
BURNER(after_setuid, 200)
BURNER(outliving, 200)

__attribute__((noipa)) void *brief(void *unused) { return burn_microseconds(300), unused; }

static int cleaned;
static void clean(void *unused) { cleaned++; }

static void *named(void *unused) { return prctl(PR_SET_NAME, "worker"), returning((void *)7); }
static void *exiting(void *unused) { pthread_exit(before_exit((void *)8)); }
static int iso_routine(void *argument) { return iso(argument) ? 9 : 0; }

static void *cancelled(void *unused) {
    pthread_cleanup_push(clean, NULL);
    before_cancel(NULL);
    pause();
    pthread_cleanup_pop(0);
}

static void *result_of(void *(*routine)(void *)) {
    pthread_t thread;
    void *result;
    CHECK(pthread_create(&thread, NULL, routine, NULL) == 0);
    // glibc changes the user of the other thread with a signal.
    CHECK(setuid(getuid()) == 0);
    if (routine == cancelled) pthread_cancel(thread);
    return pthread_join(thread, &result), result;
}

int main(void) {
    thrd_t thread;
    pthread_attr_t huge;
    int result;
    CHECK(result_of(named) == (void *)7 && result_of(exiting) == (void *)8);
    CHECK(result_of(cancelled) == PTHREAD_CANCELED && cleaned == 1);
    CHECK(thrd_create(&thread, iso_routine, &result) == thrd_success);
    CHECK(thrd_join(thread, &result) == thrd_success && result == 9);
    after_setuid(NULL);
    for (int i = 0; i < 1000; i++) in_thread(brief);

    pthread_attr_init(&huge);
    pthread_attr_setstacksize(&huge, 1ul << 60);
    CHECK(pthread_create(&thread, &huge, brief, NULL) != 0);
    CHECK(timer_count() <= 1);
    CHECK(pthread_create(&thread, NULL, outliving, NULL) == 0);
    pthread_exit(NULL);
}
#endif
