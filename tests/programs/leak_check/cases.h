/* What the leak check's programs share. Each runs the case that its first argument names. */
#define _GNU_SOURCE
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define APART __attribute__((noipa))
#define CASE(name) if (!strcmp(argv[1], #name)) name()

struct node {
    struct node *next;
};

/* The compiler must believe that the block is used. */
static inline __attribute__((always_inline)) void *used(void *block) {
    __asm__ volatile("" : : "r"(block) : "memory");
    return block;
}

static APART void lose(size_t size) {
    used(malloc(size));
}

/* So that glibc really gets the blocks that were freed before. */
static APART void push_out_of_quarantine(void) {
    for (int count = 0; count < 5000; count++) free(used(malloc(count % 50 ? 900 : 60000)));
}

static APART struct node *make_list(int length, size_t size) {
    struct node *head = NULL;
    while (length--) {
        struct node *node = malloc(size);
        node->next = head;
        head = node;
    }
    return head;
}

static pthread_t start(void *(*job)(void *), void *argument) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, job, argument)) abort();
    return thread;
}
