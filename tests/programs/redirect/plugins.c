// Loads each library that it is given in turn, calls its `allocate`, and unloads it. With NAME, it is such a library.
#include "hazard.h"
#include <dlfcn.h>

#ifdef NAME
LEAK_SITE void NAME(void) { keep(malloc(1000)); }
void allocate(void) { NAME(); }
#else
int main(int count, char **arguments) {
    for (int i = 1; i < count; i++) {
        void *library = dlopen(arguments[i], RTLD_NOW);
        CHECK(library);
        void (*allocate)(void) = dlsym(library, "allocate");
        if (allocate) allocate();
        dlclose(library);
    }
}
#endif
