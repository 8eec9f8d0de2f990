// System V shared memory, semaphores and message queues. Natively they are the host's, so each case removes its own.
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>

#include "cases.h"

#define NO_ID INT_MAX
#define OPS(...) (struct sembuf[]){__VA_ARGS__}, COUNT(((struct sembuf[]){__VA_ARGS__}))
#define MILLISECONDS(count) (&(struct timespec){0, (count) * 1000000})

static int id;
static key_t own_key(void) { return 0x5f000000 | getpid(); }
static const char *whose(pid_t pid) { return pid == getpid() ? "mine" : pid ? "another's" : "nobody's"; }

static const char *permissions(struct ipc_perm perm) {
    int is_mine = perm.uid == geteuid() && perm.cuid == geteuid() && perm.gid == getegid() && perm.cgid == getegid();
    return TEXT("mode %o, key %d, mine %d", perm.mode, perm.__key != 0, is_mine);
}

// The heading of a table in /proc/sysvipc, and some columns of the object's line.
static void show_listed(const char *kind, int columns) {
    FILE *table = fopen(TEXT("/proc/sysvipc/%s", kind), "r");
    char line[512];
    SAY("%s", fgets(line, sizeof line, table));
    for (int key, listed; fgets(line, sizeof line, table);)
        if (sscanf(line, "%d %d", &key, &listed) == 2 && listed == id) SAY("%d %.*s", key == own_key(), columns, line + 21);
}

int executed(int argc, char **argv) {
    raise(SIGSTOP);
    return 0;
}

static void exec_and_stop(void) { execl(own_path, own_path, "stop", NULL); }

// Shared memory

static const char *segment(void) {
    struct shmid_ds it;
    if (shmctl(id, IPC_STAT, &it)) return strerrorname_np(errno);
    return TEXT("%s, %zu bytes, %lu attached, creator %s, times %d%d%d", permissions(it.shm_perm), it.shm_segsz,
                it.shm_nattch, whose(it.shm_cpid), it.shm_atime > 0, it.shm_dtime > 0, it.shm_ctime > 0);
}

static long attached(void) {
    struct shmid_ds it;
    return shmctl(id, IPC_STAT, &it) ? -1 : (long)it.shm_nattch;
}

static char *attach(void *address, int flags) { return (char *)MUST(shmat(id, address, flags)); }
static int is_mapped(char *page) { return msync(page, PAGE, MS_ASYNC) == 0; }

CASE(a_segment_is_found_by_its_key) {
    T(shmget(own_key(), 100, 0600));
    T(shmget(own_key(), 0, IPC_CREAT | 0600));
    T(shmget(own_key(), -1, IPC_CREAT | 0600));
    id = MUST(shmget(own_key(), 100, IPC_CREAT | 0640));
    T(shmget(own_key(), 0, 0) == id);
    T(shmget(own_key(), 100, IPC_CREAT) == id);
    T(shmget(own_key(), 101, 0));
    T(shmget(own_key(), 100, IPC_CREAT | IPC_EXCL));
    T(shmget(own_key(), 100, 0700));
    SHOW(segment());
    show_listed("shm", 28);
    T(shmctl(id, SHM_STAT, &(struct shmid_ds){}) == id);
    T(shmctl(0, SHM_INFO, (void *)&(struct shm_info){}) >= id % 32768);
    T(shmctl(id, IPC_STAT, BAD_POINTER));
    T(shmctl(id, 99, NULL));
    T(shmctl(NO_ID, IPC_STAT, &(struct shmid_ds){}));
    T(shmctl(id, SHM_LOCK, NULL));
    T(shmctl(id, IPC_SET, &(struct shmid_ds){.shm_perm = {.uid = geteuid(), .gid = getegid(), .mode = 07400}}));
    SHOW(segment());
    OK(shmat(id, NULL, 0));
    OK(shmat(id, NULL, SHM_RDONLY | SHM_EXEC));
    T(shmctl(id, IPC_RMID, NULL));
    SHOW(segment());
    T(shmget(own_key(), 0, 0));
}

CASE(attachments_share_their_bytes) {
    id = MUST(shmget(IPC_PRIVATE, 100, 0600));
    char *writable = attach(NULL, 0), *readable = attach(NULL, SHM_RDONLY);
    MUST(shmctl(id, IPC_RMID, NULL));
    SHOW(ending(CHILD(strcpy(writable, "shared"), writable[PAGE - 1] = 7)));
    SHOW(readable);
    T(readable[PAGE - 1]);
    T(mprotect(readable, PAGE, PROT_READ | PROT_WRITE));
    SHOW(ending(CHILD(*readable = 0)));
    T(strstr(contents("/proc/self/maps"), " /SYSV00000000 (deleted)\n") != NULL);
    // No descriptor is left over.
    T(dup(0));
}

CASE(a_segment_is_attached_where_it_is_asked_for) {
    id = MUST(shmget(IPC_PRIVATE, 5 * PAGE, 0700));
    attach(NULL, SHM_EXEC);
    MUST(shmctl(id, IPC_RMID, NULL));
    char *place = mmap(NULL, 5 * PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    T(shmdt(place));
    OK(shmat(id, place, 0));
    OK(shmat(id, place + 1, SHM_REMAP));
    OK(shmat(id, NULL, SHM_REMAP));
    OK(shmat(NO_ID, NULL, 0));
    T(attach(place + 1, SHM_RND | SHM_REMAP) == place);
    T(shmdt(place + 1));
    T(shmdt(place + PAGE));
    T(shmdt(place));
    T(shmdt(place));
    T(attach(place, 0) == place);

    // A hole, another mapping and another protection leave three pieces.
    MUST(munmap(place, PAGE));
    MUST(mmap(place + 2 * PAGE, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
    MUST(mprotect(place + 4 * PAGE, PAGE, PROT_READ));
    T(attached());
    T(shmdt(place));
    for (int page = 0; page < 5; page++) T(is_mapped(place + page * PAGE));
    T(attached());
}

static void *rest(void *unused) { return pause(), NULL; }

CASE(attachments_are_counted_over_fork_exec_and_exit) {
    id = MUST(shmget(IPC_PRIVATE, 1, 0600));
    char *memory = attach(NULL, 0);
    start(rest);
    SHOW(segment());
    pid_t forked = CHILD(pause());
    T(attached());
    pid_t replaced = CHILD(exec_and_stop());
    SHOW(ending(replaced));
    T(attached());
    T(shmdt(memory));
    SHOW(segment());
    kill(forked, SIGKILL), kill(replaced, SIGKILL);
    // A zombie has nothing attached.
    MUST(waitid(P_PID, forked, &(siginfo_t){}, WEXITED | WNOWAIT));
    T(attached());
    T(shmctl(id, IPC_RMID, NULL));
}

CASE(a_removed_segment_lasts_until_its_last_attachment_ends) {
    id = MUST(shmget(own_key(), 1, IPC_CREAT | 0600));
    char *first = attach(NULL, 0);
    *first = 9;
    T(shmctl(id, IPC_RMID, NULL));
    SHOW(segment());
    T(shmget(own_key(), 0, 0));
    char *second = attach(NULL, 0);
    T(shmdt(first));
    T(*second);
    pid_t child = CHILD(pause());
    T(munmap(second, PAGE));
    T(attached());
    kill(child, SIGKILL);
    SHOW(ending(child));
    T(attached());
    OK(shmat(id, NULL, 0));
}

static void make_a_trapped_call(int number) { signals_seen += access(".", F_OK) == 0; }

// Every few calls, a signal comes whose handler makes a call of its own.
static void interrupt_often(void) {
    MUST(sigaction(SIGALRM, &(struct sigaction){.sa_handler = make_a_trapped_call}, NULL));
    tick_every(700);
}

CASE(signals_neither_fail_nor_repeat_an_attachment) {
    id = MUST(shmget(IPC_PRIVATE, 1, 0600));
    char *first = attach(NULL, 0);
    MUST(shmctl(id, IPC_RMID, NULL));
    interrupt_often();
    for (int round = 0; round < 200; round++) {
        char *memory = attach(NULL, 0);
        ++*memory;
        MUST(shmdt(memory));
    }
    tick_every(0);
    T(*first);
    T(attached());
    T(dup(0));
}

// Semaphores

static const char *values(void) {
    unsigned short all[3];
    return semctl(id, 0, GETALL, all) ? strerrorname_np(errno) : TEXT("%d %d %d", all[0], all[1], all[2]);
}

static void await_waiters(int index, int question, int count) {
    while (MUST(semctl(id, index, question)) != count) nap(1);
}

// A child whose exit status is the errno of its operations.
#define WAITER(...) CHILD(_exit(semop(id, OPS(__VA_ARGS__)) ? errno : 0))

CASE(a_set_is_read_and_changed) {
    T(semget(IPC_PRIVATE, 0, 0600));
    T(semget(IPC_PRIVATE, -1, 0600));
    id = MUST(semget(own_key(), 3, IPC_CREAT | 0600));
    T(semget(own_key(), 4, 0));
    T(semget(own_key(), 0, 0) == id);
    show_listed("sem", 17);
    SHOW(whose(semctl(id, 0, GETPID)));
    T(semctl(id, 0, SETALL, (unsigned short[]){1, 2, 32767}));
    T(semctl(id, 0, SETALL, (unsigned short[]){5, 5, 32768}));
    T(semctl(id, 1, SETVAL, 7));
    T(semctl(id, 1, SETVAL, -1));
    T(semctl(id, 3, SETVAL, 1));
    T(semctl(id, -1, GETVAL));
    T(semctl(id, 0, GETALL, BAD_POINTER));
    T(SYS(semctl, id, 0, 99, 0));
    SHOW(values());
    SHOW(whose(semctl(id, 0, GETPID)));
    struct semid_ds it;
    T(semctl(id, 0, IPC_STAT, &it));
    SAY("%s, %lu, times %d%d", permissions(it.sem_perm), it.sem_nsems, it.sem_otime > 0, it.sem_ctime > 0);
    it.sem_perm.mode = 0400;
    T(semctl(id, 0, IPC_SET, &it));
    T(semctl(id, 0, SETVAL, 0));
    T(semop(id, OPS({0, 1})));
    T(semop(id, OPS({0, 0, IPC_NOWAIT})));
    T(semctl(id, 0, IPC_RMID));
    SHOW(values());
}

CASE(operations_take_effect_together_or_not_at_all) {
    id = MUST(semget(IPC_PRIVATE, 3, 0600));
    T(semop(id, OPS({0, 2}, {0, -1}, {1, 0}, {2, 32767})));
    T(semop(id, OPS({0, -1}, {1, -1, IPC_NOWAIT})));
    T(semop(id, OPS({0, -1}, {2, 1})));
    T(semop(id, OPS({0, -1}, {3, 1})));
    T(semop(id, NULL, 0));
    T(semop(id, BAD_POINTER, 1));
    T(semop(id, BAD_POINTER, 1 << 20));
    T(semop(NO_ID, OPS({0, 1})));
    T(semtimedop(id, OPS({0, -1}, {1, -1}), MILLISECONDS(0)));
    T(semtimedop(id, OPS({0, -1}, {1, -1}), MILLISECONDS(20)));
    T(semtimedop(id, OPS({0, -1}), MILLISECONDS(1000)));
    SHOW(values());
    T(semctl(id, 1, GETNCNT));
    T(semctl(id, 0, IPC_RMID));
}

CASE(waiters_are_served_in_turn_by_the_call_that_frees_them) {
    id = MUST(semget(IPC_PRIVATE, 3, 0600));
    pid_t first = WAITER({0, -1}, {1, 1});
    await_waiters(0, GETNCNT, 1);
    pid_t second = WAITER({0, -1}, {2, 1});
    await_waiters(0, GETNCNT, 2);
    T(semop(id, OPS({0, 1})));
    T(semop(id, OPS({0, -1, IPC_NOWAIT})));
    SHOW(values());
    SHOW(ending(first));

    pid_t for_zero = WAITER({1, 0});
    await_waiters(1, GETZCNT, 1);
    T(semop(id, OPS({1, -1})) ?: semop(id, OPS({1, 1})));
    SHOW(ending(for_zero));

    pid_t killed = WAITER({2, -1});
    await_waiters(2, GETNCNT, 1);
    kill(killed, SIGKILL);
    SHOW(ending(killed));
    T(semctl(id, 2, SETVAL, 1));
    SHOW(values());
    T(semctl(id, 0, IPC_RMID));
    SHOW(ending(second));
}

static void *take_with_undo(void *unused) { return semop(id, OPS({0, -1, SEM_UNDO})), NULL; }

CASE(an_exit_undoes_operations) {
    id = MUST(semget(IPC_PRIVATE, 3, 0600));
    MUST(semctl(id, 0, SETALL, (unsigned short[]){2, 0, 0}));
    pid_t holder = CHILD({
        pthread_join(start(take_with_undo), NULL);
        MUST(semop(id, OPS({0, -1, SEM_UNDO}, {1, 5, SEM_UNDO}, {2, 3, SEM_UNDO})));
        ending(CHILD());
        exec_and_stop();
    });
    SHOW(ending(holder));
    SHOW(values());
    // An undo stops at zero, and setting a value cancels it.
    T(semop(id, OPS({1, -4})));
    T(semctl(id, 2, SETVAL, 9));
    pid_t waiter = WAITER({0, -1});
    await_waiters(0, GETNCNT, 1);
    kill(holder, SIGKILL);
    SHOW(ending(waiter));
    SHOW(ending(holder));
    SHOW(values());
    SHOW(ending(WAITER({2, -9, SEM_UNDO})));
    SHOW(values());
    T(semop(id, OPS({1, 32767, SEM_UNDO}, {1, -32767}, {1, 2, SEM_UNDO})));
    T(semctl(id, 0, IPC_RMID));
}

static long milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

CASE(only_a_handler_interrupts_a_semaphore_wait) {
    id = MUST(semget(IPC_PRIVATE, 3, 0600));
    catch(SIGALRM, SA_RESTART);
    tick_every(20000);
    T(semop(id, OPS({0, -1})));
    // An equal call that follows an interrupted one does not inherit its deadline.
    struct sembuf take = {0, -1};
    struct timespec timeout = {0, 100000000};
    semtimedop(id, &take, 1, &timeout);
    for (long started = milliseconds(); milliseconds() - started < 100;) continue;
    timeout.tv_sec = 1000;
    T(semtimedop(id, &take, 1, &timeout));
    signal(SIGALRM, SIG_IGN);
    long started = milliseconds();
    T(semtimedop(id, &take, 1, MILLISECONDS(100)));
    T(milliseconds() - started >= 100);
    T(semctl(id, 0, GETNCNT));
    T(semctl(id, 0, IPC_RMID));
}

#define DESPITE_SIGNALS(...) MUST(TEMP_FAILURE_RETRY(__VA_ARGS__))

CASE(signals_neither_lose_nor_repeat_an_operation) {
    id = MUST(semget(IPC_PRIVATE, 3, 0600));
    pid_t partner = CHILD({
        interrupt_often();
        for (int round = 0; round < 500; round++) DESPITE_SIGNALS(semop(id, OPS({0, -1}, {1, 1}, {2, 1})));
    });
    interrupt_often();
    for (int round = 0; round < 500; round++) {
        DESPITE_SIGNALS(semop(id, OPS({0, 1})));
        DESPITE_SIGNALS(semop(id, OPS({1, -1})));
    }
    tick_every(0);
    SHOW(ending(partner));
    SHOW(values());
    T(semctl(id, 0, IPC_RMID));
}

// Message queues

static struct {
    long type;
    char text[8192];
} message;

static int post(long type, const char *text, int flags) {
    message.type = type;
    return msgsnd(id, &message, strlen(strcpy(message.text, text)), flags);
}

static const char *fetch(size_t size, long type, int flags) {
    long length = msgrcv(id, &message, size, type, flags);
    return length < 0 ? strerrorname_np(errno) : TEXT("%ld %.*s", message.type, (int)length, message.text);
}

static const char *queue(void) {
    struct msqid_ds it;
    if (msgctl(id, IPC_STAT, &it)) return strerrorname_np(errno);
    return TEXT("%s, %lu messages, %lu of %lu bytes, sent %s, received %s, times %d%d", permissions(it.msg_perm), it.msg_qnum,
                it.msg_cbytes, it.msg_qbytes, whose(it.msg_lspid), whose(it.msg_lrpid), it.msg_stime > 0, it.msg_rtime > 0);
}

static int resize(size_t bytes) {
    struct msqid_ds it;
    return msgctl(id, IPC_STAT, &it) ?: (it.msg_qbytes = bytes, msgctl(id, IPC_SET, &it));
}

CASE(messages_are_chosen_by_type) {
    id = MUST(msgget(own_key(), IPC_CREAT | 0600));
    MUST(resize(100));
    SHOW(queue());
    const char *texts[] = {"three", "two", "one", "three again", "two again", ""};
    for (int i = 0; i < 6; i++) T(post(3 - i % 3, texts[i], 0));
    SHOW(queue());
    show_listed("msg", 29);
    SHOW(fetch(99, 2, 0));
    SHOW(fetch(99, -2, 0));
    SHOW(fetch(99, 3, MSG_EXCEPT));
    SHOW(fetch(99, 4, IPC_NOWAIT));
    SHOW(fetch(2, 0, 0));
    SHOW(fetch(2, 0, MSG_NOERROR));
    SHOW(fetch(99, LONG_MIN, 0));
    SHOW(fetch(-1, 0, 0));
    SHOW(queue());
    T(post(0, "", 0));
    T(msgsnd(id, BAD_POINTER, 1, 0));
    T(msgsnd(NO_ID, &(long){1}, 0, 0));
    T(msgsnd(id, &(long){1}, INT_MAX + 1l, 0));
    T(msgrcv(id, BAD_POINTER, 99, 0, 0));
    SHOW(queue());
    T(resize(INT_MAX));
    T(msgctl(id, IPC_RMID, NULL));
    SHOW(queue());
}

CASE(a_message_is_copied_by_its_position) {
    id = MUST(msgget(IPC_PRIVATE, 0600));
    MUST(post(1, "first", 0) ?: post(2, "second", 0));
    int has_copy = msgrcv(id, &message, 99, 0, MSG_COPY | IPC_NOWAIT) >= 0 || errno != ENOSYS;
    SHOW(fetch(99, 1, MSG_COPY | IPC_NOWAIT));
    SHOW(fetch(99, 2, MSG_COPY | IPC_NOWAIT));
    SHOW(fetch(1, 0, MSG_COPY | IPC_NOWAIT));
    SHOW(fetch(99, 0, MSG_COPY));
    SHOW(fetch(99, 0, 0));
    T(msgctl(id, IPC_RMID, NULL));
    NEEDS(has_copy ? 0 : (errno = ENOSYS, -1));
}

CASE(senders_and_receivers_wait) {
    id = MUST(msgget(IPC_PRIVATE, 0600));
    MUST(resize(4));
    T(post(1, "full", 0));
    T(post(1, "x", IPC_NOWAIT));
    catch(SIGALRM, SA_RESTART);
    tick_every(20000);
    T(post(1, "x", 0));
    SHOW(fetch(99, 2, 0));
    tick_every(0);

    pid_t sender = CHILD(MUST(post(2, "next", 0) ?: post(3, "longer", 0)));
    nap(20);
    SHOW(fetch(99, 0, 0));
    SHOW(fetch(99, 0, 0));
    nap(20);
    T(resize(6));
    SHOW(fetch(99, 3, 0));
    SHOW(ending(sender));

    // The error depends on whether the child is waiting yet.
    pid_t receiver = CHILD(fetch(99, 0, 0), _exit(errno == EIDRM || errno == EINVAL));
    nap(20);
    T(msgctl(id, IPC_RMID, NULL));
    SHOW(ending(receiver));
}

CASE(signals_neither_lose_nor_reorder_messages) {
    id = MUST(msgget(IPC_PRIVATE, 0600));
    MUST(resize(2));
    pid_t sender = CHILD({
        interrupt_often();
        for (long type = 1; type <= 1000; type++) DESPITE_SIGNALS(post(type, "", 0));
    });
    interrupt_often();
    int in_order = 0;
    for (long type = 1; type <= 1000; type++) DESPITE_SIGNALS(msgrcv(id, &message, 0, 0, 0)), in_order += message.type == type;
    tick_every(0);
    T(in_order);
    SHOW(ending(sender));
    SHOW(queue());
    T(msgctl(id, IPC_RMID, NULL));
}
