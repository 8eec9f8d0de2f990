// Preloaded into fumehood. Counts the calls that write or sync beneath $FAIL_UNDER, and at number $FAIL_AT does
// what $FAIL_BY says: `error` fails that call, `full` fails all writes from then on, `kill` raises SIGKILL,
// `term` raises SIGTERM and slows the later calls down, and `log` prints every call.
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static const char *under, *by;
static int fail_at, count;

__attribute__((constructor)) static void start(void) {
    unsetenv("LD_PRELOAD");
    under = getenv("FAIL_UNDER");
    by = getenv("FAIL_BY");
    fail_at = under ? atoi(getenv("FAIL_AT")) : 0;
}

static int fails(const char *call, int fd) {
    char link[32], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (!under || readlink(link, path, sizeof path - 1) < 0 || strncmp(path, under, strlen(under))) return 0;
    if (!strcmp(by, "log")) dprintf(2, "call %s %s\n", call, path + strlen(under));
    if (++count < fail_at) return 0;
    if (count == fail_at) {
        dprintf(2, "injected at %s\n", call);
        if (!strcmp(by, "kill")) kill(getpid(), SIGKILL);
        if (!strcmp(by, "term")) kill(getpid(), SIGTERM);
    }
    if (!strcmp(by, "term")) usleep(100000);
    errno = ENOSPC;
    return (!strcmp(by, "error") && count == fail_at) || (!strcmp(by, "full") && strcmp(call, "unlinkat"));
}

#define CALL(name, fd, ...) (fails(#name, fd) ? -1 : syscall(SYS_##name, __VA_ARGS__))

ssize_t write(int fd, const void *bytes, size_t size) { return CALL(write, fd, fd, bytes, size); }
ssize_t pwrite64(int fd, const void *bytes, size_t size, off64_t at) { return CALL(pwrite64, fd, fd, bytes, size, at); }
int ftruncate64(int fd, off64_t size) { return CALL(ftruncate, fd, fd, size); }
int fchmod(int fd, mode_t mode) { return CALL(fchmod, fd, fd, mode); }
int fsync(int fd) { return CALL(fsync, fd, fd); }
int syncfs(int fd) { return CALL(syncfs, fd, fd); }
int mkdirat(int at, const char *name, mode_t mode) { return CALL(mkdirat, at, at, name, mode); }
int unlinkat(int at, const char *name, int flags) { return CALL(unlinkat, at, at, name, flags); }
int symlinkat(const char *target, int at, const char *name) { return CALL(symlinkat, at, target, at, name); }
int renameat(int from, const char *old, int to, const char *new) { return CALL(renameat, to, from, old, to, new); }

int openat(int at, const char *name, int flags, ...) {
    if (!(flags & O_CREAT) && (flags & O_TMPFILE) != O_TMPFILE) return syscall(SYS_openat, at, name, flags);
    va_list rest;
    va_start(rest, flags);
    mode_t mode = va_arg(rest, mode_t);
    va_end(rest);
    return CALL(openat, at, at, name, flags, mode);
}
