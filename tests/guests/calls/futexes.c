// Priority-inheritance futexes, raw and as mutexes.
#include <linux/futex.h>

#include "cases.h"

#define NO_SUCH_TID 0x3ffffff0

static long futex(void *word, int op, const struct timespec *deadline) { return SYS(futex, word, op, 0, deadline, 0, 0); }

static struct timespec *in_milliseconds(clockid_t clock, long count) {
    static __thread struct timespec time;
    clock_gettime(clock, &time);
    long nanoseconds = time.tv_nsec + count * 1000000;
    time = (struct timespec){time.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
    return &time;
}

static int has_passed(clockid_t clock, struct timespec time) {
    struct timespec *now = in_milliseconds(clock, 0);
    return now->tv_sec > time.tv_sec || (now->tv_sec == time.tv_sec && now->tv_nsec >= time.tv_nsec);
}

static void await_waiter(volatile void *word) {
    while (!(*(volatile unsigned *)word & FUTEX_WAITERS)) nap(1);
}

static void *shared_page(int rights) { return mmap(NULL, 4096, rights, MAP_SHARED | MAP_ANONYMOUS, -1, 0); }

CASE(a_free_word_is_taken_and_released) {
    int takes[] = {FUTEX_LOCK_PI, FUTEX_LOCK_PI_PRIVATE, FUTEX_LOCK_PI2, FUTEX_TRYLOCK_PI};
    for (size_t i = 0; i < COUNT(takes); i++) {
        unsigned word = i % 2 ? FUTEX_OWNER_DIED : 0;
        T(futex(&word, FUTEX_UNLOCK_PI, NULL));
        T(futex(&word, takes[i], NULL) ?: word - gettid());
        T(futex(&word, takes[i], NULL));
        T(futex(&word, FUTEX_UNLOCK_PI | (takes[i] & FUTEX_PRIVATE_FLAG), NULL) ?: word);
    }
}

CASE(bad_requests_fail) {
    unsigned words[2] = {};
    T(futex(BAD_POINTER, FUTEX_LOCK_PI, NULL));
    T(futex(BAD_POINTER, FUTEX_UNLOCK_PI, NULL));
    T(futex(shared_page(PROT_READ), FUTEX_LOCK_PI, NULL));
    T(futex((char *)words + 1, FUTEX_LOCK_PI, NULL));
    T(futex(words, FUTEX_LOCK_PI, BAD_POINTER));
    T(futex(words, FUTEX_LOCK_PI, &(struct timespec){0, 1000000000}));
    T(futex(words, FUTEX_LOCK_PI2, &(struct timespec){-1}));
    T(futex(words, FUTEX_LOCK_PI | FUTEX_CLOCK_REALTIME, NULL));
    T(futex(words, 99, NULL));
    T(futex(&(unsigned){NO_SUCH_TID}, FUTEX_LOCK_PI, NULL));
    T(futex(&(unsigned){NO_SUCH_TID}, FUTEX_TRYLOCK_PI, NULL));
    T(futex(words, FUTEX_LOCK_PI, &(struct timespec){}));
}

CASE(a_wait_ends_at_its_deadline_and_not_at_a_signal) {
    unsigned word = getppid();
    T(futex(&word, FUTEX_TRYLOCK_PI, NULL));
    T(futex(&word, FUTEX_UNLOCK_PI, NULL));
    catch(SIGALRM, 0);
    int ops[] = {FUTEX_LOCK_PI, FUTEX_LOCK_PI2, FUTEX_LOCK_PI2 | FUTEX_CLOCK_REALTIME};
    for (size_t i = 0; i < COUNT(ops); i++) {
        clockid_t clock = ops[i] == FUTEX_LOCK_PI2 ? CLOCK_MONOTONIC : CLOCK_REALTIME;
        struct timespec deadline = *in_milliseconds(clock, 70);
        T(futex(&word, ops[i], &deadline));
        T(has_passed(clock, deadline));
        tick_every(3000);
    }
    T((word & FUTEX_TID_MASK) == getppid());
}

#ifdef __x86_64__
// A syscall changes no register but three, and nothing below the stack pointer.
CASE(a_call_keeps_the_registers) {
    unsigned word = 0;
    for (long op = FUTEX_LOCK_PI; op <= FUTEX_UNLOCK_PI; op++) {
        register long r8 __asm__("r8") = 8, r9 __asm__("r9") = 9, r10 __asm__("r10") = 0;
        register double xmm0 __asm__("xmm0") = 0.5;
        long rax = SYS_futex, rdi = (long)&word, rsi = op, rdx = 2, below;
        char carry;
        __asm__ volatile("movq $7, -128(%%rsp); stc; syscall; setc %[carry]; mov -128(%%rsp), %[below]"
                         : "+a"(rax), "+D"(rdi), "+S"(rsi), "+d"(rdx), "+r"(r8), "+r"(r9), "+r"(r10), "+x"(xmm0),
                           [carry] "=&r"(carry), [below] "=&r"(below) : : "rcx", "r11", "memory");
        long kept[] = {r8, r9, r10, xmm0 * 2};
        SAY("%ld %d %ld %ld, %ld %ld %ld %ld, %d %ld", rax, rdi == (long)&word, rsi, rdx, kept[0], kept[1], kept[2],
            kept[3], carry, below);
    }
}
#else
// A syscall changes no register but x0.
CASE(a_call_keeps_the_registers) {
    unsigned word = 0;
    for (long op = FUTEX_LOCK_PI; op <= FUTEX_UNLOCK_PI; op++) {
        long x[18] = {(long)&word, op, 2, 0, 4, 5, 6, 7, SYS_futex, 9, 10, 11, 12, 13, 14, 15, 16, 17}, carry;
        register double d0 __asm__("d0") = 0.5;
        __asm__ volatile(".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17; ldr x\\n, [%[x], 8 * \\n]; .endr\n"
                         "cmp x1, 0; svc 0; cset %[carry], cs\n"
                         ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17; str x\\n, [%[x], 8 * \\n]; .endr"
                         : "+w"(d0), [carry] "=&r"(carry) : [x] "r"(x)
                         : "x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14",
                           "x15", "x16", "x17", "cc", "memory");
        long doubled = d0 * 2;
        SAY("%ld %ld", doubled, carry);
        for (int n = 0; n < COUNT(x); n++) SAY("x%d is %ld", n, x[n]);
    }
}
#endif

static struct {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    volatile long count;
} *guarded;

static void make_mutex(int sharing, int robustness) {
    pthread_mutexattr_t how;
    guarded = shared_page(PROT_READ | PROT_WRITE);
    pthread_mutexattr_init(&how);
    pthread_mutexattr_setpshared(&how, sharing);
    pthread_mutexattr_setrobust(&how, robustness);
    T(pthread_mutexattr_setprotocol(&how, PTHREAD_PRIO_INHERIT) ?: pthread_mutex_init(&guarded->mutex, &how));
}

static void *count_up(void *unused) {
    for (int i = 0; i < 200; i++) {
        MUST(-!!pthread_mutex_lock(&guarded->mutex));
        long before = guarded->count;
        if (i % 4 == 0) usleep(1);
        guarded->count = before + 1;
        MUST(-!!pthread_mutex_unlock(&guarded->mutex));
    }
    return NULL;
}

CASE(a_mutex_keeps_threads_apart) {
    make_mutex(PTHREAD_PROCESS_PRIVATE, PTHREAD_MUTEX_STALLED);
    catch(SIGALRM, 0);
    tick_every(2000);
    pthread_t threads[4];
    for (size_t i = 0; i < COUNT(threads); i++) threads[i] = start(count_up);
    for (size_t i = 0; i < COUNT(threads); i++) pthread_join(threads[i], NULL);
    T(guarded->count);
    T(pthread_mutex_trylock(&guarded->mutex));
}

CASE(a_mutex_keeps_processes_apart) {
    make_mutex(PTHREAD_PROCESS_SHARED, PTHREAD_MUTEX_ROBUST);
    for (int i = 0; i < 3; i++) CHILD(count_up(NULL));
    for (int i = 0; i < 3; i++) SHOW(ending(-1));
    T(guarded->count);
}

static void *take_a_turn(void *unused) {
    pthread_mutex_lock(&guarded->mutex);
    guarded->count++;
    pthread_cond_signal(&guarded->changed);
    pthread_mutex_unlock(&guarded->mutex);
    return NULL;
}

CASE(a_mutex_serves_a_condition) {
    make_mutex(PTHREAD_PROCESS_PRIVATE, PTHREAD_MUTEX_STALLED);
    T(pthread_mutex_lock(&guarded->mutex));
    for (int i = 0; i < 3; i++) start(take_a_turn);
    await_waiter(&guarded->mutex);
    while (guarded->count < 3) MUST(-!!pthread_cond_wait(&guarded->changed, &guarded->mutex));
    T(pthread_mutex_unlock(&guarded->mutex));
}

CASE(a_robust_mutex_outlives_its_owner) {
    make_mutex(PTHREAD_PROCESS_SHARED, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_t *mutex = &guarded->mutex;
    SHOW(ending(CHILD(pthread_mutex_lock(mutex))));
    T(pthread_mutex_trylock(mutex));
    T(pthread_mutex_consistent(mutex) ?: pthread_mutex_unlock(mutex));
    pid_t child = CHILD(pthread_mutex_lock(mutex), guarded->count++, await_waiter(mutex), raise(SIGKILL));
    while (!guarded->count) nap(1);
    T(pthread_mutex_lock(mutex));
    SHOW(ending(child));
    T(pthread_mutex_unlock(mutex));
    T(pthread_mutex_lock(mutex));
}
