/* A small program with two leaks, and some memory that it does give back. `make demo` profiles it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char *load_config(void) {
    char *text = malloc(1024);
    if (text) strcpy(text, "greeting=hello");
    return text;
}

static void serve_request(int number) {
    char *reply = malloc(32);
    if (!reply) return;
    snprintf(reply, 32, "reply %d", number);
    puts(reply);
    if (number == 2) return;
    free(reply);
}

int main(void) {
    char *config = load_config();
    if (config) puts(config);
    for (int number = 1; number <= 3; number++) serve_request(number);
    fflush(stdout);
}
