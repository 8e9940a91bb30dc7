// Two threads that burn 3 s and 1 s at the same time. It prints the microseconds of CPU time that it used in all.
#include "burn.h"

BURNER(three_seconds, 3000)
BURNER(one_second, 1000)

int main(void) {
    pthread_t first, second;
    CHECK(pthread_create(&first, NULL, three_seconds, NULL) == 0);
    CHECK(pthread_create(&second, NULL, one_second, NULL) == 0);
    pthread_join(first, NULL);
    pthread_join(second, NULL);
    printf("%ld\n", (long)clock());
}
