/* Uses LeakSanitizer's interface, if that is there. Each case loses 7 bytes, and nothing else unless it says so. */
#include "cases.h"
#include "forbid.h"
#include <dlfcn.h>

#define WEAK __attribute__((weak))
WEAK void __lsan_disable(void), __lsan_enable(void), __lsan_ignore_object(const void *), __lsan_do_leak_check(void);
WEAK void __lsan_register_root_region(const void *, size_t), __lsan_unregister_root_region(const void *, size_t);
WEAK int __lsan_do_recoverable_leak_check(void);

void (*volatile in_data)(void) = __lsan_enable;
void *volatile held;
static const char *suppressions = "";
static int is_off;

const char *__lsan_default_suppressions(void) { return suppressions; }
#ifndef OPTIONS
#define OPTIONS "verbosity=0"
#endif
const char *__lsan_default_options(void) { return OPTIONS ":exitcode=42"; }
int __lsan_is_turned_off(void) { return is_off; }

/* LeakSanitizer does not clear away stale pointers. */
static APART void wipe_stack(void) { used(memset(used(__builtin_alloca(1 << 16)), 0, 1 << 16)); }

static APART void look(void) {
    printf("%d%d%d\n", !!__lsan_disable, !!in_data, !!dlsym(RTLD_DEFAULT, "__lsan_do_leak_check"));
}

static APART void ignored(void) {
    __lsan_ignore_object(make_list(3, 16));
    __lsan_ignore_object((char *)malloc(100) + 99);
    __lsan_ignore_object((char *)malloc(50000) + 40000);
    __lsan_ignore_object(malloc(0));
    __lsan_ignore_object(NULL);
    __lsan_ignore_object(&is_off);
    /* The next block at this address is not ignored. */
    void *freed = malloc(7);
    __lsan_ignore_object(freed);
    free(freed);
    push_out_of_quarantine();
}

static void *lose_in_thread(void *unused) { return lose(20), NULL; }

/* Loses 20 bytes more in another thread. */
static APART void disabled(void) {
    struct node *list = make_list(2, 16);
    __lsan_disable();
    __lsan_disable();
    used(calloc(1, 100));
    __lsan_enable();
    *(void *volatile *)malloc(200) = list;
    pthread_join(start(lose_in_thread, NULL), NULL);
    __lsan_enable();
}

/* Loses the two holders of 32 bytes, and the 300 bytes of the one that is no root in the end. */
static APART void root_regions(void) {
    for (int times = 1; times <= 2; times++) {
        void **holder = used(malloc(32));
        holder[1] = malloc(times * 300);
        for (int count = 0; count < times; count++) __lsan_register_root_region(holder + 1, 8);
        __lsan_unregister_root_region(holder + 1, 8);
    }
    __lsan_register_root_region((void *)4096, 1 << 20);
}

static APART void build_tables(void) { used(malloc(100)); }

static APART void suppressed(void) {
    suppressions = "# Kept until exit.\nleak:^build_tables$\n";
    build_tables();
}

static APART void turned_off(void) { is_off = 1; }

static void *sleep_whole(void *unused) { return (void *)(long)usleep(500000); }

static APART void recover(void) { free((void *)~(size_t)held), held = NULL; }
static APART void hide(void) { held = (void *)~(size_t)malloc(50); }

static APART void recoverable(void) {
    pthread_t sleeper = start(sleep_whole, NULL);
    int before = __lsan_do_recoverable_leak_check();
    hide(), wipe_stack();
    int during = __lsan_do_recoverable_leak_check();
    recover();
    int after = __lsan_do_recoverable_leak_check();
    void *slept;
    pthread_join(sleeper, &slept);
    printf("%d%d%d %ld\n", before, during, after, (long)slept);
}

static APART void recoverable_without_ptrace(void) { forbid(SYS_ptrace), recoverable(); }

/* The check is over before the 7 bytes are lost. */
static APART void early_and_clean(void) {
    void *volatile local = malloc(60);
    __lsan_do_leak_check();
    lose(30), wipe_stack();
    __lsan_do_leak_check();
    puts("went on");
}

/* Ends with 30 bytes lost. */
static APART void early_and_lost(void) {
    lose(30), wipe_stack();
    __lsan_do_leak_check();
    puts("went on");
}

/* The child's own blocks hang from a block and a region that its parent annotated. */
static APART void inherited(void) {
    void **ignored = used(malloc(16)), **region = held = used(malloc(16));
    __lsan_ignore_object(ignored);
    __lsan_register_root_region(region, 8);
    if (fork()) return (void)wait(NULL);
    *ignored = malloc(10), *region = malloc(10), held = NULL;
}

int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IONBF, 0);
    CASE(look); CASE(ignored); CASE(disabled); CASE(root_regions); CASE(suppressed); CASE(turned_off);
    CASE(recoverable); CASE(recoverable_without_ptrace); CASE(early_and_clean); CASE(early_and_lost); CASE(inherited);
    lose(7), wipe_stack();
}
