// A program that uses, resets, blocks and waits for every signal, and must notice none of the profiler's.
#include "burn.h"
#include <poll.h>
#include <sys/signalfd.h>
#include <sys/time.h>

BURNER(with_defaults, 200)
BURNER(with_all_ignored, 200)
BURNER(with_own_timer, 200)
BURNER(with_all_blocked, 200)
BURNER(beside_alternate_stack, 200)
BURNER(in_handler, 200)

static volatile int caught[NSIG];
static void count(int number) { caught[number]++; }
static void burn_in_handler(int number) { in_handler(NULL), keep(NULL); }

static void set_all(void (*handler)(int)) {
    for (int number = 1; number < NSIG; number++) signal(number, handler);
}

int main(void) {
    struct sigaction action;
    for (int number = 1; number < NSIG; number++)
        CHECK(sigaction(number, NULL, &action) != 0 || action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN);
    set_all(SIG_DFL), with_defaults(NULL);
    set_all(SIG_IGN), with_all_ignored(NULL);

    set_all(count);
    setitimer(ITIMER_PROF, &(struct itimerval){{0, 20000}, {0, 20000}}, NULL);
    with_own_timer(NULL);
    setitimer(ITIMER_PROF, &(struct itimerval){0}, NULL);
    for (int number = 1; number < NSIG; number++)
        CHECK(number == SIGPROF ? caught[number] > 0 && caught[number] < 40 : caught[number] == 0);

    // The profiler may use the alternate stack, but little of it beyond the kernel's frame.
    static char alternate[1 << 17];
    memset(alternate, 0x5a, sizeof alternate);
    CHECK(sigaltstack(&(stack_t){.ss_sp = alternate, .ss_size = sizeof alternate}, NULL) == 0);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = count, .sa_flags = SA_ONSTACK}, NULL);
    raise(SIGUSR1);
    size_t untouched = 0;
    while (alternate[untouched] == 0x5a) untouched++;
    beside_alternate_stack(NULL);
    for (size_t i = 0; i < untouched - 1024; i++) CHECK(alternate[i] == 0x5a);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = burn_in_handler, .sa_flags = SA_ONSTACK}, NULL);
    raise(SIGUSR1);

    sigset_t all, pending;
    struct signalfd_siginfo information;
    memset(&all, 0xff, sizeof all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    int descriptor = signalfd(-1, &all, SFD_NONBLOCK);
    in_thread(with_all_blocked);
    for (int i = 0; i < 300; i++) {
        burn_microseconds(300);
        CHECK(read(descriptor, &information, sizeof information) < 0 && errno == EAGAIN);
        CHECK(sigtimedwait(&all, NULL, &(struct timespec){0, 1000}) < 0 && errno == EAGAIN);
        CHECK(nanosleep(&(struct timespec){0, 1000}, NULL) == 0 && poll(NULL, 0, 0) == 0);
    }
    sigemptyset(&pending);
    CHECK(sigpending(&pending) == 0 && sigisemptyset(&pending));
    puts("done");
}
