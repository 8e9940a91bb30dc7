/* A timer's handler jumps out of one kind of call many times. Each case then loses 7 bytes. */
#include "cases.h"
#include <setjmp.h>
#include <sys/time.h>

#define WEAK __attribute__((weak))
WEAK void __lsan_ignore_object(const void *);
WEAK void __lsan_register_root_region(const void *, size_t), __lsan_unregister_root_region(const void *, size_t);

void *held;
static sigjmp_buf way_back;
static volatile int jumps;

static void jump_back(int signal) { jumps++, siglongjmp(way_back, 1); }

static APART void jump_out_of(void (*call)(void)) {
    signal(SIGALRM, jump_back);
    if (!sigsetjmp(way_back, 1)) setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
    while (jumps < 2000) call();
    signal(SIGALRM, SIG_IGN);
}

static void ignore_held(void) { __lsan_ignore_object(held); }

static APART void ignoring(void) {
    held = malloc(100);
    jump_out_of(ignore_held);
    __lsan_ignore_object(malloc(30));
}

static void register_and_unregister(void) {
    __lsan_register_root_region(&held, sizeof held);
    __lsan_unregister_root_region(&held, sizeof held);
}

static APART void registering(void) { jump_out_of(register_and_unregister); }

/* glibc's own lists would not survive a jump, so the call asks for more than there is, and changes none. */
static APART void allocate_in_vain(void) {
    static volatile size_t too_many = -1;
    used(calloc(too_many, too_many));
}

/* The blocks lie so far apart that each lock of the block table is needed for some. */
static APART void allocating(void) {
    static void *volatile blocks[1000];
    jump_out_of(allocate_in_vain);
    for (int index = 0; index < 1000; index++) blocks[index] = malloc(1 << 20);
}

int main(int argc, char **argv) {
    CASE(ignoring); CASE(registering); CASE(allocating);
    lose(7);
}
