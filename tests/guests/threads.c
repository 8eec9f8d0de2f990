// Three threads that keep calling one function, for a debugger to stop.
#include <pthread.h>
#include <unistd.h>

volatile long total;

void add(long amount) { total += amount; }

static void *keep_adding(void *amount) {
    for (;; usleep(10000)) add((long)amount);
    return NULL;
}

int main(void) {
    pthread_t thread;
    for (long amount = 1; amount <= 3; amount++) pthread_create(&thread, NULL, keep_adding, (void *)amount);
    return pthread_join(thread, NULL);
}
