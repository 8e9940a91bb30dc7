// A signal handler allocates a block that is sure to be sampled, and returns, at each instruction of a stub in turn. After
// each time the program leaks one such block under leak_here.
#include "hazard.h"
#include <signal.h>
#include <ucontext.h>

#define LARGE (64 << 20)

static const greg_t TRAP_FLAG = 0x100;
static int steps_left;

LEAK_SITE void leak_here(void) { keep(malloc(LARGE)); }

static void on_step(int signal, siginfo_t *information, void *interrupted) {
    if (--steps_left > 0) return;
    ((ucontext_t *)interrupted)->uc_mcontext.gregs[REG_EFL] &= ~TRAP_FLAG;
    free(keep(malloc(LARGE)));
}

static __attribute__((noipa)) void start_stepping(void) { __asm__ volatile("pushf; orq $0x100, (%rsp); popf"); }

int main(void) {
    static void *(*volatile allocate)(size_t) = malloc;
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO}, NULL);
    for (int round = 0; round < 32; round++) {
        // These leave a gap drawn, and a block in the thread's cache, so that libc takes no lock.
        free(keep(malloc(16)));
        steps_left = 1 + round / 2;
        start_stepping();
        free(allocate(round % 2 ? 16 : LARGE));
        leak_here();
    }
}
