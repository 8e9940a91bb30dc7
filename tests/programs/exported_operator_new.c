// The executable exports an operator new of its own, as gcc's cc1 does with its static libstdc++.
// flags: -no-pie -rdynamic
// leaks: 1024 1
#include "hazard.h"

LEAK_SITE void *_Znwm(size_t size) { return keep(malloc(size)); }

LEAK_SITE void leak_here(void) { keep(_Znwm(1024)); }

int main(void) { leak_here(); }
