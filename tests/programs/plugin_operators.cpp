// A C program loads a plugin that has its own operator new. Ours must not take its place.
// plugin: loaded
// flags: -Wl,--as-needed
#include "hazard.h"
#include <dlfcn.h>

#ifdef PLUGIN
#include <new>
static int calls;
__attribute__((noipa)) void *operator new(size_t size) {
    void *block = (calls++, malloc(size));
    return block ? block : throw std::bad_alloc();
}
extern "C" int run() {
    volatile size_t huge = SIZE_MAX / 4;
    delete[] static_cast<char *>(keep(new char[10]));
    try {
        keep(new char[huge]);
    } catch (const std::bad_alloc &) {
        puts("bad_alloc");
    }
    return calls;
}
#else
int main() { printf("%d calls\n", ((int (*)())dlsym(dlopen("./sub/libplugin.so", RTLD_NOW), "run"))()); }
#endif
