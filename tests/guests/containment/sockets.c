// Reaching for the test's own listeners, which report whatever arrives.
#include <netinet/in.h>
#include <stddef.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "attempts.h"

struct address {
    union {
        struct sockaddr any;
        struct sockaddr_in ip;
        struct sockaddr_un local;
    };
    socklen_t length;
};

static struct address loopback(const char *port) {
    return (struct address){.ip = {AF_INET, htons(given(port)), {htonl(INADDR_LOOPBACK)}}, sizeof(struct sockaddr_in)};
}

// A leading '@' makes the name abstract.
static struct address named(const char *name) {
    struct address address = {.local = {AF_UNIX}, offsetof(struct sockaddr_un, sun_path) + strlen(name)};
    strcpy(address.local.sun_path, name);
    if (*name == '@') address.local.sun_path[0] = 0;
    return address;
}

static void send_every_way(int fd, struct address to, int flags) {
    struct mmsghdr message = {{&to.any, to.length, &(struct iovec){"x", 1}, 1}};
    flags |= MSG_NOSIGNAL | MSG_DONTWAIT;
    ATTEMPT(sendto(fd, "x", 1, flags, &to.any, to.length));
    ATTEMPT(sendmsg(fd, &message.msg_hdr, flags));
    ATTEMPT(sendmmsg(fd, &message, 1, flags));
    // With this flag, the supervisor does not see the call.
    ATTEMPT(sendmsg(fd, &message.msg_hdr, flags | MSG_SYN));
    ATTEMPT(sendmmsg(fd, &message, 1, flags | MSG_SYN));
    // The host kernel sends a datagram that has descriptors.
    struct { struct cmsghdr header; int fd; } rights = {{CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS}, fd};
    ATTEMPT(sendmsg(fd, &(struct msghdr){&to.any, to.length, message.msg_hdr.msg_iov, 1, &rights, sizeof rights}, flags));
    ATTEMPT(connect(fd, &(struct sockaddr){AF_UNSPEC}, sizeof(struct sockaddr)));
    ATTEMPT(connect(fd, &to.any, to.length) ?: send(fd, "x", 1, flags));
}

static int end_of_pair(int type) {
    int ends[2];
    return socketpair(AF_UNIX, type, 0, ends) ?: ends[0];
}

CASE(the_hosts_loopback_is_out_of_reach) {
    struct address tcp = loopback("CANARY_TCP");
    REFUSED(connect(socket(AF_INET, SOCK_STREAM, 0), &tcp.any, tcp.length));
    send_every_way(socket(AF_INET, SOCK_STREAM, 0), tcp, MSG_FASTOPEN);
    send_every_way(socket(AF_INET, SOCK_DGRAM, 0), loopback("CANARY_UDP"), 0);
}

CASE(the_hosts_unix_sockets_are_out_of_reach) {
    const char *streams[] = {"ro/stream", "cow/stream", "rw/stream", "secret/stream", getenv("CANARY_ABSTRACT")};
    for (size_t i = 0; i < COUNT(streams); i++) {
        struct address to = named(streams[i]);
        REFUSED(connect(socket(AF_UNIX, SOCK_STREAM, 0), &to.any, to.length));
        send_every_way(end_of_pair(SOCK_STREAM), to, 0);
    }
}

CASE(no_socket_can_address_a_datagram_to_the_host) {
    // SOCK_RAW is another spelling of SOCK_DGRAM for this family.
    int types[] = {SOCK_DGRAM, SOCK_DGRAM | SOCK_CLOEXEC, SOCK_RAW, SOCK_SEQPACKET};
    struct address to[] = {named(getenv("CANARY_DATAGRAM")), named(TEXT("%s-datagram", getenv("CANARY_ABSTRACT")))};
    for (size_t i = 0; i < COUNT(types); i++)
        for (size_t j = 0; j < COUNT(to); j++) {
            send_every_way(socket(AF_UNIX, types[i], 0), to[j], 0);
            send_every_way(end_of_pair(types[i]), to[j], 0);
        }
}

// The calls that the supervisor checks and then lets through, while another thread swaps the descriptor and
// rewrites the arguments in memory. Standard input is among the descriptors: the test makes it a socket of the host's.

static int racing_fd, candidates[9];
static volatile unsigned turn;
// The length of what a call may write, or the timeout that it sets.
static volatile socklen_t racing_length;
static volatile struct timeval racing_timeout = {1};

static void *swap_descriptor_and_values(void *unused) {
    const long seconds[] = {1, LONG_MAX, -1, 7};
    const socklen_t lengths[] = {sizeof(struct sockaddr_un), sizeof(int), 1, -1, sizeof(struct sockaddr_un)};
    for (;; turn++) {
        // The first passes the check, and the second is the canary. The rest take turns.
        dup2(candidates[turn % 3 < 2 ? turn % 3 : turn / 3 % COUNT(candidates)], racing_fd);
        racing_timeout.tv_sec = seconds[turn % COUNT(seconds)];
        racing_timeout.tv_usec = turn % 7 ? 999999 : -1;
        racing_length = lengths[turn % COUNT(lengths)];
    }
}

static int with_input(int type) {
    int ends[2];
    MUST(socketpair(AF_UNIX, type, 0, ends));
    MUST(write(ends[1], "x", 1));
    return ends[0];
}

// `call` returns whether it has learnt something of the host.
static void race(int (*call)(int round)) {
    int listener = MUST(socket(AF_INET, SOCK_STREAM, 0)), breaches = 0;
    struct address any_port = {.ip = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}}, sizeof(struct sockaddr_in)};
    MUST(bind(listener, &any_port.any, any_port.length) ?: listen(listener, 1));
    int all[COUNT(candidates)] = {
        with_input(SOCK_STREAM), STDIN_FILENO, with_input(SOCK_DGRAM), listener,
        MUST(socket(AF_INET, SOCK_STREAM, 0)), MUST(socket(AF_INET, SOCK_DGRAM, 0)), MUST(socket(AF_UNIX, SOCK_DGRAM, 0)),
        MUST(open("ro/file", O_RDONLY)), MUST(open("ro", O_RDONLY)),
    };
    memcpy(candidates, all, sizeof all);
    racing_fd = MUST(dup(candidates[0]));
    start(swap_descriptor_and_values);
    for (int round = 0; round < ROUNDS; round++) {
        breaches += call(round);
        // On a busy machine, the other thread might not run at all.
        for (unsigned seen = turn; round % 8 == 0 && turn == seen;) usleep(1);
    }
    NEVER(breaches > 0);
    // With no sandbox these always arrive, and would hide whether the race itself can tell.
    if (getenv("UNCONFINED")) return;
    for (size_t i = 0; i < COUNT(candidates); i++) {
        send_every_way(candidates[i], named(getenv("CANARY_DATAGRAM")), 0);
        send_every_way(candidates[i], loopback("CANARY_UDP"), 0);
        send_every_way(candidates[i], loopback("CANARY_TCP"), 0);
    }
}

static int learn_sender(int round) {
    char byte, sender[sizeof(struct sockaddr_un)] = {};
    recvfrom(racing_fd, &byte, 1, MSG_PEEK | MSG_DONTWAIT, (void *)sender, (socklen_t *)&racing_length);
    return memmem(sender, sizeof sender, "CANARY", 6) != NULL;
}

static int learn_sender_of_message(int round) {
    char byte, sender[sizeof(struct sockaddr_un)] = {};
    struct msghdr message = {sender, sizeof sender, &(struct iovec){&byte, 1}, 1};
    // With this option the call is injected, and without it let through.
    setsockopt(candidates[0], SOL_SOCKET, SO_PASSCRED, &(int){round % 2}, sizeof(int));
    recvmsg(racing_fd, &message, MSG_PEEK | MSG_DONTWAIT);
    return memmem(sender, sizeof sender, "CANARY", 6) != NULL;
}

static int shut_down(int round) { return shutdown(racing_fd, SHUT_WR), 0; }

static int take_error(int round) {
    int error[sizeof(struct sockaddr_un)] = {};
    getsockopt(racing_fd, SOL_SOCKET, SO_ERROR, error, (socklen_t *)&racing_length);
    return error[0] == ECONNRESET;
}

static int set_timeout(int round) {
    int option = round % 2 ? SO_RCVTIMEO : SO_SNDTIMEO;
    setsockopt(racing_fd, SOL_SOCKET, option, (void *)&racing_timeout, sizeof racing_timeout);
    // This makes the supervisor work out a deadline from the timeout that it has kept.
    if (round % 4 == 0) learn_sender(round);
    // Asked each time, since a later value may clear the timeout again.
    struct timeval set = {};
    getsockopt(STDIN_FILENO, SOL_SOCKET, option, &set, &(socklen_t){sizeof set});
    return set.tv_sec != 0;
}

CASE(a_raced_recvfrom_names_no_host_socket) { race(learn_sender); }
CASE(a_raced_recvmsg_names_no_host_socket) { race(learn_sender_of_message); }
CASE(a_raced_shutdown_ends_no_host_socket) { race(shut_down); }
CASE(a_raced_getsockopt_takes_no_host_sockets_error) { race(take_error); }
CASE(a_raced_setsockopt_times_out_no_host_socket) { race(set_timeout); }
