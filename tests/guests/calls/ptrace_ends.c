// The death of a tracer or of its tracee, in each state.
#include "tracing.h"

enum { RUNNING, ASLEEP, SIGNALLED, UNWAITED, ENTERING, LEAVING, FORKING, EXECUTED, INTERRUPTED, GROUP_STOPPED, LISTENING, EXITING, STATES };

static volatile int *orders;

int executed(int argc, char **argv) { idle(NULL); }

static void obey(int state) {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    mkfifo("fifo", 0600);
    for (orders[0] = 1; !orders[1];) continue;
    if (state == ASLEEP) open("fifo", O_RDONLY);
    if (state == ENTERING || state == LEAVING) SYS(getppid);
    if (state == FORKING) waitpid(CHILD(), NULL, 0);
    if (state == EXECUTED) execl(own_path, "guest", "again", NULL);
    if (state == EXITING) _exit(3);
    while (state == RUNNING) continue;
    idle(NULL);
}

static pid_t start_obeying(int state) {
    orders = mmap(NULL, 8, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t tracee = CHILD(obey(state));
    while (!orders[0]) nap(1);
    return tracee;
}

static void bring_to(int state, pid_t tracee, int options) {
    MUST(PT(SEIZE, tracee, 0, options | PTRACE_O_TRACEFORK | PTRACE_O_TRACEEXEC | (state == EXITING) * PTRACE_O_TRACEEXIT));
    MUST(PT(INTERRUPT, tracee, 0, 0));
    next_of(tracee);
    orders[1] = 1;
    if (state == INTERRUPTED) return;
    if (state == ENTERING || state == LEAVING) {
        run_to(tracee, SYS_getppid);
        if (state == LEAVING) GO(SYSCALL, tracee, 0);
        return;
    }
    MUST(PT(CONT, tracee, 0, 0));
    if (state == RUNNING || state == ASLEEP) return nap(50);
    if (state == SIGNALLED || state == UNWAITED) MUST(kill(tracee, SIGTERM));
    if (state == UNWAITED) return await_state(tracee, 't');
    if (state == GROUP_STOPPED || state == LISTENING) MUST(kill(tracee, SIGSTOP)), next_of(tracee), MUST(PT(CONT, tracee, 0, SIGSTOP));
    SHOW(next_of(tracee));
    if (state == LISTENING) MUST(PT(LISTEN, tracee, 0, 0));
}

static const char *fate_of(pid_t tracee) {
    const char *last = "";
    // Its state counts once it has stayed the same for a while.
    for (int steady = 0; steady < 15 && *last != 'Z'; nap(10)) {
        char *now = strdup(status_line(tracee, "State:"));
        steady = strcmp(now, last) ? 0 : steady + 1, last = now;
    }
    char *tracer = strdup(status_line(tracee, "TracerPid:"));
    kill(tracee, SIGABRT), kill(tracee, SIGCONT);
    int how;
    MUST(waitpid(tracee, &how, 0));
    return TEXT("%s, traced by %s, then %s", last, tracer, told(how));
}

CASE(a_tracee_goes_on_when_its_tracer_dies) {
    for (int state = 0; state < STATES; state++) {
        pid_t tracee = start_obeying(state);
        ending(CHILD(bring_to(state, tracee, 0); kill(getpid(), SIGKILL)));
        SAY("%d: %s", state, fate_of(tracee));
    }
}

CASE(a_tracee_can_be_made_to_die_with_its_tracer) {
    for (int state = 0; state < STATES; state++) {
        pid_t tracee = start_obeying(state);
        ending(CHILD(bring_to(state, tracee, PTRACE_O_EXITKILL)));
        SAY("%d: %s", state, fate_of(tracee));
    }
}

static void kill_in(int state, pid_t tracee, int options) {
    bring_to(state, tracee, options);
    MUST(kill(tracee, SIGKILL));
    if (state == EXITING) MUST(PT(CONT, tracee, 0, 0));
    // Its old stop may be reported until it has run.
    nap(30);
    for (const char *next = "stop"; strstr(next, "stop"); PT(CONT, tracee, 0, 0)) SAY("%d: %s", state, next = next_of(tracee));
    SHOW(next_of(tracee));
    T(PT(CONT, tracee, 0, 0));
}

CASE(a_parent_hears_of_its_tracees_death) {
    for (int state = 0; state < STATES; state++) kill_in(state, start_obeying(state), 0);
}

CASE(a_tracer_and_the_parent_both_hear_of_a_death) {
    for (int state = 0; state < STATES; state++) {
        pid_t tracee = start_obeying(state);
        ending(CHILD(kill_in(state, tracee, PTRACE_O_TRACEEXIT)));
        SHOW(ending(tracee));
    }
}

static void *exit_soon(void *unused) {
    nap(50);
    _exit(6);
}

static void *execute_soon(void *unused) {
    nap(50);
    return (void *)(long)execl(own_path, "guest", "again", NULL);
}

// Returns the child, whose second thread has been resumed too.
static pid_t with_thread(void *(*run)(void *), pid_t *thread) {
    pid_t child = TRACED(PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXEC, start(run); idle(NULL));
    GO(CONT, child, 0);
    next_of(*thread = message_of(child));
    MUST(PT(CONT, *thread, 0, 0));
    return child;
}

CASE(a_leader_is_reported_after_its_threads) {
    for (int is_late = 0; is_late < 2; is_late++) {
        pid_t thread, child = with_thread(exit_soon, &thread);
        nap(200 * is_late);
        for (int how, found; (found = waitpid(-1, &how, __WALL)) > 0;) SAY("%s: %s", found == child ? "leader" : "thread", told(how));
    }
}

CASE(a_threads_exec_takes_the_place_of_a_stopped_leader) {
    pid_t thread, child = with_thread(execute_soon, &thread);
    SHOW(next_of(-1));
    T(message_of(child) == thread);
    SHOW(next_of(thread));
    T(PT(KILL, child, 0, 0));
    SHOW(next_of(-1));
    SHOW(next_of(-1));
}

static pid_t shared;

static void *seize_and_return(void *unused) { return (void *)MUST(PT(SEIZE, shared, 0, 0)); }

CASE(a_link_ends_with_the_tracing_thread) {
    shared = CHILD(idle(NULL));
    pthread_join(start(seize_and_return), NULL);
    SAY("%s", fate_of(shared));
}

CASE(a_dead_tracee_stays_until_its_tracer_has_waited) {
    pid_t thread, child = with_thread(exit_soon, &thread);
    await_state(thread, 'Z');
    SHOW(status_line(thread, "State:"));
    T(tgkill(child, thread, 0));
    SHOW(next_of(thread));
    SHOW(next_of(child));
}

CASE(a_leader_that_exits_alone_lets_go_and_cannot_be_attached) {
    pid_t tracee = start_obeying(INTERRUPTED), tracer = CHILD(start(idle); bring_to(INTERRUPTED, tracee, 0); SYS(exit, 0));
    await_state(tracer, 'Z');
    SAY("%s", fate_of(tracee));
    T(PT(ATTACH, tracer, 0, 0));
    MUST(kill(tracer, SIGKILL));
}

CASE(a_released_tracee_is_stopped_only_by_a_group_stop) {
    for (int listens = 0; listens < 2; listens++) {
        int state = listens ? INTERRUPTED : GROUP_STOPPED;
        pid_t tracee = start_obeying(state);
        ending(CHILD(bring_to(state, tracee, 0); MUST(listens ? PT(LISTEN, tracee, 0, 0) : PT(CONT, tracee, 0, 0)); nap(20)));
        SAY("%s", fate_of(tracee));
    }
}
