/* Loads two libraries in turn, which get the same address. Their frames differ in size, so stale rules would show. */
#include "hazard.h"
#include <dlfcn.h>

#ifdef NAME
static __attribute__((noipa)) void NAME(void) {
    char frame[FRAME];
    keep(frame), keep(malloc(FRAME)), keep(frame);
}
void run(void) { NAME(), keep(NULL); }
#else
int main(void) {
    void *places[2];
    for (int i = 0; i < 400; i++) {
        void *plugin = dlopen(i % 2 ? "./second.so" : "./first.so", RTLD_NOW);
        ((void (*)(void))(places[i % 2] = dlsym(plugin, "run")))();
        dlclose(plugin);
    }
    puts(places[0] == places[1] ? "same place" : "different places");
}
#endif
