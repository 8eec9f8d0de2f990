// Open files, listings, locks and mappings.
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "cases.h"

static char buffer[4096];

CASE(open_keeps_its_flags) {
    int flags[] = {O_RDONLY, O_WRONLY | O_APPEND, O_RDWR | O_NONBLOCK, O_RDONLY | O_CLOEXEC, O_WRONLY | O_SYNC};
    int kept = O_ACCMODE | O_APPEND | O_NONBLOCK | O_SYNC;
    for (size_t i = 0; i < COUNT(flags); i++) {
        int fd = T(open("file", flags[i]));
        T(fcntl(fd, F_GETFL) & kept);
        T(fcntl(fd, F_GETFD));
        T(read(fd, buffer, 1));
        T(write(fd, "!", 1));
    }
    SHOW(contents("file"));
    T(fcntl(open("dir", O_RDONLY | O_CLOEXEC), F_GETFD));
    close(4);
    T(open("dir", O_RDONLY));
    T(open("file", 1 << 30));
}

CASE(each_open_has_its_own_offset) {
    int first = open("file", O_RDONLY), second = open("file", O_RDONLY), copy = dup(first);
    T(read(first, buffer, 2));
    SHOW(read_text(copy));
    SHOW(read_text(second));
    SHOW(read_text(open(fd_path(first), O_RDONLY)));
}

CASE(the_descriptor_limit_holds) {
    MUST(setrlimit(RLIMIT_NOFILE, &(struct rlimit){4, 4}));
    T(open("file", O_RDONLY));
    T(open("file", O_RDONLY));
    T(open("dir", O_RDONLY));
    SHOW(describe("file"));
    close(3);
    T(open("dir", O_RDONLY));
}

CASE(a_removed_file_lives_while_open) {
    int fd = open("file", O_RDWR), reader = open("other", O_RDONLY);
    T(unlink("file"));
    T(write(fd, "J", 1));
    for (int i = 0; i < 50; i++) put(TEXT("filler%d", i), "", 0600);
    SHOW(describe_status(fd_status(fd)));
    T(fchmod(fd, 0640));
    SHOW(describe_status(fd_status(fd)));
    SHOW(relative(target(fd_path(fd))));
    SHOW(contents(fd_path(fd)));
    T(linkat(AT_FDCWD, fd_path(fd), AT_FDCWD, "back", AT_SYMLINK_FOLLOW));
    T(rename("dir/inner", "other"));
    SHOW(read_text(reader));
    SHOW(describe_status(fd_status(reader)));
}

CASE(a_descriptor_knows_its_name) {
    int file = open("dirlink/inner", O_RDONLY), directory = open("dir/sub", O_RDONLY), path = open("link", O_PATH | O_NOFOLLOW);
    SHOW(relative(target(fd_path(file))));
    T(rename("dir", "moved"));
    SHOW(relative(target(fd_path(file))));
    T(rename("moved/inner", "outer"));
    SHOW(relative(target(fd_path(file))));
    SHOW(relative(target(fd_path(directory))));
    SHOW(relative(target(fd_path(path))));
    SHOW(listing(TEXT("%s/..", fd_path(directory))));
    SHOW(contents(TEXT("/dev/fd/%d", file)));
    T(open(fd_path(file), O_RDONLY | O_NOFOLLOW));
    T(open(TEXT("%s/", fd_path(file)), O_RDONLY));
    T(open(fd_path(path), O_RDONLY));
    T(chmod(fd_path(file), 0600));
    SHOW(describe("outer"));
}

CASE(a_temporary_file_can_be_given_a_name) {
    NEEDS(open("dir", O_TMPFILE | O_RDWR, 0666));
    int fd = 3, never = open(".", O_TMPFILE | O_WRONLY | O_EXCL, 0600);
    T(write(fd, "temporary", 9));
    SHOW(describe_status(fd_status(fd)));
    SHOW(listing("dir"));
    T(linkat(AT_FDCWD, fd_path(fd), AT_FDCWD, "named", AT_SYMLINK_FOLLOW));
    SHOW(describe("named"));
    SHOW(contents("named"));
    T(linkat(AT_FDCWD, fd_path(never), AT_FDCWD, "never", AT_SYMLINK_FOLLOW));
    T(open(".", O_TMPFILE | O_RDONLY, 0600));
    T(open(".", O_TMPFILE | O_RDWR | O_CREAT, 0600));
    T(open("file", O_TMPFILE | O_RDWR, 0600));
    T(chmod("empty", 0500) ?: open("empty", O_TMPFILE | O_RDWR, 0600));
}

CASE(a_path_descriptor_only_names) {
    MUST(chmod("file", 0));
    int fd = T(open("file", O_PATH)), directory = open("dir", O_PATH);
    OK(read(fd, buffer, 1) < 0);
    T(write(fd, "x", 1));
    T(SYS(getdents64, directory, buffer, sizeof buffer));
    SHOW(describe_status(fd_status(dup(fd))));
    SHOW(contents(fd_path(fd)));
    T(chmod("file", 0400));
    SHOW(contents(fd_path(fd)));
    SHOW(listing(fd_path(directory)));
}

CASE(a_path_descriptor_is_not_open) {
    const char *paths[] = {"file", "dir"};
    for (size_t i = 0; i < COUNT(paths); i++) {
        int fd = open(paths[i], O_PATH);
        T(read(fd, buffer, 1));
        T(flock(fd, LOCK_SH));
        T(fcntl(fd, F_OFD_SETLK, &(struct flock){F_UNLCK}));
        T(fcntl(fd, F_GETLEASE));
        T(ioctl(fd, TIOCSTI, buffer));
        T(fallocate(fd, 0, 0, 1));
        T(syncfs(fd));
        T(listen(fd, 1));
        T(getsockname(fd, (void *)buffer, &(socklen_t){16}));
        T(SYS(inotify_add_watch, fd, "file", 1));
        T(SYS(inotify_rm_watch, fd, 1));
        T(SYS(flistxattr, fd, NULL, 0));
    }
}

int executed(int argc, char **argv) {
    raise(SIGSTOP);
    return 0;
}

CASE(a_running_program_cannot_be_written) {
    close(copy_self_to(MUST(creat("program", 0755))));
    pid_t child = CHILD(execl("program", "program", NULL));
    SHOW(ending(child));
    T(open("program", O_WRONLY));
    T(open("program", O_RDONLY | O_TRUNC));
    T(truncate("program", 0));
    T(link("program", "twin") ?: creat("twin", 0755));
    OK(open("program", O_RDONLY));
    MUST(kill(child, SIGKILL));
    SHOW(ending(child));
    OK(open("program", O_WRONLY));
}

CASE(a_directory_is_not_a_file) {
    int fd = open("dir", O_RDONLY);
    T(read(fd, buffer, 1));
    T(write(fd, "x", 1));
    T(fsync(fd));
    T(flock(fd, LOCK_EX));
    T(mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, fd, 0));
    T(isatty(fd) ?: -1);
}

static int count_entries(int fd, size_t room) {
    int count = 0;
    for (long size; (size = MUST(SYS(getdents64, fd, buffer, room))) > 0;)
        for (long at = 0; at < size; at += ((struct dirent64 *)(buffer + at))->d_reclen) count++;
    return count;
}

CASE(listings_have_a_cursor) {
    int fd = open(".", O_RDONLY), copy = dup(fd), removed = open("empty", O_RDONLY);
    SHOW(listing("."));
    T(SYS(getdents64, fd, buffer, 8));
    T(SYS(getdents64, fd, BAD_POINTER, 4096));
    T(SYS(getdents64, open("file", O_RDONLY), buffer, 4096));
    T(SYS(getdents64, BAD_FD, buffer, 4096));
    T(count_entries(fd, 32));
    T(count_entries(copy, 4096));
    T(count_entries(open(".", O_RDONLY), 4096));
    put("new", "", 0644);
    T(lseek(copy, 0, SEEK_SET));
    T(count_entries(fd, 100));
    T(LEGACY(getdents, open("dir", O_RDONLY), buffer, sizeof buffer));
    T(rmdir("empty") ?: SYS(getdents64, removed, buffer, sizeof buffer));
}

CASE(listings_agree_with_stat_and_can_be_resumed) {
    DIR *directory = opendir(".");
    int agree = 1;
    for (struct dirent *entry; (entry = readdir(directory));)
        if (strcmp(entry->d_name, "..")) agree &= entry->d_ino == status(entry->d_name).st_ino;
    T(agree);
    rewinddir(directory);
    for (int i = 0; i < 5; i++) readdir(directory);
    long position = telldir(directory);
    char *next = strdup(readdir(directory)->d_name);
    while (readdir(directory)) continue;
    seekdir(directory, position);
    T(strcmp(readdir(directory)->d_name, next));
}

CASE(a_listing_misses_nothing_during_deletion) {
    for (int i = 0; i < 300; i++) put(TEXT("dir/%d", i), "", 0644);
    int fd = open("dir", O_RDONLY), removed = 0;
    for (long size; (size = MUST(SYS(getdents64, fd, buffer, 200))) > 0;)
        for (long at = 0; at < size; at += ((struct dirent64 *)(buffer + at))->d_reclen)
            removed += !unlinkat(fd, ((struct dirent64 *)(buffer + at))->d_name, 0);
    T(removed);
    SHOW(listing("dir"));
}

CASE(whole_file_locks_exclude) {
    put("lock", "", 0644);
    int first = open("lock", O_RDONLY), second = open("lock", O_RDWR);
    T(flock(first, LOCK_SH));
    T(flock(second, LOCK_EX | LOCK_NB));
    T(flock(second, LOCK_SH | LOCK_NB));
    close(first);
    T(flock(second, LOCK_EX));
    pid_t waiter = CHILD(close(second), _exit(flock(open("lock", O_RDONLY), LOCK_EX)));
    nap(20);
    T(waitpid(waiter, NULL, WNOHANG));
    close(second);
    SHOW(ending(waiter));
}

CASE(a_lock_ends_with_its_close) {
    put("lock", "", 0644);
    int refused = 0;
    for (int round = 0; round < 500; round++) {
        int fd = open("lock", O_RDONLY);
        refused += flock(fd, LOCK_EX | LOCK_NB) != 0;
        close(fd);
    }
    T(refused);
}

static void on_alarm(int number) { (void)number; }

CASE(a_signal_ends_the_wait_for_a_lock) {
    put("lock", "", 0644);
    T(flock(open("lock", O_RDONLY), LOCK_EX));
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm}, NULL);
    ualarm(20000, 20000);
    T(flock(open("lock", O_RDONLY), LOCK_EX));
    ualarm(0, 0);
}

CASE(directories_can_be_locked) {
    T(flock(open("dir", O_RDONLY), LOCK_EX | LOCK_NB));
    T(flock(open("dir", O_RDONLY), LOCK_EX | LOCK_NB));
}

CASE(record_locks_exclude) {
    int fd = open("file", O_RDWR);
    struct flock range = {.l_type = F_WRLCK, .l_start = 1, .l_len = 2};
    T(fcntl(fd, F_SETLK, &range));
    SHOW(describe("file"));
    T(chmod("file", 0600));
    SHOW(ending(CHILD({
        int own = open("file", O_RDWR);
        T(fcntl(own, F_SETLK, &range));
        T(fcntl(own, F_GETLK, &range) ?: range.l_pid == getppid());
    })));
    close(open("file", O_RDONLY));
    SHOW(ending(CHILD(T(fcntl(fd, F_SETLK, &range)))));
    T(fcntl(fd, F_OFD_SETLK, &range));
    T(fcntl(open("file", O_RDWR), F_OFD_SETLK, &range));
}

CASE(shared_mappings_are_the_file) {
    int fd = open("file", O_RDWR);
    char *shared = mmap(NULL, 5, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
    SHOW(ending(CHILD(shared[0] = 'j')));
    SHOW(contents("file"));
    T(pwrite(open("file", O_WRONLY), "y", 1, 4));
    SHOW(shared);
    T(msync(shared, 5, MS_SYNC));
    T(unlink("file"));
    SHOW(shared);
    T(mmap(NULL, 5, PROT_WRITE, MAP_SHARED, open("other", O_RDONLY), 0));
}

CASE(the_kernel_copies_between_files) {
    int from = open("file", O_RDONLY), to = creat("copy", 0644);
    int ends[2];
    MUST(pipe(ends));
    T(sendfile(to, from, &(off_t){1}, 2));
    T(splice(from, &(off_t){3}, ends[1], NULL, 9, 0));
    T(splice(ends[0], NULL, to, &(off_t){2}, 9, 0));
    T(sendfile(ends[1], ends[0], &(off_t){0}, 1));
    T(fsync(to) ?: fdatasync(to) ?: syncfs(to));
    T(syncfs(BAD_FD));
    T(ioctl(from, FIONREAD, buffer) ?: *(int *)buffer);
    T(posix_fadvise(from, 0, 0, POSIX_FADV_SEQUENTIAL));
    SHOW(contents("copy"));
}

CASE(descriptors_survive_fork_and_closed_originals) {
    int directory = open("dir", O_RDONLY), file = open("file", O_RDONLY), ends[2];
    MUST(pipe(ends));
    pid_t child = CHILD({
        read(ends[0], buffer, 1);
        SHOW(describe_status(fd_status(dup2(file, 100))));
        SHOW(read_text(openat(fcntl(directory, F_DUPFD, 200), "inner", O_RDONLY)));
    });
    close(directory), close(file);
    for (int i = 0; i < 300; i++) close(open(i % 2 ? "empty" : "other", O_RDONLY));
    write(ends[1], "x", 1);
    SHOW(ending(child));
}

// A descriptor that only a socket's queue holds is in nobody's table.
CASE(a_descriptor_in_flight_keeps_its_meaning) {
    int pair[2], sent[] = {open("dir", O_RDONLY), open("file", O_PATH), open("other", O_RDWR)};
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof sent)];
    } rights = {.header = {CMSG_LEN(sizeof sent), SOL_SOCKET, SCM_RIGHTS}};
    struct iovec byte = {buffer, 1};
    struct msghdr message = {.msg_iov = &byte, .msg_iovlen = 1, .msg_control = &rights, .msg_controllen = sizeof rights};
    // A lock of its own, taken and given up, must not make the directory seem closed.
    for (short *kind = (short[]){F_RDLCK, F_WRLCK, F_UNLCK}, i = 0; i < 3; i++)
        T(fcntl(sent[0], F_OFD_SETLK, &(struct flock){.l_type = kind[i]}));
    put("dir/mine", "", 0600);
    memcpy(CMSG_DATA(&rights.header), sent, sizeof sent);
    MUST(unlink("other"));
    MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    MUST(sendmsg(pair[0], &message, 0));
    for (size_t i = 0; i < COUNT(sent); i++) close(sent[i]);
    for (int i = 0; i < 400; i++) {
        MUST(mkdir(TEXT("d%d", i), 0700));
        close(open(TEXT("d%d", i), O_RDONLY));
        close(open(TEXT("d%d", i), O_PATH));
    }
    MUST(recvmsg(pair[1], &message, 0));
    memcpy(sent, CMSG_DATA(&rights.header), sizeof sent);
    T(unlinkat(sent[0], "mine", 0));
    SHOW(describe_status(fd_status(sent[1])));
    T(fchmod(sent[2], 0640));
    SHOW(describe_status(fd_status(sent[2])));
}
