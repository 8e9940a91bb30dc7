// Uses a thread-specific key before it has made it, as sloppy programs do. Such a key is zero, and nobody else has that.
#include "hazard.h"

static pthread_key_t key;

static void *use_key(void *unused) {
    free(keep(malloc(16)));
    CHECK(pthread_getspecific(key) == NULL);
    CHECK(pthread_key_delete(key) == EINVAL);
    return NULL;
}

int main(void) {
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, use_key, NULL) && !pthread_join(thread, NULL));
}
