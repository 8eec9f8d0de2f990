// What a TCP connection on the loopback holds, and how it ends.
#include <linux/sockios.h>
#include <sys/resource.h>

#include "sockets.h"

#define PATIENCE 20000

struct pair {
    int near, far;
};

static struct pair connected(void) {
    int door = listener(ip("127.0.0.1", 0), SOCK_STREAM), near = MUST(client(own(door)));
    struct pair pair = {near, MUST(accept(door, NULL, NULL))};
    close(door);
    return pair;
}

static int abort_on_close(int fd) { return setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger)); }
static int say(int fd, const char *text) { return send(fd, text, strlen(text), MSG_NOSIGNAL); }
static char pattern(size_t at) { return at % 251; }

// Writes as a client with a timeout does: it polls before each write. Returns how much it has written.
static size_t pour(int fd, size_t piece, size_t total) {
    static char bytes[(1 << 20) + 251];
    for (size_t i = 0; i < sizeof bytes; i++) bytes[i] = pattern(i);
    size_t done = 0;
    while (done < total && events(fd, POLLOUT, PATIENCE))
        done += MUST(send(fd, bytes + done % 251, piece < total - done ? piece : total - done, MSG_DONTWAIT));
    return done;
}

// Reads to the end, and gives how many bytes were right before that.
static const char *drain(int fd) {
    static char bytes[1 << 17];
    size_t done = 0;
    for (ssize_t count; (count = read(fd, bytes, sizeof bytes));) {
        if (count < 0) return TEXT("%zu bytes and %s", done, strerrorname_np(errno));
        for (ssize_t i = 0; i < count; i++)
            if (bytes[i] != pattern(done++)) return TEXT("a wrong byte at %zu", done - 1);
    }
    return TEXT("%zu bytes and the end", done);
}

CASE(unread_writes_do_not_hold_the_writer_up) {
    const size_t shapes[][2] = {{10, 50000}, {1, 20000}, {1000, 1 << 20}, {1 << 16, 1 << 20}, {1 << 20, 1 << 20}};
    for (size_t i = 0; i < COUNT(shapes); i++) {
        struct pair it = connected();
        T(pour(it.near, shapes[i][0], shapes[i][1]));
        T(pour(it.far, shapes[i][0], shapes[i][1]));
        MUST(shutdown(it.near, SHUT_WR) ?: shutdown(it.far, SHUT_WR));
        SHOW(drain(it.far));
        SHOW(drain(it.near));
    }
}

CASE(long_streams_arrive_whole) {
    const size_t pieces[] = {777, 65537, 1 << 20};
    for (size_t i = 0; i < COUNT(pieces); i++) {
        struct pair it = connected();
        pid_t writer = CHILD(pour(it.near, pieces[i], 8 << 20));
        close(it.near);
        // The writer has to wait for a while.
        nap(20);
        SHOW(drain(it.far));
        SHOW(ending(writer));
    }
}

CASE(a_socket_is_writable_again_after_its_pages_were_spliced) {
    struct pair from = connected(), to = connected();
    int pipe_ends[2];
    MUST(pipe(pipe_ends));
    CHILD(pour(from.near, 1 << 20, 4 << 20));
    close(from.near);
    pid_t reader = CHILD(close(to.near); SHOW(drain(to.far)));
    for (ssize_t count; nap(5), (count = MUST(splice(from.far, NULL, pipe_ends[1], NULL, 1 << 20, 0)));) {
        while (count) count -= MUST(splice(pipe_ends[0], NULL, to.near, NULL, count, 0));
        MUST(events(to.near, POLLOUT, PATIENCE) - 1);
    }
    close(to.near);
    SHOW(ending(reader));
}

CASE(a_small_send_buffer_stalls_nothing) {
    struct pair it = connected();
    T(set(it.near, SOL_SOCKET, SO_SNDBUF, 1));
    T(get(it.near, SOL_SOCKET, SO_SNDBUF));
    T(set(it.near, SOL_SOCKET, SO_SNDBUF, 20000));
    T(get(it.near, SOL_SOCKET, SO_SNDBUF));
    CHILD(pour(it.near, 1 << 16, 1 << 18));
    close(it.near);
    SHOW(drain(it.far));
}

CASE(the_first_write_after_a_close_succeeds) {
    struct pair it = connected();
    T(say(it.far, "bye"));
    close(it.far);
    SHOW(read_text(it.near));
    SHOW(read_text(it.near));
    T(events(it.near, POLLIN | POLLOUT | POLLRDHUP | POLLHUP | POLLERR, 0));
    T(say(it.near, "first"));
    T(events(it.near, POLLHUP, PATIENCE));
    T(say(it.near, "second"));
    SHOW(read_text(it.near));
}

CASE(an_abort_is_a_reset) {
    for (int has_written = 0; has_written < 2; has_written++) {
        struct pair it = connected();
        if (has_written) T(pour(it.near, 1 << 16, 1 << 17)), MUST(recv(it.far, malloc(1 << 17), 1 << 17, MSG_WAITALL));
        T(pour(it.far, 10, 10000));
        T(abort_on_close(it.far));
        // Linux drops what it has not sent.
        for (int unsent = 1; unsent; nap(1)) MUST(ioctl(it.far, SIOCOUTQ, &unsent));
        close(it.far);
        SHOW(drain(it.near));
        SHOW(read_text(it.near));
        T(say(it.near, "late"));
    }
}

CASE(an_abort_is_inherited_and_can_be_set_early) {
    int door = listener(ip("127.0.0.1", 0), SOCK_STREAM), early = tcp();
    T(abort_on_close(early));
    MUST(connect_to(early, own(door)));
    int far = MUST(accept(door, NULL, NULL));
    close(early);
    T(events(far, POLLERR, PATIENCE));
    SHOW(strerrorname_np(get(far, SOL_SOCKET, SO_ERROR)));
    T(abort_on_close(door));
    int near = MUST(client(own(door)));
    far = MUST(accept(door, NULL, NULL));
    T(get(far, SOL_SOCKET, SO_LINGER));
    close(far);
    SHOW(read_text(near));
}

CASE(closing_with_something_unread_is_a_reset_unless_the_stream_has_ended) {
    for (int shuts_down = 0; shuts_down < 2; shuts_down++) {
        struct pair it = connected();
        T(say(it.near, "question"));
        T(events(it.far, POLLIN, PATIENCE));
        T(say(it.far, "answer"));
        if (shuts_down) T(shutdown(it.far, SHUT_WR));
        close(it.far);
        SHOW(read_text(it.near));
        SHOW(read_text(it.near));
    }
}

CASE(a_closed_listener_resets_its_queue) {
    int door = listener(ip("127.0.0.1", 0), SOCK_STREAM), near = MUST(client(own(door)));
    close(door);
    SHOW(read_text(near));
}

CASE(each_direction_ends_by_itself) {
    struct pair it = connected();
    T(shutdown(it.near, SHUT_WR));
    SHOW(read_text(it.far));
    T(say(it.far, "still"));
    SHOW(read_text(it.near));
    it = connected();
    T(shutdown(it.far, SHUT_RD));
    for (int i = 0; i < 3; i++) T(say(it.near, "unheard")), nap(5);
    T(say(it.far, "heard"));
    SHOW(read_text(it.near));
}

CASE(an_urgent_byte_keeps_its_place) {
    int probe[2], is_at_mark;
    MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, probe));
    NEEDS(send(probe[0], "!", 1, MSG_OOB));
    struct pair it = connected();
    char bytes[16] = {};
    T(send(it.near, "before!", 7, MSG_OOB));
    T(say(it.near, "after"));
    T(events(it.far, POLLPRI, PATIENCE));
    SHOW(read_text(it.far));
    T(ioctl(it.far, SIOCATMARK, &is_at_mark) ?: is_at_mark);
    SHOW((recv(it.far, bytes, 1, MSG_OOB), bytes));
    SHOW((recv(it.far, bytes, 5, MSG_WAITALL), bytes));
}

CASE(a_socket_without_a_peer_has_nothing_to_read) {
    char byte;
    struct msghdr message = {.msg_iov = &(struct iovec){&byte, 1}, .msg_iovlen = 1};
    int door = listener(ip("127.0.0.1", 0), SOCK_STREAM), near = MUST(client(own(door)));
    int lonely[] = {door, MUST(socket(AF_INET, SOCK_STREAM, 0))};
    for (size_t i = 0; i < COUNT(lonely); i++) {
        T(recv(lonely[i], &byte, 1, 0));
        T(recvmsg(lonely[i], &message, 0));
    }
    T(events(door, POLLIN, PATIENCE));
    T(say(MUST(accept(door, NULL, NULL)), "ab"));
    T(recv(near, &byte, 1, 0));
    T(byte);
}

CASE(a_connected_socket_keeps_its_port) {
    int door = listener(ip("127.0.0.1", 0), SOCK_STREAM), near = bound(ip("127.0.0.1", 0), SOCK_STREAM);
    MUST(connect_to(near, own(door)));
    T(bind_to(tcp(), own(near)));
}

CASE(accept_keeps_a_connection_for_which_there_is_no_descriptor) {
    int door = listener(ip("127.0.0.1", 0), SOCK_STREAM), near = MUST(client(own(door))), spare = dup(0);
    MUST(setrlimit(RLIMIT_NOFILE, &(struct rlimit){spare + 1, spare + 1}));
    T(say(near, "waiting"));
    T(accept4(door, NULL, NULL, SOCK_NONBLOCK));
    T(events(door, POLLIN, 0));
    close(spare);
    int far = OK(accept(door, NULL, NULL));
    T(fcntl(far, F_GETFL) & O_NONBLOCK);
    SHOW(read_text(far));
}

CASE(input_signals_the_owner) {
    struct pair it = connected();
    sigset_t signals;
    sigemptyset(&signals), sigaddset(&signals, SIGIO), sigprocmask(SIG_BLOCK, &signals, NULL);
    T(ioctl(it.far, FIOASYNC, &(int){1}));
    T(fcntl(it.far, F_GETFL) & O_ASYNC);
    T(fcntl(it.far, F_SETOWN, getpid()));
    T(fcntl(it.far, F_GETOWN) == getpid());
    T(say(it.near, "ping"));
    T(sigwaitinfo(&signals, NULL));
}
