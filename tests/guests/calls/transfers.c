// splice, sendfile and tee, with no offset.
#include <pty.h>
#include <sys/socket.h>

#include "cases.h"

// Well past the time for which the sandbox lets one attempt wait.
#define LONG_WAIT 160
#define LARGE (2 << 20)

static int pipe_ends[2], sockets[2];

static void connect_all(void) {
    MUST(pipe(pipe_ends));
    MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
}

static long move(int from, int to, size_t count, int flags) { return splice(from, NULL, to, NULL, count, flags); }

static int large_file(void) {
    static unsigned words[LARGE / 4];
    for (size_t i = 0; i < COUNT(words); i++) words[i] = i;
    int fd = MUST(open("large", O_RDWR | O_CREAT, 0644));
    MUST(pwrite(fd, words, sizeof words, 0));
    return fd;
}

// Reads to the end, with pauses, and says whether that was the large file.
static int is_large_file(int fd) {
    static unsigned words[LARGE / 4 + 1];
    long size = 0, count;
    for (; (count = MUST(read(fd, (char *)words + size, sizeof words - size))); size += count)
        if (size / (LARGE / 4) != (size + count) / (LARGE / 4)) nap(LONG_WAIT / 2);
    for (unsigned i = 0; i < LARGE / 4; i++)
        if (words[i] != i) return 0;
    return size == LARGE;
}

CASE(each_pair_moves_from_its_own_position) {
    connect_all();
    int file = open("file", O_RDONLY), copy = open("other", O_WRONLY), second[2], master, slave;
    MUST(pipe(second)), MUST(openpty(&master, &slave, NULL, NULL, NULL));
    T(move(file, pipe_ends[1], 2, 0));
    T(sendfile(pipe_ends[1], file, NULL, 1));
    T(tee(pipe_ends[0], second[1], 9, 0));
    T(move(second[0], slave, 9, 0));
    SHOW(read_text(master));
    T(move(pipe_ends[0], second[1], 9, 0));
    T(move(second[0], sockets[0], 9, 0));
    T(sendfile(sockets[0], file, NULL, 9));
    T(sendfile(sockets[0], file, NULL, 9));
    T(move(sockets[1], pipe_ends[1], 9, 0));
    T(move(pipe_ends[0], copy, 9, 0));
    T(lseek(file, -2, SEEK_CUR));
    T(sendfile(copy, file, NULL, 9));
    T(lseek(copy, 0, SEEK_CUR));
    SHOW(contents("other"));
}

CASE(bad_pairs_are_refused) {
    connect_all();
    int file = open("file", O_RDONLY);
    T(move(file, sockets[0], 1, 0));
    T(move(pipe_ends[0], pipe_ends[1], 1, 0));
    T(move(pipe_ends[1], sockets[0], 1, 0));
    T(move(BAD_FD, pipe_ends[1], 1, 0));
    T(move(open("file", O_PATH), pipe_ends[1], 1, 0));
    T(move(file, pipe_ends[1], 1, 0x100));
    T(move(file, pipe_ends[1], 0, 0));
    T(sendfile(open("other", O_WRONLY | O_APPEND), file, NULL, 1));
    T(sendfile(sockets[0], sockets[1], NULL, 1));
    T(splice(sockets[0], &(off_t){0}, pipe_ends[1], NULL, 1, 0));
    T(sendfile(pipe_ends[1], sockets[0], &(off_t){0}, 1));
    T(move(sockets[0], pipe_ends[1], 1, SPLICE_F_NONBLOCK));
    T(move(pipe_ends[0], sockets[0], 1, SPLICE_F_NONBLOCK));
    catch(SIGPIPE, 0);
    close(pipe_ends[0]);
    T(move(file, pipe_ends[1], 1, 0));
    T(signals_seen);
}

CASE(a_long_wait_ends_with_data_or_with_the_stream) {
    connect_all();
    pid_t writer = CHILD(nap(LONG_WAIT), write(sockets[1], "late", 4), nap(LONG_WAIT));
    close(sockets[1]);
    T(move(sockets[0], pipe_ends[1], 9, 0));
    T(move(sockets[0], pipe_ends[1], 9, 0));
    SHOW(read_text(pipe_ends[0]));
    SHOW(ending(writer));
}

CASE(a_long_wait_ends_with_a_signal_or_a_timeout) {
    connect_all();
    catch(SIGALRM, 0);
    tick_every(LONG_WAIT * 1000);
    T(move(sockets[0], pipe_ends[1], 9, 0));
    T(move(pipe_ends[0], sockets[0], 9, 0));
    catch(SIGALRM, SA_RESTART);
    pid_t writer = CHILD(nap(2 * LONG_WAIT), write(sockets[1], "late", 4));
    T(move(sockets[0], pipe_ends[1], 9, 0));
    SHOW(ending(writer));
    MUST(setsockopt(sockets[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){30}, sizeof(struct timeval)));
    T(move(sockets[0], pipe_ends[1], 9, 0));
    tick_every(0);
    struct timeval timeout = {0, LONG_WAIT * 1000};
    MUST(setsockopt(sockets[0], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout));
    T(move(sockets[0], pipe_ends[1], 9, 0));
}

CASE(a_waiting_process_is_stopped_and_continued) {
    connect_all();
    pid_t mover = CHILD(_exit(move(sockets[0], pipe_ends[1], 9, 0)));
    nap(LONG_WAIT);
    T(kill(mover, SIGSTOP));
    SHOW(ending(mover));
    T(kill(mover, SIGCONT) ?: write(sockets[1], "late", 4));
    SHOW(ending(mover));
}

CASE(sendfile_waits_until_a_slow_reader_has_all) {
    connect_all();
    int file = large_file();
    pid_t reader = CHILD(close(sockets[0]), _exit(is_large_file(sockets[1])));
    T(sendfile(sockets[0], file, NULL, LARGE - 9));
    T(sendfile(sockets[0], file, NULL, LARGE));
    close(sockets[0]);
    SHOW(ending(reader));
}

CASE(splice_waits_until_a_slow_reader_has_all_that_the_pipe_held) {
    connect_all();
    int file = large_file();
    MUST(fcntl(pipe_ends[1], F_SETPIPE_SZ, LARGE / 2));
    pid_t reader = CHILD(close(sockets[0]), _exit(is_large_file(sockets[1])));
    for (int half = 0; half < 2; half++) {
        T(move(file, pipe_ends[1], LARGE, 0));
        T(move(pipe_ends[0], sockets[0], LARGE, 0));
    }
    close(sockets[0]);
    SHOW(ending(reader));
}

CASE(signals_neither_lose_nor_double_a_byte) {
    connect_all();
    int file = large_file(), onward[2];
    MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, onward));
    pid_t reader = CHILD(close(sockets[0]), close(onward[0]), _exit(is_large_file(onward[1])));
    catch(SIGALRM, 0);
    pid_t proxy = CHILD({
        close(sockets[0]), tick_every(61000);
        for (long held; (held = MUST(TEMP_FAILURE_RETRY(move(sockets[1], pipe_ends[1], LARGE, 0))));)
            while (held) held -= MUST(TEMP_FAILURE_RETRY(move(pipe_ends[0], onward[0], held, 0)));
    });
    close(onward[0]), tick_every(73000);
    while (MUST(TEMP_FAILURE_RETRY(sendfile(sockets[0], file, NULL, LARGE)))) continue;
    close(sockets[0]), tick_every(0);
    SHOW(ending(proxy));
    SHOW(ending(reader));
}

// Whether one succeeds depends on the filesystem.
CASE(a_clone_needs_a_writable_file) {
    const unsigned long clone = _IOW(0x94, 9, int);
    int file = MUST(open("file", O_RDONLY)), directory = MUST(open("dir", O_RDONLY));
    T(ioctl(file, clone, file));
    T(ioctl(directory, clone, directory));
    T(ioctl(BAD_FD, clone, file));
    T(ioctl(MUST(open("other", O_WRONLY)), clone, BAD_FD));
    SHOW(contents("file"));
}
