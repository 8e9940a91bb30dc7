// A library's fork handlers allocate, and were registered before ours.
// plugin: linked
// leaks: 7168 3
#include "hazard.h"

#ifdef PLUGIN
void leak_here(size_t size);
static void before(void) { leak_here(1024); }
static void parent(void) { leak_here(2048); }
static void child(void) { leak_here(4096); }
__attribute__((constructor)) static void start(void) { pthread_atfork(before, parent, child); }
#else
LEAK_SITE void leak_here(size_t size) { keep(malloc(size)); }
static void nothing(void) {}
int main(void) { in_child(nothing); }
#endif
