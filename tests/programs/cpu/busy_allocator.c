// Threads that spend most of their time in the profiler's own slow path.
#include "burn.h"

__attribute__((noipa)) void *allocate(void *unused) {
    while (thread_microseconds() < 300000) churn(200);
    return unused;
}

int main(void) {
    pthread_t threads[3];
    for (int i = 0; i < 3; i++) CHECK(pthread_create(&threads[i], NULL, allocate, NULL) == 0);
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
}
