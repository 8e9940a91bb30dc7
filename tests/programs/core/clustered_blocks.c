// Keeps a cluster of small blocks in each MiB of its heap, and fills the rest with large blocks that it never touches.
#include "hazard.h"

int main(void) {
    for (int cluster = 0; cluster < 512; cluster++) {
        for (int small = 0; small < 2700; small++) keep(malloc(16));
        for (int large = 0; large < 8; large++) keep(malloc(120000));
    }
}
