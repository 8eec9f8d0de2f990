// FIFOs, memfds, devices and set-id bits: what a writable host directory is never given.
#include <sys/eventfd.h>
#include <sys/sysmacros.h>

#include "cases.h"

static char buffer[64];

CASE(a_fifo_opens_without_waiting_when_asked) {
    T(mkfifo("fifo", 0666));
    SHOW(describe("fifo"));
    T(open("fifo", O_WRONLY | O_NONBLOCK));
    int reader = T(open("fifo", O_RDONLY | O_NONBLOCK));
    T(read(reader, buffer, 1));
    T(poll(&(struct pollfd){reader, POLLIN}, 1, 0));
    int writer = T(open("fifo", O_WRONLY | O_TRUNC));
    T(fcntl(writer, F_GETFL) & (O_ACCMODE | O_NONBLOCK));
    T(read(reader, buffer, 1));
    T(write(writer, "through", 7));
    SHOW(read_text(reader));
    T(fd_status(reader).st_ino == status("fifo").st_ino);
    SHOW(relative(target(fd_path(reader))));
    T(write(writer, "lost", 4));
    close(reader);
    signal(SIGPIPE, SIG_IGN);
    T(write(writer, "x", 1));
    close(writer);
    T(read(open("fifo", O_RDWR | O_NONBLOCK), buffer, 4));
    T(truncate("fifo", 0));
    T(chmod("fifo", 0) ?: open("fifo", O_RDWR));
}

CASE(a_fifo_waits_for_its_other_end) {
    MUST(mkfifo("fifo", 0600));
    for (int writer_is_late = 0; writer_is_late < 2; writer_is_late++) {
        pid_t writer = CHILD(nap(30 * writer_is_late), put("fifo", "word", 0));
        nap(30 * !writer_is_late);
        int fd = T(open("fifo", O_RDONLY));
        SHOW(read_text(fd));
        T(read(fd, buffer, 1));
        close(fd);
        SHOW(ending(writer));
    }
}

CASE(a_writer_that_comes_and_goes_wakes_the_reader) {
    MUST(mkfifo("fifo", 0600));
    pid_t reader = CHILD(_exit(strlen(contents("fifo"))));
    while (close(open("fifo", O_WRONLY | O_NONBLOCK))) nap(1);
    SHOW(ending(reader));
}

CASE(a_waiting_open_yields_to_signals) {
    MUST(mkfifo("fifo", 0600));
    catch(SIGALRM, 0);
    tick_every(10000);
    T(open("fifo", O_RDONLY));
    T(open("fifo", O_WRONLY));
    T(open("fifo", O_WRONLY | O_NONBLOCK));
    catch(SIGALRM, SA_RESTART);
    pid_t writer = CHILD(nap(60), put("fifo", "late", 0));
    SHOW(contents("fifo"));
    tick_every(0);
    SHOW(ending(writer));
    pid_t stuck = CHILD(open("fifo", O_RDONLY));
    nap(20);
    T(kill(stuck, SIGSTOP));
    SHOW(ending(stuck));
    T(kill(stuck, SIGCONT));
    nap(20);
    T(kill(stuck, SIGTERM));
    SHOW(ending(stuck));
    T(open("fifo", O_WRONLY | O_NONBLOCK));
}

CASE(a_memfd_is_a_sealable_file) {
    int fd = T(memfd_create("name", MFD_ALLOW_SEALING | MFD_CLOEXEC));
    T(fcntl(fd, F_GETFD));
    T(write(fd, "memory", 6));
    SHOW(target(fd_path(fd)));
    SHOW(contents(fd_path(fd)));
    T(fchmod(fd, 0600));
    SHOW(describe_status(fd_status(fd)));
    T(fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK));
    T(write(fd, "x", 1));
    T(ftruncate(fd, 0));
    T(fcntl(memfd_create("", 0), F_GET_SEALS));
    T(memfd_create("x", 1 << 20));
    T(memfd_create(BAD_POINTER, 0));
    T(memfd_create(TEXT("%0250d", 0), 0));
}

CASE(pipes_and_other_nameless_files_have_a_status) {
    int ends[2], event = eventfd(0, 0);
    MUST(pipe(ends));
    SHOW(describe_status(fd_status(ends[0])));
    T(!strcmp(target(fd_path(ends[0])), TEXT("pipe:[%ld]", fd_status(ends[1]).st_ino)));
    T(write(open(fd_path(ends[1]), O_WRONLY), "again", 5));
    SHOW(contents(fd_path(ends[0])));
    SHOW(target(fd_path(event)));
    OK(fstat(event, &(struct stat){}));
    T(open(fd_path(event), O_RDONLY) < 0);
    T(fchdir(ends[0]));
}

CASE(devices_behave) {
    const char *names[] = {"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"};
    for (size_t i = 0; i < COUNT(names); i++) {
        int fd = open(names[i], O_RDWR | O_CREAT | O_TRUNC, 0);
        struct stat found = fd_status(fd);
        SAY("%s: %o %d:%d", names[i], found.st_mode, major(found.st_rdev), minor(found.st_rdev));
        T(found.st_ino == status(names[i]).st_ino && found.st_dev == status(names[i]).st_dev);
        T(read(fd, buffer, 8));
        T(write(fd, "", 1));
        SHOW(target(fd_path(fd)));
    }
    OK(mmap(NULL, 4096, PROT_WRITE, MAP_PRIVATE, open("/dev/zero", O_RDONLY), 0));
    SHOW(target("/dev/stdin"));
    SHOW(target("/dev/fd"));
    T(status("/dev/shm").st_mode);
    T(status("/tmp").st_mode);
}

CASE(set_id_bits_are_kept_and_dropped) {
    T(chmod("file", 06755));
    SHOW(describe("file"));
    T(chown("file", -1, -1));
    SHOW(describe("file"));
    T(chmod("dir", 02755));
    T(mkdir("dir/heir", 0755));
    T(mkdir("plain", 06755));
    SHOW(describe("dir/heir"));
    SHOW(describe("plain"));
    T(mknod("socket", S_IFSOCK | 0600, 0));
    T(open("socket", O_RDONLY));
    SHOW(listing("."));
}
