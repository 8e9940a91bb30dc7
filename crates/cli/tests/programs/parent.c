// Runs its arguments as a child, and succeeds however that ends. Without any, it loses an empty block.
#include "hazard.h"

LEAK_SITE void lose_empty_block(void) { keep(malloc(0)); }

int main(int count, char **arguments) {
    if (count == 1) lose_empty_block();
    else if (fork() == 0) execvp(arguments[1], arguments + 1);
    wait(NULL);
}
