// A library's constructor exits before the profiler's own has run.
// plugin: linked
// leaks: 1024 1
// stderr: Leak summary: 1024 bytes, 1 object, 1 context
#include "hazard.h"

#ifdef PLUGIN
void leak_here(void);
__attribute__((constructor)) static void start(void) { leak_here(), exit(0); }
#else
LEAK_SITE void leak_here(void) { keep(malloc(1024)); }
int main(void) { return 1; }
#endif
