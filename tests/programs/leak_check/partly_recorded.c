/* A recorded block that only an unrecorded one points to, and one that is lost. */
#include "cases.h"

#include <dlfcn.h>

static void **volatile holder;

int main(void) {
    holder = malloc(100);
    int (*set_active)(int) = dlsym(RTLD_DEFAULT, "heapprof_set_active");
    void *(*recorded_malloc)(size_t) = dlsym(RTLD_DEFAULT, "heapprof_malloc");
    set_active(1);
    holder[3] = recorded_malloc(10);
    used(recorded_malloc(20));
}
