// A collector stops the other threads with a signal, wherever they are, and then allocates.
#include "hazard.h"
#include <semaphore.h>
#include <signal.h>

static sem_t stopped, resumed;
static volatile int done;

static void stop(int number) {
    sem_post(&stopped);
    while (sem_wait(&resumed) != 0) {}
    sem_post(&stopped);
}

static void await(void) {
    while (sem_wait(&stopped) != 0) {}
}

static void *allocate(void *unused) {
    free(keep(malloc(32)));
    sem_post(&stopped);
    while (!done) free(keep(malloc(32)));
    return unused;
}

int main(void) {
    pthread_t thread;
    free(keep(malloc(32)));
    signal(SIGUSR1, stop);
    pthread_create(&thread, NULL, allocate, NULL);
    await();
    for (int i = 0; i < 100; i++) {
        pthread_kill(thread, SIGUSR1), await();
        for (int j = 0; j < 20; j++) free(keep(malloc(32)));
        sem_post(&resumed), await();
        usleep(50);
    }
    done = 1;
    pthread_join(thread, NULL);
}
