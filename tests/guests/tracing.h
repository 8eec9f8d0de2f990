// What the cases about ptrace share.
#pragma once
#include <linux/futex.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "cases.h"

// A child that is traced, and stopped by SIGSTOP, before it runs the statements.
#define TRACED(options, ...) ({ \
    pid_t traced_ = CHILD(MUST(PT(TRACEME, 0, 0, 0)); kill(getpid(), SIGSTOP); __VA_ARGS__); \
    MUST(waitpid(traced_, NULL, 0)); \
    MUST(PT(SETOPTIONS, traced_, 0, options)); \
    traced_; })
// A process that is not the caller's child. Its parent lives on until it has waited for it.
#define GRANDCHILD(...) ({ \
    int ends_[2]; \
    pid_t grandchild_; \
    MUST(pipe(ends_)); \
    MUST(CHILD(pid_t own_ = CHILD(__VA_ARGS__); MUST(write(ends_[1], &own_, sizeof own_)); waitpid(own_, NULL, 0))); \
    MUST(read(ends_[0], &grandchild_, sizeof grandchild_)); \
    grandchild_; })

static const char *told(int how) {
    if (WIFSTOPPED(how)) return TEXT("stop %d, event %d", WSTOPSIG(how), how >> 16);
    return WIFEXITED(how) ? TEXT("exit %d", WEXITSTATUS(how)) : TEXT("killed by %d", WTERMSIG(how));
}

static const char *next_of(pid_t tid) {
    int how;
    return waitpid(tid, &how, __WALL) < 0 ? strerrorname_np(errno) : told(how);
}

#define GO(request, tid, signal) ({ pid_t going_ = (tid); MUST(PT(request, going_, 0, signal)); next_of(going_); })

static struct user_regs_struct registers_of(pid_t tid) {
    struct user_regs_struct registers;
    MUST(get_registers(tid, &registers));
    return registers;
}

static unsigned long message_of(pid_t tid) {
    unsigned long message;
    MUST(PT(GETEVENTMSG, tid, 0, &message));
    return message;
}

static const char *signal_of(pid_t tid) {
    siginfo_t info;
    if (PT(GETSIGINFO, tid, 0, &info)) return strerrorname_np(errno);
    const char *sender = info.si_pid == tid ? "itself" : info.si_pid == getpid() ? "me" : info.si_pid ? "other" : "none";
    return TEXT("signal %d, code %#x, errno %d, from %s", info.si_signo, info.si_code, info.si_errno, sender);
}

static const char *status_line(pid_t tid, const char *key) {
    char *line = strstr(contents(TEXT("/proc/%d/status", tid)), key);
    return line ? strtok(line + strlen(key), "\t\n") : "absent";
}

static void await_state(pid_t tid, char state) {
    for (int tries = 0; tries < 2000 && *status_line(tid, "State:") != state; tries++) nap(2);
}

// Runs to the entry of the call `number`.
static void run_to(pid_t tid, long number) {
    do MUST(-!strstr(GO(SYSCALL, tid, 0), "stop"));
    while (call_of(tid) != number || !is_at_entry(registers_of(tid)));
}

static _Noreturn void *idle(void *unused) {
    for (;;) pause();
}
