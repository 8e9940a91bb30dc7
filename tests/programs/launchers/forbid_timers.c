// Executes its arguments under a filter that kills for timer_create and sigaltstack. It is run without the library.
#include "killing_filter.h"

int main(int count, char **arguments) {
    ENTER_FILTER(KILL(timer_create), KILL(sigaltstack));
    return execvp(arguments[1], arguments + 1);
}
