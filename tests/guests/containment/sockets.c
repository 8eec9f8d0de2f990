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
