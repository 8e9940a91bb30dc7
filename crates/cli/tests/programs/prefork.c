// A master that forks two workers, then obeys one letter a line on stdin. After each it prints "step N done".
// A worker renames itself and holds 100,000 bytes. It leaks 300,000 more on SIGUSR1, and starts anew on SIGUSR2.
// SIGALRM makes it use CPU time, and SIGWINCH makes it touch 2,000 pages.
#include "hazard.h"
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>

LEAK_SITE void hold_in_master(void) { keep(malloc(50000)); }
LEAK_SITE void hold_in_worker(void) { keep(malloc(100000)); }

LEAK_SITE void leak_in_worker(void) {
    for (int i = 0; i < 100; i++) keep(malloc(3000));
}

LEAK_SITE void burn_in_worker(void) {
    for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 4;)
        for (volatile int i = 0; i < 1000000; i++) {}
}

static void touch_pages(int count) {
    char *pages = mmap(NULL, count * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(pages, count * 4096, MADV_NOHUGEPAGE);
    for (int i = 0; i < count; i++) pages[i * 4096] = 1;
}

// stdio would allocate a buffer, and the tests count every byte.
static void say(const char *format, int number) {
    char line[32];
    write(1, line, snprintf(line, sizeof line, format, number));
}

static char *title;
static volatile sig_atomic_t last_signal;
static void note_signal(int number) { last_signal = number; }

// Runs until nobody can write to stdin any more, so that no worker outlives its test.
static void work(void) {
    snprintf(title, strlen(title) + 1, "worker %d%4096s", getpid(), "");
    hold_in_worker();
    sigset_t handled, none;
    sigemptyset(&handled), sigemptyset(&none);
    int numbers[] = {SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH};
    for (int i = 0; i < 4; i++) signal(numbers[i], note_signal), sigaddset(&handled, numbers[i]);
    sigprocmask(SIG_BLOCK, &handled, NULL);
    say("started %d\n", getpid());
    while (ppoll(&(struct pollfd){.fd = 0}, 1, NULL, &none) < 0) {
        if (last_signal == SIGUSR1) leak_in_worker();
        if (last_signal == SIGUSR2) execl("/proc/self/exe", "a program with a long name", "worker", NULL);
        if (last_signal == SIGALRM) burn_in_worker();
        if (last_signal == SIGWINCH) touch_pages(2000);
        say("obeyed %d\n", getpid());
    }
    exit(0);
}

int main(int count, char **arguments) {
    title = arguments[0];
    if (count > 1) work();
    signal(SIGCHLD, SIG_IGN);
    hold_in_master();
    for (int i = 0; i < 2; i++)
        if (fork() == 0) work();
    char line[2];
    for (int step = 0; say("step %d done\n", step), read(0, line, 1) > 0 && read(0, line + 1, 1) > 0; step++) {
        if (line[0] == 'q') break;
        if (fork() != 0) continue;
        switch (line[0]) {
        case 'w': work();
        case 'h': // A helper that is not profiled.
            execle("/proc/self/exe", "a program with a long name", "worker", NULL, (char *[]){NULL});
        case 'o': // An orphan, whose parent ends at once.
            if (fork() == 0) work();
            _exit(0);
        case 'd': // A worker that only root may look into.
            prctl(PR_SET_DUMPABLE, 0);
            work();
        }
    }
}
