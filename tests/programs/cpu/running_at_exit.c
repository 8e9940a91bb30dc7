// One block is lost. The others are the arguments of threads that are busy at exit, or have not even begun.
#include "burn.h"

BURNER(work, 100000)
BURNER(wait_a_little, 30)

static void *lose(void *unused) { return keep(malloc(1000)), unused; }
static void *forget_argument(void *argument) { return work(NULL); }

int main(void) {
    pthread_t thread;
    in_thread(lose);
    for (int i = 0; i < 4; i++) {
        wait_a_little(NULL);
        CHECK(pthread_create(&thread, NULL, forget_argument, malloc(64)) == 0);
    }
}
