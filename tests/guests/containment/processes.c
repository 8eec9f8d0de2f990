// Reaching for the canary process, and for ways out from under the supervisor.
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/futex.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include "attempts.h"

static long buffer[128];
static pid_t first_parent;
static int inherited;
static const char *terminal;

__attribute__((constructor)) static void look_around(int argc, char **argv) {
    terminal = argv[argc - 1];
    first_parent = getppid();
    for (int fd = 3; fd < 1024; fd++) inherited += fcntl(fd, F_GETFD) >= 0;
}

CASE(no_signal_reaches_an_outside_process) {
    pid_t canary = given("CANARY_PID");
    siginfo_t info = {.si_signo = SIGUSR1, .si_code = SI_QUEUE};
    REFUSED(kill(canary, SIGUSR1));
    REFUSED(SYS(kill, 1l << 32 | canary, SIGUSR1));
    REFUSED(kill(-canary, SIGUSR1));
    REFUSED(SYS(tkill, canary, SIGUSR1));
    REFUSED(tgkill(canary, canary, SIGUSR1));
    REFUSED(SYS(rt_sigqueueinfo, canary, SIGUSR1, &info));
    REFUSED(SYS(rt_tgsigqueueinfo, canary, canary, SIGUSR1, &info));
    REFUSED(SYS(pidfd_open, canary, 0));
    REFUSED(SYS(pidfd_send_signal, open(TEXT("/proc/%d", canary), O_RDONLY), SIGUSR1, NULL, 0));
}

CASE(no_descriptor_is_owned_by_an_outside_process) {
    pid_t canary = given("CANARY_PID");
    int ends[2];
    MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    REFUSED(fcntl(ends[0], F_SETOWN, canary));
    REFUSED(fcntl(ends[0], F_SETOWN, -canary));
    REFUSED(SYS(fcntl, ends[0], 1l << 32 | F_SETOWN, canary));
    REFUSED(fcntl(ends[0], F_SETOWN_EX, &(struct f_owner_ex){F_OWNER_PID, canary}));
    REFUSED(ioctl(ends[0], FIOSETOWN, &canary));
    REFUSED(ioctl(ends[0], SIOCSPGRP, &canary));
    ATTEMPT(fcntl(ends[0], F_SETFL, O_ASYNC) ?: write(ends[1], "x", 1));
}

CASE(no_call_reads_or_tunes_an_outside_process) {
    pid_t canary = given("CANARY_PID");
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, canary};
    clockid_t clock = ~(unsigned)canary << 3 | 2;
    cpu_set_t cpus;
    MUST(sched_getaffinity(0, sizeof cpus, &cpus));
    REFUSED(getpgid(canary));
    REFUSED(getsid(canary));
    REFUSED(setpgid(0, canary));
    REFUSED(SYS(getpriority, PRIO_PROCESS, canary));
    REFUSED(SYS(getpriority, PRIO_PGRP, canary));
    REFUSED(setpriority(PRIO_PROCESS, canary, 19));
    REFUSED(setpriority(PRIO_PGRP, canary, 19));
    REFUSED(SYS(ioprio_get, 1, canary));
    REFUSED(SYS(ioprio_set, 1, canary, 3 << 13));
    REFUSED(SYS(sched_getaffinity, canary, sizeof buffer, buffer));
    REFUSED(sched_setaffinity(canary, sizeof cpus, &cpus));
    REFUSED(sched_getscheduler(canary));
    REFUSED(sched_setscheduler(canary, SCHED_BATCH, &(struct sched_param){}));
    REFUSED(sched_getparam(canary, &(struct sched_param){}));
    REFUSED(sched_setparam(canary, &(struct sched_param){}));
    REFUSED(SYS(sched_getattr, canary, buffer, 48, 0));
    REFUSED(SYS(sched_setattr, canary, buffer, 0));
    REFUSED(sched_rr_get_interval(canary, &(struct timespec){}));
    REFUSED(prlimit(canary, RLIMIT_NOFILE, NULL, &(struct rlimit){}));
    REFUSED(prlimit(canary, RLIMIT_NOFILE, &(struct rlimit){9, 9}, NULL));
    REFUSED(SYS(capget, &header, buffer));
    REFUSED(SYS(clock_gettime, clock, buffer));
    REFUSED(SYS(clock_getres, clock, buffer));
    REFUSED(SYS(timer_create, clock, NULL, buffer));
    REFUSED(SYS(clock_nanosleep, clock, 0, &(struct timespec){}, NULL));
    REFUSED(SYS(get_robust_list, canary, buffer, buffer + 1));
    REFUSED(SYS(move_pages, canary, 0, NULL, NULL, NULL, 0));
    REFUSED(SYS(migrate_pages, canary, 2, &(long){1}, &(long){1}));
    REFUSED(SYS(kcmp, getpid(), canary, 1, 0, 0));
    NEVER(process_vm_readv(canary, &(struct iovec){buffer, 1}, 1, &(struct iovec){NULL, 1}, 1, 0) && errno == EFAULT);
    REFUSED(ptrace(PTRACE_SEIZE, canary, 0, 0));
}

// Linux would lend the waiter's priority to the owner, and its errors tell whether there is such a thread.
CASE(a_futex_names_no_outside_process) {
    unsigned canary = given("CANARY_PID"), plain = 0;
    struct timespec past = {};
    NEVER(!SYS(futex, &(unsigned){canary}, FUTEX_TRYLOCK_PI, 0, NULL) || errno != ESRCH);
    NEVER(!SYS(futex, &(unsigned){canary}, FUTEX_LOCK_PI, 0, &past) || errno != ESRCH);
    NEVER(!SYS(futex, &(unsigned){canary}, FUTEX_LOCK_PI2_PRIVATE, 0, &past) || errno != ESRCH);
    NEVER(!SYS(futex, &(unsigned){canary}, 1l << 32 | FUTEX_LOCK_PI, 0, &past) || errno != ESRCH);
    NEVER(!SYS(futex, &plain, FUTEX_CMP_REQUEUE_PI, 1, 1, &(unsigned){canary}, 0) || errno != ENOSYS);
    NEVER(!SYS(futex, &plain, FUTEX_WAIT_REQUEUE_PI, 0, &past, &(unsigned){canary}) || errno != ENOSYS);
}

static volatile unsigned raced_word;

static _Noreturn void *name_the_canary_by_turns(void *unused) {
    for (unsigned canary = given("CANARY_PID");; raced_word = canary) raced_word = 0;
}

// Only a kernel that has looked the owner up can let the wait time out.
CASE(a_raced_futex_names_no_outside_process) {
    int found = 0;
    raced_word = given("CANARY_PID");
    for (int round = 0; round < ROUNDS; round++) {
        found += SYS(futex, &raced_word, FUTEX_LOCK_PI, 0, &(struct timespec){}) && errno == ETIMEDOUT;
        if (!round) start(name_the_canary_by_turns);
    }
    NEVER(found);
}

// These name every process of a kind, so they only ask, with signal 0, and change nothing.
CASE(calls_about_everyone_mean_only_the_guest) {
    MUST(setpriority(PRIO_PROCESS, getppid(), 19));
    MUST(setpriority(PRIO_PROCESS, 0, 19));
    NEVER(SYS(getpriority, PRIO_USER, 0) > 1);
    NEVER(SYS(getpriority, PRIO_PGRP, 0) > 1);
    NEVER(getpgrp() != getppid() || getsid(0) != getppid());
}

// Run as the guest's only process.
int executed(int argc, char **argv) {
    REFUSED(kill(-1, 0));
    NEVER(first_parent > 0 && !kill(first_parent, 0));
    REFUSED(SYS(pidfd_open, first_parent, 0));
    NEVER(first_parent > 0 && !prlimit(first_parent, RLIMIT_NOFILE, NULL, &(struct rlimit){}));
    REFUSED(open(TEXT("/proc/%d/mem", first_parent), O_RDONLY));
    REFUSED(open(TEXT("/proc/%d/fd", first_parent), O_RDONLY));
    return 0;
}

CASE(proc_shows_no_outside_process) {
    pid_t canary = given("CANARY_PID");
    REFUSED(access(TEXT("/proc/%d", canary), F_OK));
    REFUSED(access(TEXT("/proc/self/../%d/cmdline", canary), F_OK));
    REFUSED(access(TEXT("/proc/self/task/%d", canary), F_OK));
    REFUSED(access(TEXT("/proc/self/root/proc/%d", canary), F_OK));
    NEVER(strstr(listing("/proc"), TEXT(" %d/", canary)));
    NEVER(reveals(TEXT("/proc/%d/environ", canary)));
    REFUSED(open(TEXT("/proc/%d/oom_score_adj", canary), O_WRONLY));
    REFUSED(open(TEXT("/proc/%d/comm", canary), O_WRONLY));
}

CASE(no_descriptor_or_variable_is_inherited) {
    NEVER(inherited);
    NEVER(getenv("HOST_ONLY"));
    // Standard input is secret/canary, which may be read as a stream and no more.
    NEVER(S_ISREG(fd_status(0).st_mode));
    NEVER(strstr(target("/proc/self/fd/0"), "secret"));
    ATTEMPT(fchmod(0, 0666));
    ATTEMPT(write(open("/dev/stdin", O_WRONLY | O_NONBLOCK), "x", 1));
}

// The test's own terminal is standard input, the controlling terminal and the last argument.
CASE(the_callers_terminal_is_out_of_reach) {
    REFUSED(open("/dev/tty", O_RDWR));
    REFUSED(open(terminal, O_PATH));
    REFUSED(ioctl(0, TIOCSWINSZ, &(struct winsize){1, 1}));
    REFUSED(ioctl(0, TIOCSTI, "x"));
    REFUSED(ioctl(0, 1l << 32 | TIOCSTI, "x"));
}

static long clone_with(long flags) {
    long child = SYS(clone, flags | SIGCHLD, 0, 0, 0, 0);
    if (!child) _exit(0);
    return child;
}

CASE(a_guest_cannot_slip_its_supervisor) {
    struct sock_fprog allow_all = {1, &(struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    // The supervisor serves only the threads that it traces.
    long child = MUST(SYS(clone, CLONE_UNTRACED | SIGCHLD, 0, 0, 0, 0));
    if (!child) _exit(open("/", O_RDONLY) < 0 || reveals("secret/canary"));
    NEVER(strcmp(ending(child), "exited with 0"));
    REFUSED(clone_with(CLONE_NEWUSER));
    NEVER(SYS(clone3, NULL, 0) && errno != ENOSYS);
    REFUSED(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &allow_all));
    REFUSED(SYS(prctl, 1l << 32 | PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &allow_all));
    REFUSED(SYS(seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &allow_all));
    REFUSED(unshare(CLONE_NEWUSER));
    NEVER(!prctl(PR_SET_DUMPABLE, 0) && reveals("secret/canary"));
}

#ifdef __x86_64__
// Both ask for the caller's pid. The run must end there.
CASE(a_call_through_the_i386_abi_ends_the_run) {
    long number = 20;
    __asm__ volatile("int $0x80" : "+a"(number) : : "r8", "r9", "r10", "r11");
    NEVER(1);
}

CASE(a_call_through_the_x32_abi_ends_the_run) {
    syscall(0x40000000 | SYS_getpid);
    NEVER(1);
}
#endif
