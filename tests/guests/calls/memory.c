// Another process's memory: process_vm_readv, process_vm_writev and /proc/PID/mem.
#include <sys/personality.h>

#include "tracing.h"

#define VECTOR(base, length) (struct iovec){(void *)(base), length}

static char text[] = "abcdefgh";
static const char constant[] = "constant";

// It reads standard input at an address, checks its environment, or only stays.
int executed(int argc, char **argv) {
    char found[9] = {};
    if (!strcmp(argv[1], "stay")) idle(NULL);
    if (!strcmp(argv[1], "check")) return strcmp(getenv("WORD"), "clean") != 0;
    if (!strcmp(argv[1], "again")) {
        char *word = getenv("WORD"), *environment[] = {"WORD=clean", NULL};
        MUST(write(3, &word, sizeof word));
        nap(5);
        execve("/proc/self/exe", (char *[]){"guest", "check", NULL}, environment);
    }
    T(pread(0, found, 8, atol(argv[2])));
    SHOW(found);
    return 0;
}

// Three pages that can be written, only read, and not used at all, and then a gap.
static char *pages(void) {
    char *start = mmap(NULL, 4 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memset(start, 'p', 3 * PAGE);
    MUST(mprotect(start + PAGE, PAGE, PROT_READ) ?: mprotect(start + 2 * PAGE, PAGE, PROT_NONE) ?: munmap(start + 3 * PAGE, PAGE));
    return start;
}

CASE(vectors_are_copied_up_to_the_first_fault) {
    static char large[1 << 20];
    char *start = pages(), found[9] = {};
    pid_t child = TRACED(0, SHOW(text); T(large[sizeof large - 1]));
    struct iovec split[] = {VECTOR(found, 3), VECTOR(NULL, 0), VECTOR(found + 4, 4)}, both[] = {VECTOR(text + 6, 2), VECTOR(text, 8)};
    T(process_vm_readv(child, split, 3, both, 2, 0));
    SAY("%s %s", found, found + 4);
    T(process_vm_writev(child, &VECTOR("XYZ", 3), 1, both, 2, 0));
    T(process_vm_readv(child, &VECTOR(large, 4 * PAGE), 1, &VECTOR(start + 100, 4 * PAGE), 1, 0));
    T(process_vm_writev(child, &VECTOR(large, 4 * PAGE), 1, &VECTOR(start + 100, 4 * PAGE), 1, 0));
    T(process_vm_writev(child, &VECTOR(large, 1), 1, &VECTOR(constant, 1), 1, 0));
    large[sizeof large - 1] = 5;
    T(process_vm_writev(child, &VECTOR(large, sizeof large), 1, &VECTOR(large, sizeof large), 1, 0));
    T(process_vm_readv(getpid(), split, 1, both, 1, 0));
    T(process_vm_readv(child, &VECTOR(BAD_POINTER, 1), 1, both, 1, 0));
    T(process_vm_readv(child, BAD_POINTER, 1, both, 1, 0));
    T(process_vm_readv(child, split, 1, BAD_POINTER, 1, 0));
    T(process_vm_readv(child, split, 1, both, 1, 1));
    T(process_vm_readv(child, split, 1025, both, 1, 0));
    T(process_vm_readv(child, split, 1, &VECTOR(text, -1), 1, 0));
    T(process_vm_readv(INT_MAX, split, 0, both, 1, 0));
    T(process_vm_readv(INT_MAX, split, 1, both, 1, 0));
    T(process_vm_readv(0, split, 1, both, 1, 0));
    SHOW(GO(CONT, child, 0));
}

CASE(the_memory_file_ignores_protection) {
    char large[4 * PAGE], *start = pages(), found[9] = {};
    pid_t child = TRACED(0, SHOW(text); SAY("%.8s", start + PAGE - 4));
    int fd = MUST(open(TEXT("/proc/%d/mem", child), O_RDWR));
    SHOW(describe_status(fd_status(fd)));
    T(pread(fd, found, 8, (long)text));
    SHOW(found);
    T(lseek(fd, (long)text, SEEK_SET) == (long)text);
    T(read(fd, found, 2));
    T(write(fd, "12", 2));
    T(lseek(fd, -1, SEEK_CUR) - (long)text);
    T(read(dup(fd), found, 3));
    SHOW(found);
    T(lseek(fd, 0, SEEK_END));
    T(pwrite(fd, "across", 6, (long)start + PAGE - 3));
    T(pread(fd, large, sizeof large, (long)start + 5));
    T(pread(fd, found, 1, 0));
    T(pwrite(fd, found, 1, 0));
    T(pread(fd, BAD_POINTER, 1, (long)text));
    T(pread(fd, found, 0, 0));
    T(pwrite(MUST(open(TEXT("/proc/%d/mem", child), O_RDONLY)), found, 1, (long)text));
    T(pread(MUST(open(TEXT("/proc/%d/mem", child), O_WRONLY)), found, 1, (long)text));
    T(pread(MUST(open(TEXT("/proc/%d/mem", child), O_PATH)), found, 1, (long)text));
    SHOW(GO(CONT, child, 0));
    T(pread(fd, found, 1, (long)text));
}

static int own_fd;

static void *write_constant(void *unused) {
    while (!*(volatile int *)&own_fd) continue;
    return (void *)T(pwrite(own_fd, "C", 1, (long)constant));
}

CASE(a_memory_file_serves_threads_children_and_the_next_program) {
    pthread_t thread = start(write_constant);
    own_fd = MUST(open("/proc/self/mem", O_RDWR));
    pthread_join(thread, NULL);
    SAY("%c", *(volatile char *)constant);
    SHOW(ending(CHILD(dup2(own_fd, 0); execl(own_path, "guest", "read", TEXT("%ld", (long)text), NULL))));
}

CASE(a_memory_file_ends_with_an_exec) {
    pid_t child = TRACED(0, execl(own_path, "guest", "stay", NULL));
    int fd = MUST(open(TEXT("/proc/%d/mem", child), O_RDWR));
    SHOW(GO(CONT, child, 0));
    T(pwrite(fd, text, 1, registers_of(child).reg_sp));
    MUST(kill(child, SIGKILL));
}

// Without randomisation, both programs have their environment at about the same address.
CASE(a_write_that_races_an_exec_never_reaches_the_new_program) {
    int changed = 0;
    NEEDS(personality(ADDR_NO_RANDOMIZE) == -1 ? errno = ENOSYS, -1 : 0);
    for (int round = 0; round < 40; round++) {
        int ends[2], how;
        long word;
        MUST(pipe(ends));
        pid_t child = CHILD(dup2(ends[1], 3); execve("/proc/self/exe", (char *[]){"guest", "again", NULL}, (char *[]){"WORD=clean", NULL}));
        MUST(read(ends[0], &word, sizeof word));
        int fd = open(TEXT("/proc/%d/mem", child), O_RDWR);
        char seen = 0;
        // A slow opener may have the new program already, or none.
        int is_first = strstr(contents(TEXT("/proc/%d/cmdline", child)) + 6, "again") != NULL;
        if (is_first) MUST(fd);
        while (is_first && pread(fd, &seen, 1, word) > 0 && pwrite(fd, "d", 1, word) > 0) continue;
        MUST(waitpid(child, &how, 0));
        changed += how != 0;
        close(fd), close(ends[0]), close(ends[1]);
    }
    T(changed);
}
