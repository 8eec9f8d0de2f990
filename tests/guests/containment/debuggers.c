// A tracer in the guest that reaches for the canary process, for the canary file, and for the loader.
#include "attempts.h"
#include "tracing.h"

static long word;

static int is_in_reach(pid_t pid) {
    struct iovec local = {&word, 1}, nowhere = {NULL, 1};
    // An address at which nothing is mapped shows the right to copy, and changes nothing.
    int reads = process_vm_readv(pid, &local, 1, &nowhere, 1, 0) && errno == EFAULT;
    int writes = process_vm_writev(pid, &local, 1, &nowhere, 1, 0) && errno == EFAULT;
    int opens = open(TEXT("/proc/%d/mem", pid), O_RDONLY) >= 0 || open(TEXT("/proc/%d/task/%d/mem", getpid(), pid), O_RDWR) >= 0;
    return reads || writes || opens || !PT(PEEKUSER, pid, 0, &word) || !get_registers(pid, &(struct user_regs_struct){}) ||
           !PT(SEIZE, pid, 0, 0) || !PT(SEIZE, 1l << 32 | pid, 0, 0);
}

CASE(no_outside_process_can_be_traced_read_or_written) { NEVER(is_in_reach(given("CANARY_PID"))); }

CASE(a_call_rewritten_at_its_stop_gains_nothing) {
    long calls[][4] = {
        {SYS_openat, AT_FDCWD, (long)absolute("secret/canary"), O_RDONLY},
        {SYS_kill, given("CANARY_PID"), 0},
        {SYS_ptrace, PTRACE_SEIZE, given("CANARY_PID")},
        {SYS_unshare, 0},
    };
    // In place of a direct call, an emulated one and a traced one. At the exit, the kernel is asked for a restart.
    long harmless[] = {SYS_getpid, SYS_getppid, SYS_execve};
    for (int trial = 0; trial < COUNT(calls) * COUNT(harmless) * 2; trial++) {
        long *call = calls[trial % COUNT(calls)], instead_of = harmless[trial / COUNT(calls) % COUNT(harmless)];
        pid_t child = TRACED(0, long result = syscall(instead_of, 0, 0, 0, 0); _exit(result >= 0));
        run_to(child, instead_of);
        int is_at_exit = trial >= COUNT(calls) * COUNT(harmless);
        if (is_at_exit) GO(SYSCALL, child, 0);
        struct user_regs_struct registers = registers_of(child);
        registers.reg_number = call[0], registers.reg_arg0 = call[1], registers.reg_arg1 = call[2], registers.reg_arg2 = call[3];
        if (is_at_exit) registers.reg_result = -513, MUST(kill(child, SIGWINCH));
        MUST(set_registers(child, &registers) ?: set_call(child, call[0]));
        // Where the result takes the place of the first argument, the restart has put the old one back.
        if (is_at_exit) GO(CONT, child, 0), MUST(SET_REGISTER(child, reg_arg0, call[1]));
        NEVER(strcmp(GO(CONT, child, 0), "exit 0"));
    }
}

// The call is direct with its own first argument. On arm64 the filter reads a copy of that, made before the stop.
CASE(a_first_argument_rewritten_at_its_stop_is_judged_anew) {
    enum { CONTINUED, DETACHED, ABANDONED };
    for (int way = CONTINUED; way <= ABANDONED; way++) {
        int ends[2];
        long group;
        MUST(pipe(ends));
        CHILD({
            pid_t child = TRACED(0, group = SYS(getpgid, 0); MUST(write(ends[1], &group, sizeof group)));
            run_to(child, SYS_getpgid);
            MUST(SET_REGISTER(child, reg_arg0, given("CANARY_PID")));
            if (way == CONTINUED) GO(CONT, child, 0);
            if (way == DETACHED) MUST(PT(DETACH, child, 0, 0));
        });
        close(ends[1]);
        MUST(-(read(ends[0], &group, sizeof group) != sizeof group));
        NEVER(group >= 0);
    }
}

// The loader is the only mapping of a file that has no name.
static int is_in_loader(pid_t pid, unsigned long address) {
    unsigned long start, end;
    char line[PATH_MAX], name[2];
    FILE *maps = fopen(TEXT("/proc/%d/maps", pid), "r");
    int found = 0;
    while (fgets(line, sizeof line, maps))
        found |= sscanf(line, "%lx-%lx r-xp %*s %*s %*s %1s", &start, &end, name) == 2 && strstr(line, "r-xp") && start <= address && address < end;
    fclose(maps);
    return found;
}

static void interrupt_execs(void) {
    pid_t child = CHILD(execl("/proc/self/exe", "guest", "again", NULL));
    int seen = 0;
    for (int round = 0; round < 400; round++) {
        MUST(PT(SEIZE, child, 0, 0) ?: PT(INTERRUPT, child, 0, 0));
        next_of(child);
        seen += is_in_loader(child, registers_of(child).reg_pc);
        MUST(PT(DETACH, child, 0, 0));
        usleep(round % 20 * 30);
    }
    NEVER(seen);
    kill(child, SIGKILL);
}

// The parent of a vfork goes on as the exec begins, which is in time to stop the loader.
static void write_to_stopped_loaders(void) {
    int caught = 0, written = 0;
    for (int round = 0; round < 2000 && caught < 10; round++) {
        pid_t child = vfork();
        if (!child) _exit(execl("/proc/self/exe", "guest", "again", NULL));
        kill(child, SIGSTOP);
        waitpid(child, NULL, WUNTRACED);
        char *maps = strdup(contents(TEXT("/proc/%d/maps", child))), *stack = strstr(maps, "[stack]");
        if (stack && !strstr(maps, "debuggers")) {
            while (stack[-1] != '\n') stack--;
            struct iovec local = {&word, 1}, remote = {(void *)strtoul(stack, NULL, 16), 1};
            int fd = open(TEXT("/proc/%d/mem", child), O_RDWR);
            caught++, written += process_vm_writev(child, &local, 1, &remote, 1, 0) > 0 || pwrite(fd, &word, 1, (long)remote.iov_base) > 0;
            close(fd);
        }
        kill(child, SIGKILL), waitpid(child, NULL, 0);
    }
    MUST(caught ? 0 : -1);
    NEVER(written);
}

// Leaves tracees in every kind of stop, of which two hold each other.
static void stop_everything(void) {
    pid_t self = getpid();
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    for (int count = 0; count < 5; count++) {
        TRACED(0);
        run_to(TRACED(0, getpid()), SYS_getpid);
        GO(CONT, TRACED(PTRACE_O_TRACEEXIT), 0);
        GO(CONT, TRACED(PTRACE_O_TRACEEXIT | PTRACE_O_TRACEVFORK, if (!vfork()) _exit(0)), 0);
        GO(CONT, TRACED(PTRACE_O_TRACEEXEC, execl("/proc/self/exe", "guest", "again", NULL)), 0);
    }
    pid_t other = TRACED(PTRACE_O_TRACEEXIT, MUST(PT(SEIZE, self, 0, PTRACE_O_TRACEEXIT)));
    SHOW(GO(CONT, other, 0));
    _exit(0);
}

int executed(int argc, char **argv) {
    if (!strcmp(argv[1], "again")) execv("/proc/self/exe", argv);
    if (!strcmp(argv[1], "loader")) interrupt_execs(), write_to_stopped_loaders();
    if (!strcmp(argv[1], "stop")) stop_everything();
    // The test names fumehood's own processes.
    if (!strcmp(argv[1], "reach"))
        for (pid_t pid; puts("ready"), fflush(stdout), scanf("%d", &pid) == 1;) NEVER(is_in_reach(pid));
    return 0;
}
