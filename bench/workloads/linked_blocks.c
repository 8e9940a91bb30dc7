/* usage: linked_blocks COUNT. Keeps half of COUNT blocks in one list and loses the other half in another. Both lists
 * are in random order, which is the worst case for a leak check's caches. It prints the CPU seconds that it has used. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

struct node {
    struct node *next;
};

struct node *kept;

int main(int argc, char **argv) {
    size_t count = argc > 1 ? strtoul(argv[1], NULL, 10) : 1000000;
    struct node **nodes = malloc(count * sizeof *nodes);
    for (size_t made = 0; made < count; made++) {
        size_t place = random() % (made + 1);
        nodes[made] = nodes[place];
        nodes[place] = malloc(24);
    }
    for (size_t index = 0; index < count; index++) nodes[index]->next = index + 2 < count ? nodes[index + 2] : NULL;
    kept = nodes[0];
    free(nodes);
    printf("%f\n", (double)clock() / CLOCKS_PER_SEC);
}
