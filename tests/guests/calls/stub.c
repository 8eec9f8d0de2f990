// Calls in quick succession, which go through the stub, beside whatever could upset it.
#include "cases.h"

#include <setjmp.h>
#include <ucontext.h>

#pragma GCC diagnostic ignored "-Wrestrict"

#define ROUNDS 400
#define AGAIN for (int round = 0; round < ROUNDS; round++)

static volatile long wrong;

static int lowest_free(void) {
    int fd = MUST(dup(1));
    close(fd);
    return fd;
}

// None of these can be made twice, or left out, without a wrong result.
static void change_names(const char *name) {
    struct stat found;
    int fd = open(name, O_CREAT | O_EXCL | O_WRONLY, 0600);
    wrong += fd < 3 || write(fd, "abc", 3) != 3 || fstat(fd, &found) || found.st_size != 3 || close(fd);
    fd = open(name, O_RDONLY);
    wrong += fd < 3 || lseek(fd, 0, SEEK_END) != 3 || close(fd);
    wrong += unlink(name) || mkdir(name, 0700) || stat(name, &found) || !S_ISDIR(found.st_mode) || rmdir(name);
    wrong += access(name, F_OK) != -1 || errno != ENOENT;
}

static void call_in_handler(int number) {
    int saved = errno;
    if (++signals_seen % 4 == 0) change_names("inner");
    errno = saved;
}

// The next signal is set only at the end of a handler, so the program gets on however slow signals are.
static void (*on_tick)(int);
static void tick_soon(void) {
    static unsigned turn;
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 100 + turn++ * 37 % 300}}, NULL);
}

static void tick(int number) {
    on_tick(number);
    tick_soon();
}

static void start_ticks(void (*handler)(int)) {
    on_tick = handler;
    MUST(sigaction(SIGALRM, &(struct sigaction){.sa_handler = tick}, NULL));
    tick_soon();
}

CASE(each_call_is_made_once_among_signals) {
    start_ticks(call_in_handler);
    AGAIN change_names("outer");
    signal(SIGALRM, SIG_IGN);
    T(wrong);
    T(lowest_free());
    T(signals_seen > 0);
}

CASE(a_listing_loses_no_entry_among_signals) {
    start_ticks(count_signal);
    AGAIN {
        char records[40];
        int fd = MUST(open(".", O_RDONLY)), count = 0;
        while (getdents64(fd, records, sizeof records) > 0) count++;
        wrong += count != 11;
        close(fd);
    }
    T(wrong);
}

static sigjmp_buf way_out;
static void jump_away(int number) { siglongjmp(way_out, 1); }

CASE(a_handler_may_never_return) {
    static volatile int jumps;
    signal(SIGALRM, jump_away);
    sigsetjmp(way_out, 1);
    if (jumps++ < 200) tick_soon();
    while (jumps <= 200) {
        int fd = open(jumps % 2 ? "file" : "other", O_RDONLY);
        wrong += fd_status(fd).st_size != (jumps % 2 ? 5 : 7);
        closefrom(3);
    }
    T(wrong);
    closefrom(3);
    AGAIN change_names("after");
    T(wrong);
}

static volatile int is_child, forks;
static void fork_and_return(int number) {
    if (is_child || forks == 60) return;
    int saved = errno, how;
    pid_t child = fork();
    is_child = child == 0;
    if (!is_child) forks++, wrong += waitpid(child, &how, 0) != child || how != 0;
    errno = saved;
}

CASE(a_child_forked_in_a_handler_returns_to_the_same_call) {
    start_ticks(fork_and_return);
    while (forks < 60) {
        int fd = open("other", O_RDONLY);
        wrong += fd != 3 || fd_status(fd).st_size != 7 || close(fd) || status("file").st_size != 5;
        if (is_child) _exit(wrong != 0);
    }
    T(wrong);
}

CASE(a_process_may_be_stopped_and_continued) {
    pid_t child = CHILD(AGAIN change_names("name"); _exit(wrong != 0));
    for (siginfo_t info = {}; !waitid(P_PID, child, &info, WEXITED | WNOHANG | WNOWAIT) && !info.si_pid; nap(1)) {
        kill(child, SIGSTOP);
        usleep(100);
        kill(child, SIGCONT);
    }
    int how;
    T(waitpid(child, &how, 0) == child && how == 0);
}

static void *change_own_names(void *unused) {
    AGAIN change_names(TEXT("thread-%d", gettid()));
    return NULL;
}

CASE(threads_get_their_own_answers) {
    pthread_t threads[] = {start(change_own_names), start(change_own_names), start(change_own_names)};
    for (size_t i = 0; i < COUNT(threads); i++) pthread_join(threads[i], NULL);
    T(wrong);
}

static volatile int parked, is_over;
static void park(int number) {
    __sync_fetch_and_add(&parked, 1);
    while (!is_over) nap(1);
}

static void *open_until_over(void *unused) {
    while (!is_over) {
        int fd = open("file", O_RDONLY);
        wrong += fd < 3 || close(fd);
    }
    return NULL;
}

// As a garbage collector stops them.
CASE(many_threads_may_wait_in_a_handler_on_top_of_an_open) {
    signal(SIGUSR1, park);
    pthread_t threads[40];
    for (size_t i = 0; i < COUNT(threads); i++) {
        threads[i] = start(open_until_over);
        nap(3);
        pthread_kill(threads[i], SIGUSR1);
        while (parked <= i) nap(1);
    }
    is_over = 1;
    for (size_t i = 0; i < COUNT(threads); i++) pthread_join(threads[i], NULL);
    T(wrong);
}

CASE(children_have_their_own_directory_and_descriptors) {
    for (int round = 0; round < 50; round++) {
        warm_up(100);
        pid_t child = round % 2 ? vfork() : fork();
        if (child == 0) {
            int has_moved = !chdir("dir") && open("inner", O_RDONLY) == 3;
            for (int i = 0; i < 100; i++) has_moved &= !access("inner", F_OK) && fd_status(3).st_size == 6;
            _exit(!has_moved);
        }
        wrong += strcmp(ending(child), "exited with 0") || access("file", F_OK) || lowest_free() != 3;
    }
    T(wrong);
}

CASE(bad_pointers_give_errors_and_no_signal) {
    char *pages = mmap(NULL, 3 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *hole = pages + PAGE;
    MUST(mprotect(hole, PAGE, PROT_NONE));
    MUST(mprotect(hole + PAGE, PAGE, PROT_READ));
    char *beyond_end = mmap(NULL, 2 * PAGE, PROT_READ, MAP_SHARED, MUST(open("file", O_RDONLY)), 0) + PAGE;
    catch(SIGSEGV, 0);
    catch(SIGBUS, 0);
    // A fault would now reset the handlers.
    sigset_t all;
    sigfillset(&all);
    MUST(sigprocmask(SIG_BLOCK, &all, NULL));
    struct stat found;
    is_kept_warm = 1;
    for (int round = 0; round < 5; round++) {
        T(stat(hole, &found));
        T(stat(beyond_end, &found));
        T(open(hole, O_RDONLY));
        T(stat(memcpy(hole - 4, "file", 4), &found));
        T(stat(strcpy(hole - 5, "file"), &found));
        T(stat("file", (void *)hole));
        T(stat("file", (void *)hole - 8));
        T(stat("file", (void *)hole + PAGE));
        T(stat("file", (void *)-PAGE));
        T(stat("missing", (void *)hole));
        T(SYS(statx, 0, NULL, 0, 0, NULL));
        T(utimensat(AT_FDCWD, "file", (void *)hole, 0));
        int fd = MUST(open("dir", O_RDONLY));
        T(getdents64(fd, hole, 1024));
        T(getdents64(fd, pages, 1024));
        close(fd);
    }
    T(signal(SIGSEGV, SIG_DFL) == count_signal && signal(SIGBUS, SIG_DFL) == count_signal);
    T(sigprocmask(SIG_BLOCK, NULL, &all) == 0 && sigismember(&all, SIGSEGV));
}

CASE(odd_arguments_are_served) {
    is_kept_warm = 1;
    char text[PATH_MAX] = "sublink";
    T(readlink(text, text, 4));
    SHOW(text);
    for (int length = 680; length < 700; length++) {
        memset(text, '/', length);
        text[0] = '.';
        T(access(strcpy(text + length, "file") - length, F_OK));
    }
    for (int i = 0; i < 200; i++) put(TEXT("empty/%0200d", i), "", 0600);
    static char records[1 << 17];
    int fd = MUST(open("empty", O_RDONLY));
    T(getdents64(fd, records, sizeof records));
    T(lseek(fd, 0, SEEK_SET));
    T(getdents64(fd, records, sizeof records));
    T(getdents64(fd, records, sizeof records));
}

CASE(a_path_may_lie_across_two_pages) {
    char *pages = mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    AGAIN wrong += status(strcpy(pages + PAGE - round % 12, "dir/inner")).st_size != 6;
    T(wrong);
}

static long nanoseconds(struct timespec time) { return time.tv_sec * 1000000000 + time.tv_nsec; }

// Each may have been made ahead of time, with the flags of the one before.
CASE(a_new_file_has_its_own_flags_and_times) {
    const int kinds[] = {O_WRONLY, O_WRONLY, O_RDWR | O_APPEND, O_RDONLY, O_RDWR | O_NONBLOCK, O_RDWR | O_NONBLOCK};
    for (int round = 0; round < 24; round++) {
        nap(12);
        struct timespec before;
        clock_gettime(CLOCK_REALTIME_COARSE, &before);
        warm_up(1000);
        int flags = kinds[round % COUNT(kinds)], fd = MUST(open(TEXT("new-%d", round), flags | O_CREAT, 0600));
        struct stat found = fd_status(fd);
        wrong += (fcntl(fd, F_GETFL) & (O_ACCMODE | O_APPEND | O_NONBLOCK)) != flags || found.st_size != 0;
        wrong += nanoseconds(found.st_mtim) < nanoseconds(before) || nanoseconds(found.st_atim) < nanoseconds(before);
        wrong += (write(fd, "x", 1) == 1) != (flags != O_RDONLY) || close(fd);
    }
    T(wrong);
}

CASE(a_removed_file_lasts_as_long_as_its_descriptor) {
    int kept[ROUNDS / 10];
    AGAIN put(TEXT("name-%d", round), TEXT("%03d", round), 0640);
    for (size_t i = 0; i < COUNT(kept); i++) kept[i] = MUST(open(TEXT("name-%zu", 10 * i), O_RDONLY));
    AGAIN wrong += unlink(TEXT("name-%d", round)) || round % 10 == 0 && fd_status(kept[round / 10]).st_nlink != 0;
    nap(20);
    for (size_t i = 0; i < COUNT(kept); i++) {
        wrong += fd_status(kept[i]).st_mode != (S_IFREG | 0640);
        wrong += strcmp(contents(TEXT("/proc/self/fd/%d", kept[i])), TEXT("%03zu", 10 * i)) != 0;
    }
    T(wrong);
}

CASE(devices_and_missing_files_may_be_opened_in_turn) {
    AGAIN {
        char byte = 1;
        int fd = open("/dev/zero", O_RDONLY);
        wrong += fd != 3 || read(fd, &byte, 1) != 1 || byte != 0 || !S_ISCHR(fd_status(fd).st_mode) || close(fd);
        wrong += open("missing", O_RDONLY) != -1 || errno != ENOENT;
        wrong += open("file", O_RDONLY | O_DIRECTORY) != -1 || errno != ENOTDIR;
    }
    T(wrong);
}

CASE(a_descriptor_means_what_it_is_now) {
    int directories[] = {MUST(open(".", O_RDONLY)), MUST(open("dir", O_RDONLY))}, ends[2];
    MUST(pipe(ends));
    AGAIN {
        MUST(dup2(directories[round % 2], 9));
        wrong += faccessat(9, "inner", F_OK, 0) != round % 2 - 1;
        MUST(dup2(ends[0], 9));
        wrong += !S_ISFIFO(fd_status(9).st_mode) || close(9) || faccessat(9, "file", F_OK, 0) != -1 || errno != EBADF;
    }
    T(wrong);
}

CASE(an_open_may_give_zero_or_find_no_room) {
    AGAIN wrong += close(0) || open("file", O_RDONLY) != 0 || fd_status(0).st_size != 5 || lowest_free() != 3;
    MUST(setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, 3}));
    AGAIN wrong += open("file", O_RDONLY) != -1 || errno != EMFILE;
    T(wrong);
}

CASE(a_lock_ends_with_its_descriptor) {
    AGAIN {
        int fd = open("file", O_RDONLY);
        wrong += fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_RDLCK}) || close(fd);
        fd = open("file", O_WRONLY);
        wrong += fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) || close(fd);
    }
    T(wrong);
}

static void call_on_small_stack(void) { AGAIN wrong += access("file", F_OK) != 0; }

CASE(a_small_stack_is_enough) {
    char *pages = mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    MUST(mprotect(pages, PAGE, PROT_NONE));
    // The first call resolves the symbol, which takes much more.
    MUST(access("file", F_OK));
    ucontext_t small, usual;
    getcontext(&small);
    small.uc_stack = (stack_t){.ss_sp = pages + PAGE, .ss_size = 256};
    small.uc_link = &usual;
    // First before there is a stub, and then with one.
    for (int round = 0; round < 2; round++, warm_up(5000)) {
        makecontext(&small, call_on_small_stack, 0);
        MUST(swapcontext(&usual, &small));
    }
    T(wrong);
}

static long own_getegid(void) { return INLINE_CALL(SYS_getegid); }

CASE(the_programs_own_code_is_left_alone) {
    char before[64];
    memcpy(before, own_getegid, sizeof before);
    AGAIN wrong += own_getegid() != getegid();
    T(wrong);
    T(memcmp(before, own_getegid, sizeof before));
}

static void trace_after(long calls) {
    volatile long *made = mmap(NULL, 8, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t child = CHILD(for (;;) access("file", F_OK), ++*made);
    while (*made < calls) sched_yield();
    MUST(ptrace(PTRACE_ATTACH, child, 0, 0));
    MUST(waitpid(child, NULL, 0));
    long before = *made, blocked;
    for (int stop = 0; stop < 100; stop++) {
        MUST(ptrace(PTRACE_SYSCALL, child, 0, 0));
        MUST(waitpid(child, NULL, 0));
        wrong += call_of(child) != ACCESS_CALL;
    }
    MUST(ptrace(PTRACE_GETSIGMASK, child, sizeof blocked, &blocked));
    wrong += blocked != 0 || labs(*made - before - 50) > 1;
    kill(child, SIGKILL);
    MUST(waitpid(child, NULL, 0));
}

CASE(a_tracer_that_attaches_later_sees_every_call) {
    for (int round = 0; round < 5; round++) trace_after(1000);
    T(wrong);
}

// That is at the 64th call.
CASE(a_tracer_that_attaches_while_the_stub_is_installed_sees_none_of_it) {
    for (int round = 0; round < 40; round++) trace_after(62 + round % 2);
    T(wrong);
}

CASE(the_parent_changes_as_soon_as_it_has_ended) {
    for (int round = 0; round < 20; round++) {
        int ends[2], ready[2];
        MUST(pipe(ends) | pipe(ready));
        pid_t middle = CHILD(pid_t parent = getpid(); CHILD({
            char is_wrong = getppid() != parent || getppid() != parent, byte;
            write(ready[1], "", 1);
            read(ends[0], &byte, 1);
            is_wrong |= getppid() == parent;
            write(ready[1], &is_wrong, 1);
        }); read(ready[0], &parent, 1));
        char is_wrong = 1;
        MUST(waitpid(middle, NULL, 0));
        MUST(write(ends[1], "", 1));
        MUST(read(ready[0], &is_wrong, 1));
        wrong += is_wrong;
        closefrom(3);
    }
    T(wrong);
}
