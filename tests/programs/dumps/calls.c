/* calls MODE [PATH...]: uses the API of a preloaded library. */
#include "hazard.h"
#define HEAPPROF_WEAK
#include <fcntl.h>
#include <heapprof.h>
#include <poll.h>
#include <signal.h>

#ifdef CONF
const char *heapprof_conf = CONF;
#endif

LEAK_SITE void plain(void) { keep(malloc(1000)); }
LEAK_SITE void while_off(void) { keep(malloc(77)); }

/* Leaves 100 + 200 + 300 + 400 bytes. */
LEAK_SITE void through_api(void) {
    void *aligned;
    keep(heapprof_malloc(100));
    CHECK(((char *)keep(heapprof_calloc(2, 100)))[199] == 0);
    char *moved = heapprof_realloc(strcpy(heapprof_malloc(5), "kept"), 300);
    CHECK(!heapprof_realloc(moved, SIZE_MAX / 2) && !strcmp(moved, "kept"));
    CHECK(heapprof_posix_memalign(&aligned, 256, 400) == 0 && (uintptr_t)aligned % 256 == 0);
    CHECK(heapprof_posix_memalign(&aligned, 3, 400) == EINVAL && !heapprof_calloc(SIZE_MAX, 2));
    free(keep(heapprof_malloc(6)));
    heapprof_free(keep(heapprof_malloc(7)));
    heapprof_free(NULL);
}

LEAK_SITE void *many_through_api(void *unused) {
    for (int i = 0; i < 100000; i++) free(keep(heapprof_malloc(1000)));
    return unused;
}

/* It allocates, and calls the API. */
static void print(void *stream, const char *text) {
    churn(3);
    heapprof_dump("/dev/null");
    fputs(text, stream);
}

static void dump_in_handler(int signal) { CHECK(heapprof_dump("handler.pb.gz") == 0); }

LEAK_SITE void many_stacks(int depth) {
    keep(malloc(1));
    if (depth > 1) many_stacks(depth - 1);
    keep(0);
}

static void *dump_and_close(void *descriptor) {
    char path[32];
    sprintf(path, "/dev/fd/%d", *(int *)descriptor);
    CHECK(heapprof_dump(path) == 0);
    return close(*(int *)descriptor), NULL;
}

/* Allocates while a dump is stuck on a pipe. If that had to wait, the dump would run out of patience first. */
static void allocate_during_dump(void) {
    int ends[2];
    char text[4096];
    pthread_t thread;
    many_stacks(100);
    CHECK(pipe(ends) == 0 && fcntl(ends[1], F_SETPIPE_SZ, 4096) > 0);
    pthread_create(&thread, NULL, dump_and_close, &ends[1]);
    poll(&(struct pollfd){ends[0], POLLIN}, 1, -1);
    churn(1000);
    while (read(ends[0], text, sizeof text) > 0) {}
    pthread_join(thread, NULL);
    plain();
}

static long mapped_pages(void) {
    long pages;
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK(fscanf(file, "%ld", &pages) == 1);
    return fclose(file), pages;
}

int main(int given, char **words) {
    const char *mode = words[1];
    plain();
    through_api();
    if (!strcmp(mode, "dump")) {
        for (int i = 2; i < given; i++) {
            errno = EDOM;
            int error = heapprof_dump(strcmp(words[i], "NULL") ? words[i] : NULL);
            CHECK(errno == EDOM);
            dprintf(1, "%s ", strerrorname_np(error));
        }
    } else if (!strcmp(mode, "switch")) {
        int first = heapprof_set_active(0);
        while_off();
        int second = heapprof_set_active(5);
        plain();
        printf("%d %d %d", first, second, heapprof_set_active(1));
    } else if (!strcmp(mode, "stats")) {
        heapprof_stats_print(print, stdout);
        heapprof_stats_print(NULL, NULL);
    } else if (!strcmp(mode, "many")) {
        pthread_t thread;
        pthread_create(&thread, NULL, many_through_api, NULL);
        many_through_api(NULL), churn(10000);
        pthread_join(thread, NULL);
    } else if (!strcmp(mode, "handler")) {
        signal(SIGUSR1, dump_in_handler);
        raise(SIGUSR1);
        CHECK(heapprof_dump("main.pb.gz") == 0);
    } else if (!strcmp(mode, "during")) {
        allocate_during_dump();
    } else if (!strcmp(mode, "repeat")) {
        many_stacks(1000);
        long before = mapped_pages();
        for (int i = 0; i < 10; i++) CHECK(heapprof_dump("/dev/null") == 0);
        printf("%ld", mapped_pages() - before);
    }
    return 0;
}
