// One thread allocates from 50 stacks of different depths, so two runs hardly ever get the same samples by chance.
#include "hazard.h"

LEAK_SITE void descend(int depth) {
    if (depth > 0) descend(depth - 1);
    else free(keep(malloc(1000)));
    keep(NULL);
}

int main(void) {
    for (int i = 0; i < 20000; i++) descend(i % 50);
}
