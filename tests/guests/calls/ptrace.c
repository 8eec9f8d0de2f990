// Each request of ptrace, and each stop.
#include <sys/epoll.h>
#include <sys/shm.h>

#include "tracing.h"

static volatile long word = 0x1122334455667788;

__attribute__((noinline)) static void marked(void) { __asm__ volatile("nop; nop; nop"); }

int executed(int argc, char **argv) { return 7; }

CASE(requests_are_refused_as_on_linux) {
    pid_t child = CHILD(idle(NULL));
    T(PT(ATTACH, getpid(), 0, 0));
    T(PT(ATTACH, INT_MAX, 0, 0));
    T(PT(CONT, child, 0, 0));
    T(PT(KILL, child, 0, 0));
    T(PT(SEIZE, child, 1, 0));
    T(PT(SEIZE, child, 0, 1 << 30));
    T(PT(SEIZE, child, 0, 0));
    T(PT(SEIZE, child, 0, 0));
    T(PT(CONT, child, 0, 0));
    T(PT(DETACH, child, 0, 0));
    T(PT(INTERRUPT, child, 0, 0));
    SHOW(next_of(child));
    SHOW(ending(CHILD(T(PT(CONT, child, 0, 0)))));
    T(PT(CONT, child, 0, 65));
    T(PT(SETOPTIONS, child, 0, 1 << 30));
    T(SYS(ptrace, 999, child, 0, 0));
    T(get_registers(child, BAD_POINTER));
    T(PT(PEEKDATA, child, 8, &(long){0}));
    T(PT(POKEDATA, child, 8, 0));
    T(PT(PEEKUSER, child, 3, &(long){0}));
    T(PT(GETREGSET, child, 999, (&(struct iovec){(void *)&word, 8})));
    T(PT(GETREGSET, child, NT_PRSTATUS, (&(struct iovec){(void *)&word, 7})));
    T(PT(GETSIGMASK, child, 4, &word));
    T(PT(KILL, child, 0, 0));
    SHOW(next_of(child));

    child = TRACED(0, T(PT(TRACEME, 0, 0, 0)));
    T(PT(INTERRUPT, child, 0, 0));
    T(PT(LISTEN, child, 0, 0));
    SHOW(GO(CONT, child, 0));
    child = CHILD();
    await_state(child, 'Z');
    T(PT(ATTACH, child, 0, 0));
}

CASE(a_signal_is_withheld_replaced_or_delivered) {
    pid_t child = TRACED(0, {
        catch(SIGUSR1, 0);
        for (int round = 0; round < 3; round++) kill(getpid(), SIGUSR2), T(signals_seen);
    });
    SHOW(signal_of(child));
    SHOW(status_line(child, "State:"));
    T(atoi(status_line(child, "TracerPid:")) == getpid());
    SHOW(GO(CONT, child, 0));
    SHOW(GO(CONT, child, 0));
    SHOW(GO(CONT, child, SIGUSR1));
    SHOW(GO(CONT, child, SIGUSR2));
}

static void show_info(int number, siginfo_t *info, void *context) {
    SAY("signal %d, code %d, value %d, from parent %d", number, info->si_code, info->si_int, info->si_pid == getppid());
}

CASE(signals_can_be_read_and_changed) {
    struct sigaction action = {.sa_sigaction = show_info, .sa_flags = SA_SIGINFO};
    MUST(sigaction(SIGUSR1, &action, NULL));
    pid_t child = TRACED(0, kill(getpid(), SIGUSR1));
    siginfo_t infos[4] = {{.si_signo = SIGUSR1, .si_code = SI_QUEUE, .si_int = 9}};
    unsigned long mask = 1ul << (SIGRTMIN - 1);
    T(PT(SETSIGMASK, child, 8, &mask));
    T(PT(GETSIGMASK, child, 8, &word) ?: word == mask);
    SHOW(GO(CONT, child, SIGUSR1));
    T(PT(SETSIGINFO, child, 0, infos));
    MUST(kill(child, SIGRTMIN));
    MUST(sigqueue(child, SIGRTMIN, (union sigval){5}));
    T(PT(PEEKSIGINFO, child, (&(struct __ptrace_peeksiginfo_args){0, PTRACE_PEEKSIGINFO_SHARED, 4}), infos));
    SAY("codes %d and %d, value %d", infos[0].si_code, infos[1].si_code, infos[1].si_int);
    T(PT(PEEKSIGINFO, child, (&(struct __ptrace_peeksiginfo_args){0, 0, 4}), infos));
    SHOW(GO(CONT, child, SIGUSR1));
}

#ifdef __x86_64__
static void try_other_registers(pid_t child) {
    struct user_fpregs_struct floating;
    static char extended[1 << 16];
    struct iovec vector = {extended, sizeof extended};
    long found;
    T(PT(PEEKUSER, child, USER(regs.rip), &found) ?: found == registers_of(child).rip);
    T(PT(GETFPREGS, child, 0, &floating));
    floating.xmm_space[60] = 99;
    T(PT(SETFPREGS, child, 0, &floating));
    T(PT(GETREGSET, child, NT_X86_XSTATE, &vector) ?: vector.iov_len);
    T(((struct user_fpregs_struct *)extended)->xmm_space[60]);
    T(PT(SETREGSET, child, NT_X86_XSTATE, &vector));
}
#else
static void try_other_registers(pid_t child) {
    struct user_fpsimd_struct floating, again = {};
    long found;
    T(PT(PEEKUSER, child, 0, &found));
    // PTRACE_GETREGS elsewhere.
    T(SYS(ptrace, 12, child, 0, &again));
    T(REGSET(GETREGSET, child, NT_PRFPREG, &floating));
    floating.vregs[31] = 99;
    T(REGSET(SETREGSET, child, NT_PRFPREG, &floating));
    T(REGSET(GETREGSET, child, NT_PRFPREG, &again) ?: again.vregs[31]);
    T(REGSET(GETREGSET, child, NT_ARM_TLS, &found) ?: found == (long)__builtin_thread_pointer());
    T(call_of(child) == -1);
}
#endif

CASE(registers_and_memory_are_read_and_written) {
    pid_t child = TRACED(0, SAY("%lx", word));
    struct user_regs_struct general = registers_of(child), again = {};
    struct iovec vector = {&again, sizeof again + 80};
    long found;
    T(PT(GETREGSET, child, NT_PRSTATUS, &vector) ?: vector.iov_len);
    T(memcmp(&general, &again, sizeof again));
    T(SET_REGISTER(child, reg_scratch, 77) ?: registers_of(child).reg_scratch);
    T(set_registers(child, &general) ?: registers_of(child).reg_scratch == general.reg_scratch);
    try_other_registers(child);
    T(PT(PEEKDATA, child, &word, &found) ?: found == word);
    T(PT(POKEDATA, child, &word, 0xabc));
    SHOW(GO(CONT, child, 0));
}

CASE(breakpoints_and_watchpoints_stop_it) {
    pid_t child = TRACED(0, marked(); word = 1; _exit(3));
    long code;
    MUST(PT(PEEKTEXT, child, marked, &code));
    T(PT(POKETEXT, child, marked, (code & ~BREAK_MASK) | BREAK_INSTRUCTION));
    T(watch_writes(child, -PAGE));
    T(watch_writes(child, (long)&word));
    SHOW(GO(CONT, child, 0));
    SHOW(signal_of(child));
    T(registers_of(child).reg_pc - (long)marked);
    MUST(PT(POKETEXT, child, marked, code));
    MUST(SET_REGISTER(child, reg_pc, marked));
    SHOW(GO(SINGLESTEP, child, 0));
    SHOW(signal_of(child));
    SHOW(GO(CONT, child, 0));
    SHOW(signal_of(child));
    MUST(pass_watchpoint(child));
    SHOW(GO(CONT, child, 0));
}

static int listener;
static struct sockaddr_un address = {AF_UNIX, "socket"};

static void listen_here(void) {
    MUST(bind(listener = socket(AF_UNIX, SOCK_STREAM, 0), (void *)&address, sizeof address));
    MUST(listen(listener, 9));
}

static void connect_soon(void) {
    CHILD(nap(100); MUST(connect(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&address, sizeof address)); nap(100));
}

// The sandbox serves these in every way that it has: directly, by a worker, after a sleep, by an injected call, in
// the loader, in attempts, by a repeat, and by a refusal.
static void make_each_kind_of_call(int segment, int *pair, int *ends) {
    unsigned lock = 0;
    SYS(getpid, 0);
    LEGACY(mkdir, "empty", 0);
    SYS(accept4, listener, NULL, NULL, 0);
    SYS(recvfrom, pair[0], (void *)&word, 8, 0, &(struct sockaddr_un){}, &(int){sizeof address});
    shmdt(shmat(segment, NULL, 0));
    SYS(futex, &lock, FUTEX_LOCK_PI, 0, NULL);
    SYS(splice, ends[0], NULL, ends[3], NULL, 9, 0);
    if (!SYS(clone, CLONE_UNTRACED, 0, 0, 0, 0)) _exit(0);
    SYS(execve, "missing", NULL, NULL);
    SYS(exit_group, 0);
}

static pid_t traced_maker_of_calls(int options) {
    int segment = MUST(shmget(IPC_PRIVATE, 4096, 0600)), pair[2], ends[4];
    listen_here();
    MUST((long)shmat(segment, NULL, 0));
    MUST(shmctl(segment, IPC_RMID, NULL));
    MUST(socketpair(AF_UNIX, SOCK_DGRAM, 0, pair));
    MUST(pipe(ends) ?: pipe(ends + 2));
    connect_soon();
    CHILD(nap(200); MUST(write(pair[1], "abc", 3)); nap(200); MUST(write(ends[1], "ab", 2)));
    return TRACED(options, make_each_kind_of_call(segment, pair, ends));
}

CASE(each_call_stops_once_at_each_end) {
    pid_t child = traced_maker_of_calls(PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACECLONE);
    for (const char *stop; strstr(stop = GO(SYSCALL, child, 0), "stop");) {
        struct __ptrace_syscall_info info = {};
        struct user_regs_struct registers = registers_of(child);
        long size = PT(GET_SYSCALL_INFO, child, sizeof info, &info), result = registers.reg_result, call = call_of(child);
        int agrees = info.instruction_pointer == registers.reg_pc && (info.op == 1 ? info.entry.nr == call : info.exit.rval == result);
        const char *end = is_at_entry(registers) ? "entry" : TEXT("result %ld", result > 0 ? 1 : result);
        SAY("%s: call %ld, %s, op %d of %ld bytes, agrees %d, message %lu", stop, call, end, info.op, size, agrees, message_of(child));
        if (call == SYS_clone) T(registers.reg_arg0 == CLONE_UNTRACED);
    }
}

CASE(single_steps_pass_over_each_call) {
    pid_t child = traced_maker_of_calls(0);
    long steps = 0, code;
    for (unsigned long before = registers_of(child).reg_pc; !PT(PEEKTEXT, child, before, &code); steps++) {
        if (strcmp(GO(SINGLESTEP, child, 0), "stop 5, event 0")) break;
        unsigned long after = registers_of(child).reg_pc;
        if ((call_instruction)code == CALL_INSTRUCTION) SAY("call %ld, moved by %ld, %.18s", call_of(child), after - before, signal_of(child));
        before = after;
    }
    T(steps > 100);
}

CASE(a_call_is_changed_skipped_or_emulated) {
    pid_t child = TRACED(0, T(mkdirat(AT_FDCWD, "one", 0700)); T(mkdirat(AT_FDCWD, "two", 0700)); T(LEGACY(rmdir, "three")));
    run_to(child, SYS_mkdirat);
    SHOW(signal_of(child));
    MUST(SET_REGISTER(child, reg_arg1, "three"));
    SHOW(GO(SYSCALL, child, 0));
    MUST(SET_REGISTER(child, reg_result, 11));
    run_to(child, SYS_mkdirat);
    MUST(set_call(child, -1));
    MUST(SET_REGISTER(child, reg_result, 22));
    SHOW(GO(SYSCALL, child, 0));
    T(registers_of(child).reg_result);
    for (int turn = 0; turn < 2; turn++) SHOW(GO(SYSEMU, child, 0)), T(call_of(child)), MUST(SET_REGISTER(child, reg_result, 999));
    SHOW(GO(CONT, child, 0));
    SHOW(listing("."));
}

CASE(a_blocked_call_is_interrupted_and_restarts) {
    listen_here();
    pid_t child = CHILD(catch(SIGUSR1, 0); OK(accept(listener, NULL, NULL)); OK(accept(listener, NULL, NULL)));
    nap(100);
    MUST(PT(SEIZE, child, 0, PTRACE_O_TRACESYSGOOD));
    T(waitpid(child, NULL, WNOHANG));
    MUST(PT(INTERRUPT, child, 0, 0));
    SHOW(next_of(child));
    SHOW(signal_of(child));
    SAY("call %ld, result %lld", call_of(child), registers_of(child).reg_result);
    SHOW(GO(SYSCALL, child, 0));
    MUST(PT(SYSCALL, child, 0, 0));
    nap(100);
    MUST(kill(child, SIGUSR1));
    SHOW(next_of(child));
    SAY("call %ld, result %lld", call_of(child), registers_of(child).reg_result);
    SHOW(GO(CONT, child, 0));
    connect_soon();
    SHOW(GO(CONT, child, SIGUSR1));
}

CASE(seizing_interrupts_no_wait) {
    pid_t child = CHILD(T(epoll_wait(epoll_create(1), &(struct epoll_event){}, 1, 300)));
    nap(100);
    MUST(PT(SEIZE, child, 0, 0));
    SHOW(next_of(child));
}

CASE(an_exec_stops_at_the_programs_start) {
    for (int options = 0; options <= PTRACE_O_TRACEEXEC; options += PTRACE_O_TRACEEXEC) {
        pid_t child = TRACED(options, execl(own_path, "guest", "again", NULL));
        run_to(child, SYS_execve);
        SHOW(GO(SYSCALL, child, 0));
        if (options) T(message_of(child) == child), SHOW(GO(SYSCALL, child, 0));
        struct user_regs_struct registers = registers_of(child);
        SAY("call %ld, result %lld, others %lld", call_of(child), registers.reg_result, registers.reg_arg0 | registers.reg_arg1 | registers.reg_kept);
        unsigned long count, vector[64][2] = {}, values[64] = {};
        T(PT(PEEKDATA, child, registers.reg_sp, &count) ?: count);
        MUST(read(MUST(open(TEXT("/proc/%d/auxv", child), O_RDONLY)), vector, sizeof vector));
        for (int at = 0; vector[at][0]; at++) values[vector[at][0] % 64] = vector[at][1];
        T(registers.reg_pc - values[AT_BASE]);
        T(values[AT_ENTRY] - values[AT_PHDR]);
        SHOW(status_line(child, "SigBlk:"));
        SHOW(GO(SYSCALL, child, 0));
        if (!options) SHOW(signal_of(child)), SHOW(GO(SYSCALL, child, 0));
        T(call_of(child));
        SHOW(GO(CONT, child, 0));
    }
}

CASE(a_signal_during_an_exec_comes_after_it) {
    pid_t child = TRACED(PTRACE_O_TRACEEXEC, execl(own_path, "guest", "again", NULL));
    run_to(child, SYS_execve);
    MUST(kill(child, SIGWINCH) ?: kill(child, SIGSTOP));
    for (int stops = 0; stops < 4; stops++) SHOW(GO(CONT, child, 0)), SHOW(signal_of(child));
}

static void *return_at_once(void *unused) { return NULL; }

CASE(children_and_threads_are_traced_too) {
    int options = PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE | PTRACE_O_TRACEVFORKDONE;
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    for (int is_seized = 0; is_seized < 2; is_seized++) {
        pid_t child = CHILD({
            while (!atoi(status_line(getpid(), "TracerPid:"))) nap(1);
            nap(50);
            SHOW(ending(CHILD(_exit(1))));
            if (!vfork()) _exit(2);
            pthread_join(start(return_at_once), NULL);
        });
        if (is_seized) MUST(PT(SEIZE, child, 0, options));
        else MUST(PT(ATTACH, child, 0, 0)), next_of(child), MUST(PT(SETOPTIONS, child, 0, options)), MUST(PT(CONT, child, 0, 0));
        for (int kind = 0; kind < 3; kind++) {
            SHOW(next_of(child));
            pid_t made = message_of(child);
            SHOW(next_of(made));
            SHOW(signal_of(made));
            SHOW(GO(CONT, made, 0));
            if (kind == 1) SHOW(GO(CONT, child, 0)), T(message_of(child) == made);
            MUST(PT(CONT, child, 0, 0));
        }
        SHOW(next_of(child));
    }
}

CASE(a_group_stop_is_reported_and_can_be_listened_to) {
    pid_t child = TRACED(0, SAY("runs in spite of it"); listen_here(); connect_soon(); signal(SIGCHLD, SIG_IGN); OK(accept(listener, NULL, NULL)));
    SHOW(GO(CONT, child, SIGSTOP));
    SHOW(signal_of(child));
    T(waitpid(child, NULL, WUNTRACED | WNOHANG));
    SHOW(GO(CONT, child, 0));

    child = GRANDCHILD(idle(NULL));
    MUST(kill(child, SIGSTOP));
    await_state(child, 'T');
    MUST(PT(SEIZE, child, 0, 0));
    SHOW(next_of(child));
    T(PT(LISTEN, child, 0, 0));
    T(PT(CONT, child, 0, 0));
    MUST(PT(INTERRUPT, child, 0, 0));
    SHOW(next_of(child));
    T(PT(LISTEN, child, 0, 0));
    MUST(kill(child, SIGCONT));
    SHOW(next_of(child));
    SHOW(GO(CONT, child, 0));
    SHOW(GO(CONT, child, SIGSTOP));
    T(PT(DETACH, child, 0, 0));
    await_state(child, 'T');
    SHOW(status_line(child, "State:"));
    SHOW(status_line(child, "TracerPid:"));
    MUST(kill(child, SIGKILL));
}

static volatile siginfo_t last_info;
static void keep_info(int number, siginfo_t *info, void *context) { last_info = *info; }

CASE(a_tracer_without_children_waits_in_every_way) {
    // With Yama, only so may a sibling attach.
    pid_t other = CHILD(prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); setpgid(0, 0); nap(900); _exit(5));
    nap(50);
    SHOW(ending(CHILD({
        siginfo_t info;
        int how;
        MUST(sigaction(SIGCHLD, &(struct sigaction){.sa_sigaction = keep_info, .sa_flags = SA_SIGINFO}, NULL));
        T(wait(NULL));
        MUST(PT(ATTACH, other, 0, 0));
        for (int round = 0; round < 2; round++) {
            T(waitid(round ? P_PIDFD : P_ALL, round ? SYS(pidfd_open, other, 0) : 0, &info, WEXITED | WNOWAIT));
            SAY("code %d, status %d, right %d", info.si_code, info.si_status, info.si_pid == other);
        }
        SAY("code %d, status %d, right %d", last_info.si_code, last_info.si_status, last_info.si_pid == other);
        SHOW(signal_of(other));
        T(waitpid(0, NULL, WNOHANG));
        T(waitpid(-other, &how, 0) == other);
        SHOW(told(how));
        T(waitpid(-1, NULL, WNOHANG));
        T(waitid(P_PID, other, &info, WEXITED | WNOHANG) ?: info.si_pid);
        T(waitpid(-1, NULL, 1 << 20));
        MUST(PT(CONT, other, 0, 0));
        catch(SIGALRM, 0);
        tick_every(20000);
        T(wait(NULL));
        tick_every(0);
        T(waitid(P_PGID, other, &info, WEXITED));
        SAY("code %d, status %d, and by signal %d", info.si_code, info.si_status, last_info.si_code);
        T(wait(NULL));
    })));
    SHOW(ending(other));
}

CASE(a_tracer_can_be_traced) {
    pid_t middle = TRACED(0, {
        sigset_t all;
        sigfillset(&all);
        sigprocmask(SIG_BLOCK, &all, NULL);
        pid_t inner = TRACED(0, nap(50); _exit(4));
        SHOW(GO(CONT, inner, 0));
    });
    const char *stop;
    while (!strcmp(stop = GO(SYSCALL, middle, 0), "stop 5, event 0")) continue;
    SHOW(stop);
}

CASE(a_process_that_is_not_dumpable_is_closed_to_others) {
    if (!getuid()) MUST(setresgid(7, 7, 7) ?: setresuid(7, 7, 7));
    MUST(prctl(PR_SET_DUMPABLE, 0));
    pid_t child = CHILD(idle(NULL));
    struct iovec vector = {(void *)&word, 8};
    T(PT(ATTACH, child, 0, 0));
    T(process_vm_readv(child, &vector, 1, &vector, 1, 0));
    T(open(TEXT("/proc/%d/mem", child), O_RDONLY));
    MUST(kill(child, SIGKILL));
}

CASE(a_stop_that_is_called_off_during_an_exec_stops_nothing) {
    for (int round = 0; round < 30; round++) {
        pid_t child = TRACED(PTRACE_O_TRACEEXEC, execl(own_path, "guest", "again", NULL));
        run_to(child, SYS_execve);
        MUST(PT(CONT, child, 0, 0) ?: kill(child, SIGSTOP));
        usleep(round * 100);
        MUST(kill(child, SIGCONT));
        SHOW(next_of(child));
        MUST(PT(DETACH, child, 0, 0));
        SHOW(ending(child));
    }
}

CASE(a_skipped_call_keeps_its_result_after_a_detach) {
    pid_t child = TRACED(0, T(mkdirat(AT_FDCWD, "one", 0700)));
    run_to(child, SYS_mkdirat);
    MUST(set_call(child, -1) ?: SET_REGISTER(child, reg_result, 77));
    SHOW(GO(DETACH, child, 0));
}

CASE(a_parent_hears_of_a_group_stop_only_as_the_tracer) {
    for (int peeks = 0; peeks < 2; peeks++) {
        pid_t child = TRACED(0, idle(NULL));
        siginfo_t info;
        SHOW(GO(CONT, child, SIGSTOP));
        if (peeks) T(waitid(P_PID, child, &info, WSTOPPED | WNOWAIT | WNOHANG) ?: info.si_pid);
        else T(waitpid(child, &(int){0}, WUNTRACED | WCONTINUED | WNOHANG));
        MUST(kill(child, SIGKILL));
    }
}

CASE(seizing_cuts_no_write_short) {
    static char large[1 << 20];
    int ends[2];
    MUST(pipe(ends));
    pid_t child = CHILD(T(write(ends[1], large, sizeof large)));
    close(ends[1]);
    await_state(child, 'S');
    MUST(PT(SEIZE, child, 0, 0));
    nap(50);
    while (read(ends[0], large, sizeof large) > 0) continue;
    SHOW(next_of(child));
}
