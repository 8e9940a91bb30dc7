/* A program that leaves 3000 bytes in 3 blocks under leak_here, and nothing under tidy. It follows hazard.h. */

LEAK_SITE void leak_here(void) {
    keep(malloc(1000));
    keep(calloc(10, 100));
    keep(realloc(keep(malloc(10)), 1000));
}

LEAK_SITE void tidy(void) {
    void (*volatile through_pointer)(void *) = free;
    static void (*volatile through_table)(void *) = free;
    free(keep(malloc(512)));
    through_pointer(keep(calloc(2, 256)));
    through_table(keep(malloc(512)));
    free(keep(strdup("allocated by libc")));
    fclose(fopen("/dev/null", "r"));
}

/* 50000 blocks of 1000 bytes from each kind of call. */
LEAK_SITE void by_malloc(void) { free(keep(malloc(1000))); }
LEAK_SITE void by_calloc(void) { free(keep(calloc(10, 100))); }
LEAK_SITE void by_realloc(void) { free(keep(realloc(keep(NULL), 1000))); }

int main(int count, char **arguments) {
    if (count > 1 && !strcmp(arguments[1], "churn"))
        for (int i = 0; i < 50000; i++) by_malloc(), by_calloc(), by_realloc();
    if (count > 1 && !strcmp(arguments[1], "fork")) {
        pid_t child = fork();
        if (child) return expect_clean_exit(child), 0;
    }
    leak_here();
    tidy();
    puts("done");
}
