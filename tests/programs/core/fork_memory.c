// Prints the KiB that a fork child holds for itself: at the end of a chain of forks, or as a worker of a busy parent.
#include "hazard.h"

static long figure(const char *file, const char *format) {
    FILE *lines = fopen(file, "r");
    long kibibytes = -1;
    for (char line[256]; fgets(line, sizeof line, lines);) sscanf(line, format, &kibibytes);
    fclose(lines);
    return kibibytes;
}

static void become_child(void) {
    pid_t child = fork();
    if (child) expect_clean_exit(child), _exit(0);
}

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "worker")) {
        churn(20000), become_child(), churn(20000);
        printf("%ld\n", figure("/proc/self/smaps_rollup", "Private_Dirty: %ld"));
    } else {
        become_child();
        long first = figure("/proc/self/status", "RssAnon: %ld");
        for (int generation = 0; generation < 100; generation++) become_child();
        printf("%ld\n", figure("/proc/self/status", "RssAnon: %ld") - first);
    }
}
