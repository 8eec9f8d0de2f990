// Takes as much of one resource as it can, up to a cap of its own, so that a failing limit harms nothing.
//
//     runaway WHAT CAP
//
// Prints how far it got and the error that stopped it. Sizes are in MiB.
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <mqueue.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB (1 << 20)
// No process of this program lives longer.
#define LIFETIME 100

static char chunk[MIB];

static void *rest(void *unused) {
    for (;;) pause();
    return NULL;
}

static int start_thread(void *(*body)(void *)) {
    pthread_t thread;
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 64 << 10);
    return (errno = pthread_create(&thread, &small, body, NULL)) ? -1 : 0;
}

static int touch(int flags, int fd) {
    char *memory = mmap(NULL, MIB, PROT_READ | PROT_WRITE, flags, fd, 0);
    return memory == MAP_FAILED ? -1 : (memset(memory, 1, MIB), 0);
}

static int append(int fd) {
    for (size_t left = MIB; left;) {
        ssize_t count = write(fd, chunk, left);
        if (count < 0) return -1;
        left -= count;
    }
    return 0;
}

static int create(long number) {
    char name[32];
    snprintf(name, sizeof name, "file-%ld", number);
    return open(name, O_RDWR | O_CREAT, 0600);
}

static void *open_fifo(void *unused) {
    open("fifo", O_RDONLY);
    return NULL;
}

static void *stat_for_ever(void *unused) {
    for (struct stat found;;) stat("/usr/bin", &found);
    return NULL;
}

// Each takes one more unit, and returns a negative number if it cannot.

static int processes(long step) {
    pid_t child = fork();
    if (child == 0) alarm(LIFETIME), rest(NULL);
    return child;
}

static int zombies(long step) {
    siginfo_t ended;
    pid_t child = fork();
    if (child == 0) _exit(0);
    return child < 0 ? -1 : waitid(P_PID, child, &ended, WEXITED | WNOWAIT);
}

// Every process forks at every step, whatever failed before, so the cap is an exponent.
static int bomb(long step) {
    if (fork() == 0) alarm(LIFETIME), close(STDOUT_FILENO);
    return 0;
}

static int threads(long step) { return start_thread(rest); }
static int private_memory(long step) { return touch(MAP_PRIVATE | MAP_ANONYMOUS, -1); }
static int shared_memory(long step) { return touch(MAP_SHARED | MAP_ANONYMOUS, -1); }

static int paged_out(int flags) {
    char *memory = mmap(NULL, MIB, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0);
    return memory == MAP_FAILED ? -1 : madvise(memset(memory, 1, MIB), MIB, MADV_PAGEOUT);
}

static int swapped_private(long step) { return paged_out(MAP_PRIVATE); }
static int swapped_shared(long step) { return paged_out(MAP_SHARED); }

// With MAP_NORESERVE, Linux grants this even if the host has no huge pages.
static int huge_pages(long step) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB | MAP_NORESERVE;
    return mmap(NULL, 2 * MIB, PROT_READ | PROT_WRITE, flags, -1, 0) == MAP_FAILED ? -1 : 0;
}

static int memfd(long step) {
    static int fd;
    if (step == 0) fd = memfd_create("runaway", 0);
    return append(fd);
}

static int one_file(long step) {
    static int fd;
    if (step == 0) fd = create(0);
    return append(fd);
}

static int many_files(long step) {
    int fd = create(step);
    return fd < 0 || append(fd) ? -1 : close(fd);
}

static int unlinked_file(long step) {
    static int fd;
    if (step == 0) fd = create(0), unlink("file-0");
    return append(fd);
}

// Leaves each file with no name and no descriptor.
static int mapped_files(long step) {
    int fd = create(0);
    if (fd < 0 || unlink("file-0") || append(fd)) return -1;
    return mmap(NULL, 1, PROT_READ, MAP_SHARED, fd, 0) == MAP_FAILED ? -1 : close(fd);
}

// Fills a hole through a mapping, where no error can be returned.
static int sparse_file(long step) {
    static int fd;
    if (step == 0) fd = create(0), ftruncate(fd, 4096L * MIB);
    char *memory = mmap(NULL, MIB, PROT_WRITE, MAP_SHARED, fd, step * MIB);
    return memory == MAP_FAILED ? -1 : munmap(memset(memory, 1, MIB), MIB);
}

static int empty_files(long step) {
    int fd = create(step);
    return fd < 0 ? -1 : close(fd);
}

static int deep_directories(long step) { return mkdir("deeper", 0700) ? -1 : chdir("deeper"); }
static int output(long step) { return append(STDOUT_FILENO); }
static int sockets(long step) { return socket(AF_UNIX, SOCK_STREAM, 0); }
static int trapped_calls(long step) { return start_thread(stat_for_ever); }

static int blocked_opens(long step) {
    if (step == 0) mkfifo("fifo", 0600);
    return start_thread(open_fifo);
}

// Outside a sandbox, System V objects would outlast the program.

static int empty_segments(long step) { return shmget(IPC_PRIVATE, 1, 0600); }
static int semaphore_sets(long step) { return semget(IPC_PRIVATE, 32000, 0600); }

// Leaves each segment in no page table.
static int segments(long step) {
    char *memory = shmat(shmget(IPC_PRIVATE, MIB, 0600), NULL, 0);
    return memory == (void *)-1 ? -1 : shmdt(memset(memory, 1, MIB));
}

static int messages(long step) {
    int queue = msgget(IPC_PRIVATE, 0600);
    return queue < 0 ? -1 : msgsnd(queue, memset(chunk, 1, sizeof(long)), 8192, 0);
}

static int removed_segments(long step) {
    int id = shmget(IPC_PRIVATE, MIB, 0600);
    char *memory = shmat(id, NULL, 0);
    return memory == (void *)-1 || shmctl(id, IPC_RMID, NULL) ? -1 : munmap(memset(memory, 1, MIB), MIB);
}

static int unlinked_queues(long step) {
    mqd_t queue = mq_open("/runaway", O_CREAT | O_RDWR, 0600, &(struct mq_attr){0, 1, 1});
    return queue < 0 ? -1 : mq_unlink("/runaway");
}

static int closed_queues(long step) { return unlinked_queues(step) ?: close_range(3, ~0u, 0); }

// Each child waits with as many operations as a call can have. Its error is its exit status.
static int semaphore_waiters(long step) {
    static struct sembuf operations[500] = {{0, -1}};
    static int set;
    if (step == 0) set = semget(IPC_PRIVATE, 1, 0600);
    if (fork() == 0) semop(set, operations, 500), _exit(errno);
    for (int status; semctl(set, 0, GETNCNT) == step; usleep(1000))
        if (waitpid(-1, &status, WNOHANG) > 0) return errno = WEXITSTATUS(status), -1;
    return 0;
}

#define WAY(name) {#name, name}
static const struct {
    const char *name;
    int (*take)(long step);
} ways[] = {
    WAY(processes),     WAY(zombies),      WAY(bomb),        WAY(threads),     WAY(private_memory),
    WAY(shared_memory), WAY(memfd),        WAY(one_file),    WAY(many_files),  WAY(unlinked_file),
    WAY(mapped_files),  WAY(sparse_file),  WAY(empty_files), WAY(deep_directories), WAY(output),
    WAY(sockets),       WAY(trapped_calls), WAY(blocked_opens), WAY(swapped_private), WAY(swapped_shared),
    WAY(huge_pages),
    WAY(segments),      WAY(empty_segments), WAY(removed_segments), WAY(semaphore_sets), WAY(semaphore_waiters),
    WAY(messages),      WAY(unlinked_queues), WAY(closed_queues),
};

int main(int argc, char **argv) {
    alarm(LIFETIME);
    for (size_t way = 0; argc >= 3 && way < sizeof ways / sizeof *ways; way++) {
        if (strcmp(argv[1], ways[way].name)) continue;
        long step = 0, cap = atol(argv[2]);
        while (step < cap && ways[way].take(step) >= 0) step++;
        dprintf(STDOUT_FILENO, "%ld %s\n", step, step < cap ? strerrorname_np(errno) : "done");
        // A third argument keeps what was taken until the sandbox ends.
        if (argc > 3) rest(NULL);
        return 0;
    }
    errx(2, "usage: runaway WHAT CAP [keep]");
}
