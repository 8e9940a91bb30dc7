// Spends a third of a second of CPU time in one function.
#include <time.h>

volatile unsigned long spins;

__attribute__((noipa)) void spin(void) {
    for (int i = 0; i < 1000000; i++) spins++;
}

int main(void) {
    while (clock() < CLOCKS_PER_SEC / 3) spin();
}
