// The program behind the stored profiles. Its argument lists the optional steps to take.
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static void *volatile kept[400];
static void *volatile last;

void keep_blocks(void) {
    for (int i = 0; i < 400; i++) kept[i] = malloc(5000);
}

void churn(void) {
    for (int i = 0; i < 1000; i++) free(last = malloc(3000));
}

void lose_list(void) {
    void **head = malloc(32);
    *head = malloc(1024);
    last = head;
    last = NULL;
}

void lose_on_purpose(void) {
    last = malloc(77);
    last = NULL;
}

void burn_cpu(void) {
    for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 4;)
        for (volatile int i = 0; i < 1000000; i++) {}
}

void activate(void) {
    last = malloc(1);
    free(last);
    int (*set_active)(int) = dlsym(RTLD_DEFAULT, "heapprof_set_active");
    set_active(1);
}

int main(int count, char **arguments) {
    const char *steps = count > 1 ? arguments[1] : "";
    if (strstr(steps, "activate")) activate();
    lose_list();
    lose_on_purpose();
    keep_blocks();
    churn();
    if (strstr(steps, "burn")) burn_cpu();
    if (strstr(steps, "kill")) raise(SIGKILL);
}
