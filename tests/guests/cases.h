// The frame of a guest whose output is compared between Linux and the sandbox.
//
//     guest prepare       gives each case a directory of its own, holding the fixture below
//     guest run [CASE]    runs each case in a child process, in its directory
//     guest both [CASE]
//
// Cases print what calls return and hold no expected values: Linux is the oracle.
#pragma once
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

// Bad arguments are the point.
#pragma GCC diagnostic ignored "-Wnonnull"
#pragma GCC diagnostic ignored "-Wstringop-overflow"
#pragma GCC diagnostic ignored "-Wstringop-overread"
#pragma GCC diagnostic ignored "-Wunused-function"

#include "processor.h"

#define COUNT(array) (sizeof(array) / sizeof(*(array)))
#define BAD_POINTER ((void *)8)
#define BAD_FD 999
#define FIXTURE_TIME 1000000000
#ifndef SLOWDOWN
#define SLOWDOWN 1
#endif
#define CASE_SECONDS (40 * SLOWDOWN)

static const char *current_case = "main";
// The program itself, for cases that execute it.
static char own_path[PATH_MAX];

#define SAY(format, ...) dprintf(1, "%s:%d " format "\n", current_case, __LINE__, ##__VA_ARGS__)

static long report(int line, const char *text, long result, int show_value) {
    int error = errno;
    if (result == -1) dprintf(1, "%s:%d %s -> %s\n", current_case, line, text, strerrorname_np(error));
    else if (show_value) dprintf(1, "%s:%d %s -> %ld\n", current_case, line, text, result);
    else dprintf(1, "%s:%d %s -> ok\n", current_case, line, text);
    errno = error;
    return result;
}

static long require(int line, const char *text, long result) {
    if (result != -1) return result;
    report(line, text, result, 0);
    _exit(1);
}

static long context_switches(void) {
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw + usage.ru_nivcsw;
}

// Makes calls until one does not trap, and says whether that happened. The next call then most likely does not either.
static int warm_up(long attempts) {
    while (attempts--) {
        long before = context_switches();
        getegid();
        if (context_switches() == before) return 1;
    }
    return 0;
}

// With WARM set, the calls that are printed go through the stub whenever a processor is spare.
static int is_kept_warm;
#define WARMED(...) (is_kept_warm && warm_up(100), (long)(__VA_ARGS__))
#pragma GCC diagnostic ignored "-Wunused-value"

// Prints the value, or the errno after -1.
#define T(...) report(__LINE__, #__VA_ARGS__, WARMED(__VA_ARGS__), 1)
// The same, for a value that differs from run to run.
#define OK(...) report(__LINE__, #__VA_ARGS__, WARMED(__VA_ARGS__), 0)
// A step that the rest of the case depends on.
#define MUST(...) require(__LINE__, #__VA_ARGS__, (long)(__VA_ARGS__))
// Ends a case that the host's kernel or filesystem cannot be the oracle for.
#define NEEDS(...) \
    do if ((__VA_ARGS__) == -1 && (errno == ENOSYS || errno == EOPNOTSUPP)) _exit(77); while (0)
// Runs statements in a child process, and gives its pid.
#define CHILD(...) ({ pid_t child_ = MUST(fork()); if (!child_) { __VA_ARGS__; _exit(0); } child_; })

static void put(const char *path, const char *text, mode_t mode) {
    int fd = MUST(open(path, O_WRONLY | O_CREAT | O_TRUNC, mode));
    MUST(write(fd, text, strlen(text)));
    close(fd);
}

// The helpers that return text take turns with a few buffers, and give the errno's name on failure.
static char *next_buffer(void) {
    static __thread char buffers[4][2 * PATH_MAX];
    static __thread int turn;
    return memset(buffers[turn++ % COUNT(buffers)], 0, sizeof *buffers);
}

#define TEXT(...) ({ char *text_ = next_buffer(); snprintf(text_, 2 * PATH_MAX, __VA_ARGS__); text_; })

static const char *read_text(int fd) {
    char *text = next_buffer();
    return read(fd, text, PATH_MAX) < 0 ? strerrorname_np(errno) : text;
}

static int copy_self_to(int to) {
    int from = MUST(open(own_path, O_RDONLY));
    for (off_t offset = 0; MUST(sendfile(to, from, &offset, 1 << 20));) continue;
    close(from);
    return to;
}

static const char *contents(const char *path) {
    int fd = open(path, O_RDONLY);
    if (fd < 0) return strerrorname_np(errno);
    const char *text = read_text(fd);
    close(fd);
    return text;
}

static const char *target(const char *path) {
    char *text = next_buffer();
    return readlink(path, text, PATH_MAX) < 0 ? strerrorname_np(errno) : text;
}

static const char *fd_path(int fd) { return TEXT("/proc/self/fd/%d", fd); }

// The part of a path from the case's directory on, since the rest differs.
static const char *relative(const char *path) {
    const char *start = strstr(path, current_case);
    return start ? start : path;
}

static struct stat status(const char *path) {
    struct stat found;
    MUST(lstat(path, &found));
    return found;
}

static struct stat fd_status(int fd) {
    struct stat found;
    MUST(fstat(fd, &found));
    return found;
}

// A directory's size and link count depend on the filesystem.
static const char *describe_status(struct stat found) {
    const char *owner = found.st_uid == geteuid() && found.st_gid == getegid() ? "mine" : "another's";
    if (S_ISDIR(found.st_mode)) return TEXT("mode %o, %s", found.st_mode, owner);
    return TEXT("mode %o, %s, %ld bytes, %ld links", found.st_mode, owner, found.st_size, (long)found.st_nlink);
}

static const char *describe(const char *path) {
    struct stat found;
    return lstat(path, &found) ? strerrorname_np(errno) : describe_status(found);
}

static const char *listing(const char *path) {
    struct dirent **entries;
    int count = scandir(path, &entries, NULL, alphasort);
    if (count < 0) return strerrorname_np(errno);
    char *text = next_buffer(), *end = text;
    for (int i = 0; i < count; i++) end += sprintf(end, "%s/%d ", entries[i]->d_name, entries[i]->d_type);
    return text;
}

static const char *ending(pid_t child) {
    int how;
    if (waitpid(child, &how, WUNTRACED) < 0) return strerrorname_np(errno);
    if (WIFSTOPPED(how)) return TEXT("stopped by %d", WSTOPSIG(how));
    return WIFEXITED(how) ? TEXT("exited with %d", WEXITSTATUS(how)) : TEXT("killed by %d", WTERMSIG(how));
}

#define SHOW(...) SAY("%s = %s", #__VA_ARGS__, (__VA_ARGS__))

static pthread_t start(void *(*run)(void *)) {
    pthread_t thread;
    MUST(-!!pthread_create(&thread, NULL, run, NULL));
    return thread;
}

static void nap(int milliseconds) { poll(NULL, 0, milliseconds); }

static volatile sig_atomic_t signals_seen;
static void count_signal(int number) { signals_seen++; }

static void catch(int number, int flags) {
    struct sigaction action = {.sa_handler = count_signal, .sa_flags = flags};
    MUST(sigaction(number, &action, NULL));
}

// Sends SIGALRM over and over, or stops doing so.
static void tick_every(int microseconds) {
    // Under emulation a signal takes milliseconds, and quicker ticks would leave no time between two handlers.
    if (SLOWDOWN > 1 && microseconds && microseconds < 15000) microseconds = 15000;
    struct itimerval timer = {{0, microseconds}, {0, microseconds}};
    MUST(setitimer(ITIMER_REAL, &timer, NULL));
}

static struct test_case {
    const char *name;
    void (*run)(void);
} cases[64];
static size_t case_count;

#define CASE(name) \
    static void case_##name(void); \
    __attribute__((constructor)) static void add_##name(void) { \
        cases[case_count++] = (struct test_case){#name, case_##name}; \
    } \
    static void case_##name(void)

// What a guest does when one of its cases executes it with other arguments.
__attribute__((weak)) int executed(int argc, char **argv);

static void make_fixture(void) {
    put("file", "hello", 0644);
    put("other", "goodbye", 0644);
    MUST(mkdir("empty", 0755));
    MUST(mkdir("dir", 0755));
    MUST(mkdir("dir/sub", 0755));
    put("dir/inner", "inside", 0644);
    MUST(symlink("file", "link"));
    MUST(symlink("dir", "dirlink"));
    MUST(symlink("dir/sub", "sublink"));
    MUST(symlink("missing", "dangling"));
    MUST(symlink("loop", "loop"));
    struct timespec times[2] = {{FIXTURE_TIME, 1}, {FIXTURE_TIME, 2}};
    const char *aged[] = {"file", "other", "link", "dir/inner", "dir/sub", "dir", "empty"};
    for (size_t i = 0; i < COUNT(aged); i++) MUST(utimensat(AT_FDCWD, aged[i], times, AT_SYMLINK_NOFOLLOW));
}

static void run_case(struct test_case test) {
    current_case = test.name;
    dprintf(1, "%s:start\n", test.name);
    pid_t child = CHILD({
        // A timer of its own, which leaves alarm() to the case.
        timer_t timer;
        MUST(timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_signo = SIGKILL}, &timer));
        MUST(timer_settime(timer, 0, &(struct itimerspec){.it_value = {CASE_SECONDS}}, NULL));
        MUST(chdir(test.name));
        test.run();
    });
    dprintf(1, "%s:end %s\n", test.name, ending(child));
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    int both = !strcmp(mode, "both"), prepare = both || !strcmp(mode, "prepare"), run = both || !strcmp(mode, "run");
    if (!prepare && !run) return executed ? executed(argc, argv) : 2;
    if (!realpath(argv[0], own_path)) return 2;
    is_kept_warm = getenv("WARM") != NULL;
    closefrom(3);
    umask(022);
    for (size_t i = 0; i < case_count; i++) {
        if (argc > 2 && strcmp(argv[2], cases[i].name)) continue;
        if (prepare) {
            MUST(mkdir(cases[i].name, 0755));
            MUST(chdir(cases[i].name));
            make_fixture();
            MUST(chdir(".."));
        }
        if (run) run_case(cases[i]);
    }
    return 0;
}
