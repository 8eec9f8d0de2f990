// Messages, their ancillary data and socket options, between this program's own sockets.
#include "sockets.h"

struct message {
    struct msghdr header;
    struct iovec parts[2];
    struct address address;
    char text[64];
    _Alignas(struct cmsghdr) char control[512];
};

// Has its text in two parts. `to` may be empty.
static struct message *outgoing(const char *text, struct address to) {
    struct message *it = calloc(1, sizeof *it);
    size_t length = strlen(strcpy(it->text, text));
    it->address = to;
    it->parts[0] = (struct iovec){it->text, length / 2};
    it->parts[1] = (struct iovec){it->text + length / 2, length - length / 2};
    it->header = (struct msghdr){to.length ? &it->address : NULL, to.length, it->parts, 2, it->control};
    return it;
}

static struct message *with(struct message *it, int level, int type, const void *value, size_t length) {
    struct cmsghdr *item = (void *)(it->control + it->header.msg_controllen);
    *item = (struct cmsghdr){CMSG_LEN(length), level, type};
    memcpy(CMSG_DATA(item), value, length);
    it->header.msg_controllen += CMSG_SPACE(length);
    return it;
}

#define WITH(it, level, type, ...) with(it, level, type, &(__VA_ARGS__), sizeof(__VA_ARGS__))
#define NOWHERE ((struct address){})

static int post(int fd, struct message *it) { return sendmsg(fd, &it->header, MSG_NOSIGNAL); }

// Has room for eight bytes of text.
static struct message *incoming(size_t control_room) {
    struct message *it = outgoing("........", (struct address){.length = sizeof it->address.storage});
    memset(it->text, 0, sizeof it->text);
    it->header.msg_controllen = control_room;
    return it;
}

static pid_t expected_writer;

// Without what differs from run to run.
static const char *value_of(struct cmsghdr *item) {
    size_t length = item->cmsg_len - CMSG_LEN(0);
    unsigned char *value = CMSG_DATA(item);
    struct ucred *who = (void *)value;
    switch (item->cmsg_level == SOL_SOCKET ? item->cmsg_type : 0) {
    case SCM_RIGHTS:
        return read_text(*(int *)value);
    case SCM_CREDENTIALS:
        return TEXT("pid %d uid %d gid %d", who->pid == (expected_writer ?: getpid()), length < 8 || who->uid == getuid(),
                    length < 12 || who->gid == getgid());
    case SCM_TIMESTAMP:
    case SCM_TIMESTAMPNS:
        return labs(*(time_t *)value - time(NULL)) < 600 ? "recent" : "not recent";
    }
    if (item->cmsg_type == (item->cmsg_level == IPPROTO_IP ? IP_ORIGDSTADDR : IPV6_ORIGDSTADDR)) memset(value + 2, 0, 2);
    char *text = next_buffer();
    for (size_t i = 0; i < length; i++) sprintf(text + 2 * i, "%02x", value[i]);
    return text;
}

static void show(struct message *it, struct msghdr *header) {
    it->address.length = header->msg_namelen;
    SAY("'%s' from %s, flags %x, control %zu", it->text, header->msg_namelen ? shown(it->address) : "nobody",
        header->msg_flags, header->msg_controllen);
    for (struct cmsghdr *item = CMSG_FIRSTHDR(header); item; item = CMSG_NXTHDR(header, item))
        SAY("  %d %d of %zu: %s", item->cmsg_level, item->cmsg_type, item->cmsg_len, value_of(item));
}

static struct address take(int fd, int flags, size_t control_room) {
    struct message *it = incoming(control_room);
    if (T(recvmsg(fd, &it->header, flags)) >= 0) show(it, &it->header);
    return it->address;
}

static int udp(const char *address) { return bound(ip(address, 0), SOCK_DGRAM); }

static int pipe_with(const char *text) {
    int ends[2];
    MUST(pipe(ends) ?: write(ends[1], text, strlen(text)));
    return ends[0];
}

static void exchange(int server, int fd) {
    take(server, MSG_DONTWAIT, 0);
    T(post(fd, outgoing("lost", NOWHERE)));
    T(post(fd, outgoing("longer than the room", own(server))));
    take(server, MSG_PEEK, 64);
    take(server, MSG_PEEK | MSG_TRUNC, 0);
    struct address from = take(server, 0, 0);
    T(same(from, own(fd)));
    pid_t late = CHILD(nap(20), MUST(post(server, outgoing("", from))));
    take(fd, 0, 0);
    SHOW(ending(late));
    T(connect_to(fd, own(server)));
    T(post(fd, outgoing("by peer", NOWHERE)));
    struct message *cramped = incoming(0);
    cramped->header.msg_namelen = 2;
    T(recvmsg(server, &cramped->header, MSG_DONTWAIT));
    SAY("%d of %d, then %d", cramped->address.any.sa_family, cramped->header.msg_namelen, cramped->address.v4.sin_port);
}

CASE(udp_messages_have_addresses) { exchange(udp("127.0.0.1"), udp("127.0.0.2")); }
CASE(udp_messages_have_addresses_on_ipv6) { exchange(udp("::1"), udp("::1")); }
CASE(unix_messages_have_addresses) { exchange(bound(named("server"), SOCK_DGRAM), bound(named("client"), SOCK_DGRAM)); }

CASE(many_messages_in_one_call) {
    int server = udp("127.0.0.1"), senders[] = {udp("127.0.0.2"), udp("127.0.0.3")};
    struct mmsghdr batch[4];
    struct message *slots[4];
    MUST(set(server, IPPROTO_IP, IP_RECVTTL, 1));
    int flags[] = {MSG_DONTWAIT, MSG_WAITFORONE, 0};
    for (size_t round = 0; round < COUNT(flags); round++) {
        for (int i = 0; i < 4; i++) batch[i] = (struct mmsghdr){outgoing(TEXT("%0*d", i + 1, i), own(server))->header};
        batch[2].msg_hdr.msg_iov = BAD_POINTER;
        T(sendmmsg(senders[0], batch, 4, 0));
        T(sendmmsg(senders[0], batch + 2, 2, 0));
        T(sendmmsg(senders[1], batch + 3, 1, 0));
        for (int i = 0; i < 4; i++) T(batch[i].msg_len), batch[i] = (struct mmsghdr){(slots[i] = incoming(64))->header};
        pid_t late = CHILD(if (!flags[round]) nap(20), send_to(senders[1], "late", own(server)));
        for (int i = 0, count = T(recvmmsg(server, batch, 4, flags[round], NULL)); i < count; i++)
            T(batch[i].msg_len), show(slots[i], &batch[i].msg_hdr);
        SHOW(ending(late));
    }
    T(recvmmsg(server, batch, 4, MSG_DONTWAIT, NULL));
    T(recvmmsg(server, batch, 0, 0, NULL));
    T(sendmmsg(server, batch, 0, 0));
}

static const int V4_REPORTS[] = {IP_PKTINFO, IP_RECVTTL, IP_RECVTOS, IP_RECVORIGDSTADDR};

CASE(ancillary_data_on_ipv4) {
    int server = udp("0.0.0.0"), fd = udp("0.0.0.0");
    struct address to = ip("127.0.0.5", port(server));
    for (size_t i = 0; i < COUNT(V4_REPORTS); i++) T(set(server, IPPROTO_IP, V4_REPORTS[i], 1));
    T(set(server, SOL_SOCKET, SO_TIMESTAMP, 1));
    T(set(fd, IPPROTO_IP, IP_TTL, 9) ?: set(fd, IPPROTO_IP, IP_TOS, 16));
    T(send_to(fd, "plain", to));
    size_t rooms[] = {512, 0, 15, 32, 48, 52, 60, 64, 84};
    for (size_t i = 0; i < COUNT(rooms); i++) take(server, MSG_PEEK, rooms[i]);
    T(set(server, SOL_SOCKET, SO_TIMESTAMPNS, 1) ?: get(server, SOL_SOCKET, SO_TIMESTAMP));
    take(server, 0, 512);
    struct in_pktinfo source = {.ipi_spec_dst = ip("127.0.0.7", 0).v4.sin_addr};
    struct message *chosen = WITH(outgoing("chosen", to), IPPROTO_IP, IP_PKTINFO, source);
    T(post(fd, WITH(WITH(chosen, IPPROTO_IP, IP_TTL, (int){3}), IPPROTO_IP, IP_TOS, (char){8})));
    take(server, 0, 512);
    T(post(fd, WITH(outgoing("x", to), IPPROTO_IP, IP_TTL, (int){0})));
    T(post(fd, WITH(outgoing("x", to), IPPROTO_IP, IP_TTL, (char){1})));
    T(post(fd, WITH(outgoing("x", to), IPPROTO_IP, 999, (int){0})));
    T(post(fd, WITH(outgoing("x", to), IPPROTO_IP, IP_PKTINFO, (struct in_pktinfo){99999})));
    T(post(fd, WITH(WITH(outgoing("ignored", to), 999, 1, (int){0}), SOL_SOCKET, SCM_RIGHTS, fd)));
    take(server, 0, 0);
}

CASE(ancillary_data_on_ipv6) {
    int server = udp("::"), fd = udp("::"), reports[] = {IPV6_RECVPKTINFO, IPV6_RECVHOPLIMIT, IPV6_RECVTCLASS, IPV6_RECVORIGDSTADDR};
    struct address to = ip("::1", port(server));
    for (size_t i = 0; i < COUNT(reports); i++) T(set(server, IPPROTO_IPV6, reports[i], 1) ?: set(server, IPPROTO_IP, V4_REPORTS[i], 1));
    T(set(fd, IPPROTO_IPV6, IPV6_UNICAST_HOPS, 9) ?: set(fd, IPPROTO_IPV6, IPV6_TCLASS, 32) ?: set(fd, IPPROTO_IP, IP_TTL, 5));
    T(post(fd, WITH(outgoing("plain", to), IPPROTO_IPV6, IPV6_HOPLIMIT, (int){-1})));
    struct message *chosen = WITH(outgoing("chosen", to), IPPROTO_IPV6, IPV6_PKTINFO, (struct in6_pktinfo){in6addr_loopback, 1});
    T(post(fd, WITH(WITH(chosen, IPPROTO_IPV6, IPV6_HOPLIMIT, (int){3}), IPPROTO_IPV6, IPV6_TCLASS, (int){8})));
    T(send_to(fd, "mapped", ip("::ffff:127.0.0.1", port(server))));
    T(send_to(fd, "v4", ip("127.0.0.1", port(server))));
    for (int i = 0; i < 4; i++) take(server, 0, 512);
    T(post(fd, WITH(outgoing("x", to), IPPROTO_IPV6, IPV6_HOPLIMIT, (int){256})));
}

CASE(mistakes) {
    int fd = udp("127.0.0.1");
    struct message *it = outgoing("x", own(fd));
    T(sendmsg(BAD_FD, &it->header, 0));
    T(recvmsg(open("file", O_RDONLY), &it->header, 0));
    T(sendmsg(fd, BAD_POINTER, 0));
    T(sendmsg(fd, &it->header, MSG_OOB));
    T(post(fd, outgoing("x", ip("127.0.0.1", 0))));
    T(sendmsg(fd, &(struct msghdr){BAD_POINTER, 16}, 0));
    T(sendmsg(fd, &(struct msghdr){&it->address, 4}, 0));
    T(sendmsg(fd, &(struct msghdr){&it->address, 16, it->parts, 1025}, 0));
    T(sendmsg(fd, &(struct msghdr){&it->address, 16, &(struct iovec){calloc(1, 65508), 65508}, 1}, 0));
    T(sendmsg(fd, &(struct msghdr){&it->address, 16, it->parts, 2, BAD_POINTER, 16}, 0));
    T(sendmsg(fd, &(struct msghdr){&it->address, 16, it->parts, 2, it->control, -1}, 0));
    for (size_t length = 8; length < 100; length += 80)
        T(sendmsg(fd, &(struct msghdr){&it->address, 16, it->parts, 2, &(struct cmsghdr){length}, sizeof(struct cmsghdr)}, 0));
    T(post(fd, it));
    take(fd, MSG_ERRQUEUE, 64);
    T(recvmsg(fd, BAD_POINTER, 0));
    T(recvmsg(fd, &(struct msghdr){BAD_POINTER, 16}, 0));
}

CASE(a_connected_udp_socket_has_one_peer_and_learns_of_a_closed_port) {
    int fd = udp("0.0.0.0"), friend = udp("127.0.0.1"), stranger = udp("127.0.0.1");
    T(connect_to(fd, own(friend)));
    SHOW(shown(own(fd)));
    T(send_to(stranger, "no", own(fd)) + send_to(friend, "yes", own(fd)));
    take(fd, 0, 0);
    close(friend);
    for (int way = 0; way < 3; way++) {
        T(post(fd, outgoing("x", NOWHERE)));
        if (way == 0) take(fd, 0, 0);
        else T(way == 1 ? post(fd, outgoing("x", NOWHERE)) : get(fd, SOL_SOCKET, SO_ERROR));
    }
    int unbound = socket(AF_INET, SOCK_DGRAM, 0);
    T(connect_to(unbound, own(stranger)) ?: connect(unbound, &(struct sockaddr){AF_UNSPEC}, sizeof(struct sockaddr)));
    SHOW(shown(own(unbound)));
    pid_t late = CHILD(nap(20), shutdown(stranger, SHUT_RD));
    T(recvmsg(stranger, &incoming(0)->header, 0));
    SHOW(ending(late));
}

CASE(a_connected_socket_comes_first_on_a_shared_port) {
    int fds[2], known = udp("127.0.0.1"), new = udp("127.0.0.1");
    for (int i = 0; i < 2; i++) {
        fds[i] = socket(AF_INET, SOCK_DGRAM, 0);
        MUST(set(fds[i], SOL_SOCKET, SO_REUSEADDR, 1) ?: bind_to(fds[i], i ? own(fds[0]) : ip("127.0.0.1", 0)));
    }
    MUST(connect_to(fds[0], own(known)));
    for (int i = 0; i < 4; i++) MUST(send_to(new, "new", own(fds[0])) | send_to(known, "known", own(fds[0])));
    for (int i = 0; i < 8; i++) SHOW(read_text(fds[i % 2]));
}

CASE(a_connected_unix_socket_takes_datagrams_from_its_peer_only) {
    int fd = bound(named("one"), SOCK_DGRAM), friend = bound(named("two"), SOCK_DGRAM);
    T(connect_to(fd, named("two")));
    T(send_to(socket(AF_UNIX, SOCK_DGRAM, 0), "no", named("one")));
    T(send_to(friend, "yes", named("one")));
}

CASE(multicast_on_the_loopback) {
    int members[2], fd = udp("127.0.0.1");
    struct ip_mreqn request = {ip("239.1.2.3", 0).v4.sin_addr, .imr_ifindex = 1};
    for (int i = 0; i < 2; i++) {
        members[i] = socket(AF_INET, SOCK_DGRAM, 0);
        MUST(set(members[i], SOL_SOCKET, SO_REUSEADDR, 1) ?: set(members[i], IPPROTO_IP, IP_PKTINFO, 1));
        T(bind_to(members[i], i ? ip("0.0.0.0", port(members[0])) : ip("239.1.2.3", 0)));
        for (int j = 0; j < 2; j++) T(setsockopt(members[i], IPPROTO_IP, IP_ADD_MEMBERSHIP, &request, sizeof request));
    }
    MUST(setsockopt(fd, IPPROTO_IP, IP_MULTICAST_IF, &request, sizeof request));
    T(send_to(fd, "to all", own(members[0])));
    for (int i = 0; i < 2; i++) take(members[i], 0, 64);
    for (int i = 0; i < 3; i++) T(setsockopt(members[i % 2], IPPROTO_IP, IP_DROP_MEMBERSHIP, &request, sizeof request));
    T(send_to(fd, "to none", own(members[0])));
    take(members[0], MSG_DONTWAIT, 0);
    T(setsockopt(fd, IPPROTO_IP, IP_ADD_MEMBERSHIP, &(struct ip_mreqn){own(fd).v4.sin_addr, .imr_ifindex = 1}, sizeof request));
    T(setsockopt(fd, IPPROTO_IP, IP_ADD_MEMBERSHIP, &(struct ip_mreqn){request.imr_multiaddr, .imr_ifindex = 99999}, sizeof request));
    int joined = 0;
    for (; !setsockopt(fd, IPPROTO_IP, IP_ADD_MEMBERSHIP, &request, sizeof request); joined++) request.imr_multiaddr.s_addr += htonl(1);
    SAY("%s after some: %d", strerrorname_np(errno), joined > 9);
}

CASE(a_unix_datagram_passes_descriptors) {
    int servers[] = {bound(named("one"), SOCK_DGRAM), bound(named("two"), SOCK_DGRAM)}, fd = socket(AF_UNIX, SOCK_DGRAM, 0);
    MUST(set(servers[1], SOL_SOCKET, SO_PASSCRED, 1));
    T(post(fd, WITH(outgoing("first", named("one")), SOL_SOCKET, SCM_RIGHTS, (int){pipe_with("1")})));
    T(post(fd, WITH(outgoing("", named("two")), SOL_SOCKET, SCM_RIGHTS, (int){pipe_with("2")})));
    T(post(fd, WITH(outgoing("bad", named("two")), SOL_SOCKET, SCM_RIGHTS, (int){BAD_FD})));
    T(post(fd, WITH(outgoing("lost", named("missing")), SOL_SOCKET, SCM_RIGHTS, fd)));
    T(connect_to(fd, named("one")));
    T(post(fd, WITH(outgoing("third", NOWHERE), SOL_SOCKET, SCM_RIGHTS, (int){pipe_with("3")})));
    for (int i = 0; i < 3; i++) take(servers[i % 2], 0, 64);
}

// The reader has `SO_PASSCRED`, and the writer is connected to it.
static void pass_credentials(int reader, int writer) {
    T(get(reader, SOL_SOCKET, SO_PASSCRED));
    expected_writer = CHILD(nap(20), MUST(write(writer, "child", 5)));
    take(reader, 0, 64);
    SHOW(ending(expected_writer));
    expected_writer = 0;
    struct ucred me = {getpid(), getuid(), getgid()};
    struct message *it = WITH(outgoing("stated", NOWHERE), SOL_SOCKET, SCM_CREDENTIALS, me), before;
    before = *WITH(it, SOL_SOCKET, SCM_RIGHTS, (int){pipe_with("passed")});
    T(post(writer, it));
    T(memcmp(it, &before, sizeof before));
    take(reader, 0, 64);
    for (size_t room = 0; room < 32; room += 12) T(write(writer, "cut", 3)), take(reader, 0, room);
    T(post(writer, WITH(outgoing("x", NOWHERE), SOL_SOCKET, SCM_CREDENTIALS, (struct ucred){getppid(), me.uid, me.gid})));
    T(post(writer, WITH(outgoing("x", NOWHERE), SOL_SOCKET, SCM_CREDENTIALS, (struct ucred){me.pid, 0, me.gid})));
    T(post(writer, WITH(outgoing("x", NOWHERE), SOL_SOCKET, SCM_CREDENTIALS, me.pid)));
    catch(SIGALRM, 0);
    tick_every(20000);
    take(reader, 0, 64);
    tick_every(0);
    T(set(reader, SOL_SOCKET, SO_PASSCRED, 0) ?: write(writer, "plain", 5));
    take(reader, 0, 64);
}

CASE(credentials_pass_over_pairs) {
    int types[] = {SOCK_STREAM, SOCK_SEQPACKET, SOCK_DGRAM}, ends[2];
    for (size_t i = 0; i < COUNT(types); i++) {
        MUST(socketpair(AF_UNIX, types[i], 0, ends) ?: set(ends[0], SOL_SOCKET, SO_PASSCRED, 1));
        pass_credentials(ends[0], ends[1]);
    }
}

CASE(credentials_pass_to_named_sockets) {
    int server = listener(named("stream"), SOCK_STREAM);
    MUST(set(server, SOL_SOCKET, SO_PASSCRED, 1));
    int fd = MUST(client(named("stream")));
    T(write(fd, "early", 5));
    int accepted = MUST(accept(server, NULL, NULL));
    take(accepted, 0, 64);
    pass_credentials(accepted, fd);
    server = bound(named("datagrams"), SOCK_DGRAM), fd = socket(AF_UNIX, SOCK_DGRAM, 0);
    MUST(set(server, SOL_SOCKET, SO_PASSCRED, 1) ?: connect_to(fd, named("datagrams")));
    pass_credentials(server, fd);
    T(set(fd, SOL_SOCKET, SO_PASSCRED, 1) ?: post(fd, outgoing("named", NOWHERE)));
    take(server, 0, 0);
}

CASE(a_connection_ignores_an_address_or_refuses_it) {
    struct address places[] = {ip("127.0.0.1", 0), named("packets"), named("stream")};
    for (size_t i = 0; i < COUNT(places); i++) {
        int type = i == 1 ? SOCK_SEQPACKET : SOCK_STREAM, server = listener(places[i], type);
        int fd = socket(places[i].any.sa_family, type, 0);
        MUST(connect_to(fd, own(server)));
        struct message *it = outgoing("two", own(server));
        T(send_to(fd, "one", own(server)));
        T(post(fd, it));
        T(it->header.msg_namelen);
        close(fd);
        fd = MUST(accept(server, NULL, NULL));
        for (int j = 0; j < 2; j++) SHOW(read_text(fd));
    }
}

static int shared_socket;
static struct address sources[2];

static void *count_wrong_senders(void *unused) {
    for (long wrong = 0;;) {
        struct message *it = incoming(0);
        if (!MUST(recvmsg(shared_socket, &it->header, 0))) return (void *)wrong;
        it->address.length = it->header.msg_namelen;
        wrong += !same(it->address, sources[atoi(it->text)]);
    }
}

CASE(readers_of_one_socket_each_learn_their_own_sender) {
    int senders[] = {bound(sources[0] = named("a"), SOCK_DGRAM), bound(sources[1] = named("b"), SOCK_DGRAM)};
    shared_socket = bound(named("shared"), SOCK_DGRAM);
    pthread_t readers[3];
    for (int i = 0; i < 2; i++) sources[i] = own(senders[i]);
    for (int i = 0; i < 3; i++) pthread_create(&readers[i], NULL, count_wrong_senders, NULL);
    for (int i = 0; i < 303; i++) MUST(send_to(senders[i % 2], i < 300 ? TEXT("%d", i % 2) : "", named("shared")));
    void *wrong;
    for (int i = 0; i < 3; i++) pthread_join(readers[i], &wrong), T(wrong);
}

static void make_emulated_call(int signal) { syscall(SYS_getuid); }

CASE(no_datagram_is_lost_to_a_signal_handler) {
    int fd = udp("127.0.0.1"), intact = 0;
    struct address self = own(fd);
    signal(SIGALRM, make_emulated_call);
    for (int i = 1; i <= 300; i++) {
        struct message *it = incoming(0);
        MUST(send_to(fd, TEXT("%d", i), self));
        ualarm(i, 0);
        if (i % 2) recvmsg(fd, &it->header, MSG_DONTWAIT), it->address.length = it->header.msg_namelen;
        else recvfrom(fd, it->text, 8, MSG_DONTWAIT, &it->address.any, &it->address.length);
        intact += atoi(it->text) == i && same(it->address, self);
    }
    T(intact);
}

CASE(options_read_back) {
    int fd = udp("::1"), options[][2] = {
        {SOL_SOCKET, SO_TIMESTAMP}, {SOL_SOCKET, SO_RXQ_OVFL}, {SOL_SOCKET, SO_NO_CHECK}, {IPPROTO_IP, IP_PKTINFO},
        {IPPROTO_IP, IP_FREEBIND}, {IPPROTO_IP, IP_RECVOPTS}, {IPPROTO_IP, IP_MULTICAST_TTL}, {IPPROTO_IPV6, IPV6_TCLASS},
        {IPPROTO_IPV6, IPV6_MULTICAST_HOPS}, {IPPROTO_IPV6, IPV6_RECVPKTINFO},
    }, values[] = {5, 0, 256, -1};
    for (size_t i = 0; i < COUNT(options); i++) {
        T(get(fd, options[i][0], options[i][1]));
        for (size_t j = 0; j < COUNT(values); j++) T(set(fd, options[i][0], options[i][1], values[j]) ?: get(fd, options[i][0], options[i][1]));
    }
    T(set(fd, IPPROTO_IP, IP_TTL, 0));
    T(set(fd, SOL_SOCKET, SO_RCVBUFFORCE, 1 << 20));
    T(get(fd, IPPROTO_IPV6, IPV6_MTU));
    T(connect_to(fd, own(fd)) ?: get(fd, IPPROTO_IPV6, IPV6_MTU));
    fd = tcp();
    char device[IFNAMSIZ] = {};
    T(setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, "missing", 7));
    T(setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, "lo", 2) ?: getsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, device, &(socklen_t){IFNAMSIZ}));
    SHOW(device);
    T(setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", 4));
    T(setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "missing", 7));
    socklen_t length = sizeof device;
    T(getsockopt(fd, IPPROTO_IP, IP_OPTIONS, device, &length) ?: length);
}

// Shows a table's heading, and a socket's line up to its owner, without its slot or any port.
static void show_listed(const char *table, int fd) {
    struct stat about;
    char line[512];
    MUST(fstat(fd, &about));
    FILE *file = fopen(TEXT("/proc/net/%s", table), "r");
    SAY("%s|", strtok(fgets(line, sizeof line, file), "\n"));
    while (fgets(line, sizeof line, file)) {
        char local[40], remote[40];
        unsigned ports[2], state, uid;
        unsigned long inode;
        sscanf(line, "%*d: %32[0-9A-F]:%X %32[0-9A-F]:%X %X %*s %*s %*s %u %*d %lu", local, ports, remote, ports + 1, &state, &uid, &inode);
        if (inode != about.st_ino) continue;
        int fields = 0;
        for (char *word = strtok(line, " \n"); word; word = strtok(NULL, " \n")) fields++;
        SAY("%s %d %s %x %d, %d fields", local, ports[0] == ntohs(port(fd)), remote, state, uid == getuid(), fields);
    }
}

CASE(proc_lists_sockets_by_their_inodes) {
    show_listed("tcp", listener(ip("127.0.0.1", 0), SOCK_STREAM));
    show_listed("udp", udp("127.0.0.1"));
    int server = listener(ip("::", 0), SOCK_STREAM);
    show_listed("tcp6", server);
    show_listed("tcp6", client(ip("::1", port(server))));
    show_listed("udp6", udp("::ffff:127.0.0.1"));
}
