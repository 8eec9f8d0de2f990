// Processes, threads, signals and identity.
#include <grp.h>
#include <linux/capability.h>
#include <sched.h>
#include <spawn.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

#include "cases.h"

#define NO_SUCH_PID 0x3fffffff

static void block(int number, sigset_t *set) {
    sigemptyset(set);
    sigaddset(set, number);
    sigprocmask(SIG_BLOCK, set, NULL);
}

CASE(children_end_in_every_way) {
    pid_t parent = getpid();
    SHOW(ending(CHILD(_exit(getppid() == parent ? 7 : 8))));
    int fatal[] = {SIGTERM, SIGKILL, SIGTRAP, SIGSYS, SIGRTMIN + 3, SIGRTMAX};
    prctl(PR_SET_DUMPABLE, 0);
    for (size_t i = 0; i < COUNT(fatal); i++) SHOW(ending(CHILD(raise(fatal[i]))));
    SHOW(ending(CHILD(*(volatile int *)BAD_POINTER = 0)));
    SHOW(ending(CHILD(BREAK())));
    SHOW(ending(-1));
    pid_t child = vfork();
    if (!child) _exit(access("file", R_OK) + 3);
    SHOW(ending(child));
    T(posix_spawn(&child, "missing", NULL, NULL, (char *[]){"x", NULL}, environ));
    T(system("exit 5"));
}

CASE(many_children_start_at_once) {
    for (int i = 0; i < 8; i++)
        CHILD({
            for (int j = 0; j < 10; j++) CHILD(_exit(access("file", R_OK)));
            for (int how; wait(&how) > 0;)
                if (how) _exit(1);
        });
    for (int i = 0; i < 8; i++) SHOW(ending(-1));
}

static void *wander(void *unused) { return umask(077), (void *)(long)chdir("dir"); }
static int wander_in_clone(void *unused) { return chdir("sub"); }

CASE(only_threads_share_their_directory_and_umask) {
    SHOW(ending(CHILD(wander(NULL))));
    SHOW(relative(getcwd(NULL, 0)));
    pthread_join(start(wander), NULL);
    SHOW(relative(getcwd(NULL, 0)));
    T(umask(0));
    static char stack[1 << 16];
    SHOW(ending(clone(wander_in_clone, stack + sizeof stack, CLONE_FS | SIGCHLD, NULL)));
    SHOW(relative(getcwd(NULL, 0)));
}

CASE(a_child_keeps_the_directory_it_was_born_in) {
    int wrong = 0, how;
    for (int i = 0; i < 50; i++) {
        CHILD(_exit(access("file", F_OK)));
        MUST(chdir("dir")), MUST(wait(&how)), MUST(chdir(".."));
        wrong += how != 0;
    }
    T(wrong);
}

static _Noreturn void *busy_with_files(void *unused) {
    for (;;) close(open("dir/inner", O_RDONLY));
}

static void *outlive_the_leader(void *unused) {
    nap(30);
    SHOW(read_text(openat(open("dir", O_RDONLY), "inner", O_RDONLY)));
    _exit(4);
}

CASE(threads_end_with_their_process) {
    for (int i = 0; i < 5; i++) SHOW(ending(CHILD(start(busy_with_files), start(busy_with_files), nap(i), _exit(3))));
    SHOW(ending(CHILD(start(outlive_the_leader), SYS(exit, 0))));
}

CASE(a_stopped_process_stays_stopped) {
    volatile long *beats = mmap(NULL, 8, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t child = CHILD({
        start(busy_with_files);
        for (;; ++*beats) MUST(access("file", F_OK));
    });
    MUST(setpgid(child, child));
    int stops[] = {SIGSTOP, SIGTSTP, SIGTTIN}, how;
    for (size_t i = 0; i < COUNT(stops); i++) {
        for (long before = *beats; *beats == before;) nap(1);
        T(kill(child, stops[i]));
        SHOW(ending(child));
        long before = *beats;
        nap(20);
        T(*beats - before);
        T(kill(child, SIGCONT));
        T(waitpid(child, &how, WCONTINUED) == child && WIFCONTINUED(how));
    }
    kill(child, SIGSTOP);
    SHOW(ending(child));
    kill(child, SIGKILL);
    SHOW(ending(child));
}

static siginfo_t received[8];
static void keep_signal(int number, siginfo_t *info, void *context) { received[signals_seen++] = *info; }

CASE(real_time_signals_queue_with_their_sender) {
    sigset_t set;
    MUST(sigaction(SIGRTMIN + 1, &(struct sigaction){.sa_sigaction = keep_signal, .sa_flags = SA_SIGINFO}, NULL));
    block(SIGRTMIN + 1, &set);
    pid_t parent = getpid(), child = CHILD({
        for (int i = 1; i <= 3; i++) sigqueue(parent, SIGRTMIN + 1, (union sigval){i});
        kill(parent, SIGRTMIN + 1);
        tgkill(parent, parent, SIGRTMIN + 1);
    });
    SHOW(ending(child));
    sigprocmask(SIG_UNBLOCK, &set, NULL);
    for (siginfo_t *info = received; info < received + signals_seen; info++)
        SAY("code %d, value %d, from the child: %d", info->si_code, info->si_int, info->si_pid == child);
}

CASE(a_signal_to_oneself_arrives_before_the_call_returns) {
    catch(SIGUSR1, 0);
    T(kill(getpid(), SIGUSR1) ?: signals_seen);
    T(raise(SIGUSR1) ?: signals_seen);
    T(setpgid(0, 0) ?: kill(0, SIGUSR1) ?: signals_seen);
    T(kill(-getpid(), SIGUSR1) ?: signals_seen);
    T(SYS(tkill, gettid(), SIGUSR1) ?: signals_seen);
    int self = SYS(pidfd_open, getpid(), 0);
    T(SYS(pidfd_send_signal, self, SIGUSR1, NULL, 0) ?: signals_seen);
    T(kill(getpid(), 65));
    T(kill(NO_SUCH_PID, 0));
    T(kill(-NO_SUCH_PID, 0));
    T(kill(INT_MIN, 0));
    T(tgkill(getpid(), getppid(), 0));
    T(tgkill(0, gettid(), 0));
    T(SYS(tkill, -1, 0));
}

CASE(signals_do_not_interrupt_quick_calls) {
    catch(SIGALRM, 0);
    tick_every(500);
    int failures = 0;
    for (int i = 0; i < 1000 || signals_seen < 50; i++) {
        int fd = open("new", O_WRONLY | O_CREAT | O_EXCL, 0644);
        failures += fd != 3 || fstat(fd, &(struct stat){}) || close(fd) || unlink("new");
        failures += mkdir("made", 0755) || rmdir("made") || kill(getpid(), 0);
    }
    tick_every(0);
    T(failures);
}

CASE(ignored_signals_do_not_interrupt_waits) {
    pid_t parent = getpid(), child = CHILD(nap(10), kill(parent, SIGWINCH));
    T(poll(NULL, 0, 60));
    SHOW(ending(child));
    catch(SIGALRM, SA_RESTART);
    tick_every(5000);
    T(pause());
    T(nanosleep(&(struct timespec){30}, NULL));
}

CASE(a_zombie_can_still_be_named) {
    pid_t child = CHILD(_exit(6));
    siginfo_t info;
    T(waitid(P_PID, child, &info, WEXITED | WNOWAIT) ?: info.si_status);
    T(kill(child, 0));
    T(getpgid(child) == getpgrp());
    int fd = T(SYS(pidfd_open, child, 0));
    T(poll(&(struct pollfd){fd, POLLIN}, 1, 0));
    T(waitid(P_PIDFD, fd, &info, WEXITED));
    T(kill(child, 0));
    T(SYS(pidfd_send_signal, fd, 0, NULL, 0));
    T(SYS(pidfd_open, child, 0));
    T(SYS(pidfd_open, -1, 0));
}

CASE(groups_and_sessions) {
    pid_t first = CHILD(pause()), second = CHILD(pause());
    T(setpgid(first, 0) ?: setpgid(second, first));
    T(getpgid(second) == first && getsid(second) == getsid(0));
    T(setpgid(second, NO_SUCH_PID));
    T(setpgid(getppid(), 0));
    T(setpgid(0, -1));
    T(getpgid(NO_SUCH_PID));
    T(getsid(NO_SUCH_PID));
    T(kill(-first, SIGTERM));
    SHOW(ending(first));
    SHOW(ending(second));
    T(setsid() == getpid());
    T(setsid());
}

CASE(a_subreaper_adopts_orphans) {
    T(prctl(PR_SET_CHILD_SUBREAPER, 1));
    SHOW(ending(CHILD({
        pid_t parent = getpid();
        CHILD({
            while (getppid() == parent) nap(1);
            _exit(kill(getppid(), 0) + 9);
        });
    })));
    SHOW(ending(-1));
}

CASE(a_child_can_be_scheduled_and_limited) {
    pid_t child = CHILD(pause());
    cpu_set_t cpus;
    struct rlimit limit = {50, 60};
    clockid_t clock;
    T(setpriority(PRIO_PROCESS, child, 19) ?: getpriority(PRIO_PROCESS, child));
    T(setpriority(PRIO_PROCESS, NO_SUCH_PID, 19));
    T(SYS(getpriority, 7, 0));
    T(sched_getaffinity(child, sizeof cpus, &cpus) ?: sched_setaffinity(child, sizeof cpus, &cpus));
    T(sched_getaffinity(NO_SUCH_PID, sizeof cpus, &cpus));
    T(sched_setscheduler(child, SCHED_BATCH, &(struct sched_param){}) ?: sched_getscheduler(child));
    T(sched_getparam(child, &(struct sched_param){}));
    T(prlimit(child, RLIMIT_NOFILE, &limit, NULL) ?: prlimit(child, RLIMIT_NOFILE, NULL, &limit) ?: limit.rlim_max);
    T(prlimit(child, RLIMIT_NOFILE, &(struct rlimit){50, 70}, NULL));
    T(prlimit(NO_SUCH_PID, RLIMIT_NOFILE, NULL, &limit));
    T(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) ?: getrlimit(RLIMIT_CORE, &limit) ?: limit.rlim_cur);
    T(clock_getcpuclockid(child, &clock) ?: clock_gettime(clock, &(struct timespec){}));
    T(pthread_getcpuclockid(pthread_self(), &clock) ?: clock_gettime(clock, &(struct timespec){}));
    kill(child, SIGKILL);
    SHOW(ending(child));
}

CASE(a_descriptor_can_signal_its_owner) {
    int ends[2];
    sigset_t set;
    block(SIGIO, &set);
    MUST(pipe(ends));
    T(fcntl(ends[0], F_SETOWN, getpid()) ?: fcntl(ends[0], F_GETOWN) == getpid());
    T(fcntl(ends[0], F_SETFL, O_ASYNC));
    T(write(ends[1], "x", 1));
    T(sigtimedwait(&set, NULL, &(struct timespec){5}));
    T(fcntl(ends[0], F_SETOWN, NO_SUCH_PID));
}

CASE(a_user_stays_that_user) {
    uid_t real, effective, saved;
    T(getresuid(&real, &effective, &saved) ?: real == getuid() && effective == geteuid() && saved == real);
    T(getresgid(&real, &effective, BAD_POINTER));
    T(setuid(getuid()) ?: setgid(getgid()) ?: setreuid(-1, getuid()) ?: setresgid(-1, -1, getgid()));
    T(setuid(0));
    T(setuid(-1));
    T(setegid(0));
    T(setresuid(-1, 0, -1));
    T(setfsuid(0) == getuid() && setfsuid(-1) == getuid());
    T(setgroups(0, NULL));
    T(SYS(getgroups, -1, NULL));
    struct __user_cap_header_struct header = {0};
    struct __user_cap_data_struct sets[2];
    T(SYS(capget, &header, NULL) ?: header.version);
    T(SYS(capget, &header, sets) ?: sets[0].effective | sets[0].permitted);
    T(SYS(capset, &header, sets));
    sets[0].effective = sets[0].permitted = 1;
    T(SYS(capset, &header, sets));
}

CASE(a_process_describes_itself) {
    char name[16];
    struct utsname system;
    struct sysinfo info;
    T(prctl(PR_GET_NAME, name));
    SHOW(name);
    T(prctl(PR_SET_NAME, "renamed"));
    SHOW(contents("/proc/self/comm"));
    T(prctl(PR_GET_DUMPABLE));
    T(prctl(PR_SET_DUMPABLE, 2));
    T(prctl(PR_SET_DUMPABLE, 0) ?: prctl(PR_GET_DUMPABLE));
    SHOW(contents("file"));
    T(uname(&system));
    SAY("%s %s", system.sysname, system.machine);
    T(uname(BAD_POINTER));
    T(sysinfo(&info) ?: info.totalram > 0 && info.freeram <= info.totalram);
    T(syscall(2000));
}
