// The first thread is one that libc makes for itself, and which has no timer.
#include "burn.h"
#include <semaphore.h>

BURNER(in_notification, 300)
BURNER(afterwards, 200)

static sem_t done;
static void notified(union sigval unused) { in_notification(NULL), sem_post(&done); }

int main(void) {
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_notify_function = notified};
    sem_init(&done, 0, 0);
    CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
    CHECK(timer_settime(timer, 0, &(struct itimerspec){.it_value = {0, 1}}, NULL) == 0);
    CHECK(sem_wait(&done) == 0);
    afterwards(NULL);
}
