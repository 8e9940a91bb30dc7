// Frees all its blocks at once, with their heap.
#include "hazard.h"
#include <mimalloc.h>

int main(void) {
    mi_heap_t *heap = mi_heap_new();
    for (int count = 0; count < 100; count++) keep(mi_heap_malloc(heap, 1000));
    mi_heap_destroy(heap);
}
