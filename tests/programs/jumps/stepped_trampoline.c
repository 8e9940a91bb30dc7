// usage: stepped_trampoline malloc|calloc|realloc
// A signal handler calls the function for a block that is sure to be sampled, and returns, at each instruction of that
// function's trampoline in turn. Each of the handler's 24 blocks is leaked, and so is one after each interrupted call.
#include "hazard.h"
#include <signal.h>
#include <ucontext.h>

#define LARGE (64 << 20)

static const greg_t TRAP_FLAG = 0x100;
static int steps_left;
static void *(*function)(size_t, size_t);
static size_t first, second;

LEAK_SITE void leak_in_handler(void) { keep(function(first, second)); }
LEAK_SITE void leak_afterwards(void) { keep(function(first, second)); }

// Interrupting the allocator itself would not be safe, so the stepping ends where the trampoline does.
static void on_step(int signal, siginfo_t *information, void *interrupted) {
    greg_t *registers = ((ucontext_t *)interrupted)->uc_mcontext.gregs;
    int is_in_allocator = (size_t)registers[REG_RIP] - (size_t)function - 1 < 4096;
    if (--steps_left > 0 && !is_in_allocator) return;
    registers[REG_EFL] &= ~TRAP_FLAG;
    leak_in_handler();
}

static __attribute__((noipa)) void start_stepping(void) { __asm__ volatile("pushf; orq $0x100, (%rsp); popf"); }

int main(int argc, char **argv) {
    if (strcmp(argv[1], "malloc") == 0) function = (void *)malloc, first = LARGE;
    if (strcmp(argv[1], "calloc") == 0) function = (void *)calloc, first = 1, second = LARGE;
    if (strcmp(argv[1], "realloc") == 0) function = (void *)realloc, second = LARGE;
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO}, NULL);
    for (int round = 1; round <= 24; round++) {
        free(keep(malloc(16)));
        steps_left = round;
        start_stepping();
        free(function(first, second));
        leak_afterwards();
    }
}
