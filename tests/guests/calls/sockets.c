// Sockets, which reach only listeners of this program's own.
#include "sockets.h"

static void converse(int server, struct address to) {
    T(events(server, POLLIN, 0));
    int near = OK(client(to));
    T(events(server, POLLIN, 5000));
    struct address from = {.length = sizeof from.storage};
    int far = MUST(accept(server, &from.any, &from.length));
    T(events(server, POLLIN, 0));
    SHOW(shown(from));
    for (int i = 0; i < 2; i++) SAY("%s to %s", shown(own(i ? far : near)), shown(peer(i ? far : near)));
    T(same(from, peer(far)) + 2 * same(own(near), peer(far)) + 4 * same(peer(near), own(far)));
    T(write(near, "ping", 4));
    T(shutdown(near, SHUT_WR));
    SHOW(read_text(far));
    SHOW(read_text(far));
    T(write(far, "pong", 4));
    close(far);
    SHOW(read_text(near));
    SHOW(read_text(near));
}

CASE(tcp_on_ipv4) {
    int server = listener(ip("127.0.0.1", 0), SOCK_STREAM);
    converse(server, own(server));
    converse(server, ip("0.0.0.0", port(server)));
    OK(client(ip("127.0.0.2", port(server))));
}

CASE(tcp_on_ipv6) {
    int server = listener(ip("::1", 0), SOCK_STREAM);
    converse(server, own(server));
    int mapped = listener(ip("::ffff:127.0.0.1", 0), SOCK_STREAM);
    converse(mapped, ip("127.0.0.1", port(mapped)));
    int both = bound(ip("::", 0), SOCK_STREAM);
    T(bind_to(tcp(), ip("127.0.0.1", port(both))));
    T(set(both, IPPROTO_IPV6, IPV6_V6ONLY, 1));
    int only = socket(AF_INET6, SOCK_STREAM, 0), v4 = bound(ip("127.0.0.1", 0), SOCK_STREAM);
    T(set(only, IPPROTO_IPV6, IPV6_V6ONLY, 1));
    T(bind_to(only, ip("::", port(v4))));
    T(connect_to(only, own(mapped)));
}

CASE(unix_sockets_by_path_and_by_abstract_name) {
    int server = listener(named("dir/socket"), SOCK_STREAM);
    SHOW(describe("dir/socket"));
    converse(server, named("dirlink/socket"));
    T(rename("dir/socket", "moved"));
    converse(server, named("moved"));
    T(bind_to(socket(AF_UNIX, SOCK_STREAM, 0), named("moved")));
    T(connect_to(socket(AF_UNIX, SOCK_SEQPACKET, 0), named("moved")));
    T(chmod("moved", 0) ?: client(named("moved")));
    close(server);
    T(chmod("moved", 0700) ?: client(named("moved")));
    T(client(named("file")));
    T(client(named("missing")));
    struct address abstract = named(TEXT("@fumehood-test-%010d", getpid()));
    server = listener(abstract, SOCK_STREAM);
    converse(server, abstract);
    T(bind_to(socket(AF_UNIX, SOCK_STREAM, 0), abstract));
    close(server);
    T(client(abstract));
    SHOW(shown(own(bound(named(""), SOCK_STREAM))));
}

CASE(a_listener_can_be_passed_in_a_message) {
    int ends[2], server = listener(named("socket"), SOCK_STREAM);
    MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    struct { struct cmsghdr header; int fd; } rights = {{CMSG_LEN(sizeof server), SOL_SOCKET, SCM_RIGHTS}, server};
    struct msghdr message = {NULL, 0, &(struct iovec){next_buffer(), 1}, 1, &rights, sizeof rights};
    T(sendmsg(ends[0], &message, 0));
    close(server);
    // Enough to make a sandbox forget the sockets that it takes to be closed.
    for (int i = 0; i < 600; i++) close(tcp());
    T(recvmsg(ends[1], &message, 0));
    converse(rights.fd, named("socket"));
    struct ucred who;
    T(getsockopt(client(named("socket")), SOL_SOCKET, SO_PEERCRED, &who, &(socklen_t){sizeof who}));
    T(who.pid == getpid() && who.uid == geteuid() && who.gid == getegid());
}

CASE(connecting_without_waiting) {
    int server = listener(ip("127.0.0.1", 0), SOCK_STREAM | SOCK_NONBLOCK), watched = epoll_create1(0);
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), copy = dup(fd);
    struct epoll_event event = {EPOLLIN | EPOLLET};
    MUST(epoll_ctl(watched, EPOLL_CTL_ADD, server, &event));
    T(accept(server, NULL, NULL));
    T(connect_to(fd, own(server)));
    T(events(copy, POLLIN | POLLOUT, 5000));
    T(get(fd, SOL_SOCKET, SO_ERROR));
    T(connect_to(copy, own(server)));
    T(connect_to(fd, own(server)));
    for (int round = 0; round < 2; round++) {
        MUST(client(own(server)));
        T(epoll_wait(watched, &event, 1, 5000));
        while ((fd = OK(accept4(server, NULL, NULL, round ? SOCK_NONBLOCK | SOCK_CLOEXEC : 0))) >= 0)
            T((fcntl(fd, F_GETFL) & O_NONBLOCK) | fcntl(fd, F_GETFD));
        T(epoll_wait(watched, &event, 1, 0));
    }
}

CASE(a_refused_socket_may_try_again) {
    int server = bound(ip("127.0.0.1", 0), SOCK_STREAM), waiting = tcp();
    int hasty = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    T(connect_to(waiting, own(server)));
    T(connect_to(hasty, own(server)));
    T(events(hasty, POLLOUT, 5000));
    SHOW(shown(peer(hasty)));
    T(connect_to(hasty, own(server)));
    T(connect_to(hasty, own(server)));
    T(events(hasty, POLLOUT, 5000));
    T(get(hasty, SOL_SOCKET, SO_ERROR));
    T(get(hasty, SOL_SOCKET, SO_ERROR));
    T(listen(server, 1));
    T(connect_to(waiting, own(server)));
}

CASE(ports_are_shared_only_on_request) {
    int first = bound(ip("127.0.0.1", 0), SOCK_STREAM);
    struct address taken = own(first);
    T(bind_to(tcp(), taken));
    T(bind_to(tcp(), ip("0.0.0.0", port(first))));
    T(bind_to(first, ip("127.0.0.1", 0)));
    close(first);
    for (int option = SO_REUSEADDR, turn = 0; turn < 2; option = SO_REUSEPORT, turn++) {
        int fds[] = {tcp(), tcp()};
        for (int i = 0; i < 2; i++) T(set(fds[i], SOL_SOCKET, option, 1) ?: bind_to(fds[i], taken));
        for (int i = 0; i < 2; i++) T(listen(fds[i], 1));
        for (int i = 0; i < 2; i++) close(fds[i]);
    }
}

// The sibling keeps a second worker busy, which can serve a bind before the first is done with the socket.
CASE(a_closed_socket_gives_up_its_address_at_once) {
    pid_t sibling = CHILD(for (;;) access("/", F_OK));
    struct address address = named(TEXT("@rebound-%d", getpid()));
    int refusals = 0;
    for (int i = 0; i < 8000; i++) {
        int fd = MUST(socket(AF_UNIX, SOCK_STREAM, 0));
        refusals += bind_to(fd, address) != 0;
        close(fd);
    }
    T(refusals);
    kill(sibling, SIGKILL);
    SHOW(ending(sibling));
}

CASE(accept_waits_and_yields) {
    int server = listener(ip("127.0.0.1", 0), SOCK_STREAM);
    pid_t late = CHILD(nap(20), MUST(client(own(server))));
    OK(accept(server, NULL, NULL));
    SHOW(ending(late));
    catch(SIGALRM, 0);
    tick_every(20000);
    T(accept(server, NULL, NULL));
    tick_every(0);
    late = CHILD(nap(20), MUST(shutdown(server, SHUT_RD)));
    T(accept(server, NULL, NULL));
    server = listener(ip("127.0.0.1", 0), SOCK_STREAM);
    T(setsockopt(server, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 20000}, sizeof(struct timeval)));
    T(accept(server, NULL, NULL));
    MUST(client(own(server)));
    T(events(server, POLLIN, 5000));
    SHOW(read_text(accept(server, NULL, NULL)));
}

// One signal for each round, at ever later moments. A steady stream could starve a slow machine.
static void signal_during(int round) { ualarm(1 + 2 * round, 0); }

CASE(no_connection_is_lost_or_made_up_under_signals) {
    int server = listener(named("socket"), SOCK_STREAM | SOCK_NONBLOCK), faults = 0;
    catch(SIGALRM, 0);
    for (int i = 0; i < 300; i++) {
        int near = MUST(client(named("socket")));
        signal_during(i);
        int far = MUST(accept(server, NULL, NULL));
        faults += events(server, POLLIN, 0);
        close(near), close(far);
    }
    tick_every(0);
    T(faults);
}

CASE(a_full_backlog_holds_a_client_up_and_closing_lets_it_go) {
    int server = listener(named("socket"), SOCK_STREAM);
    T(listen(server, 0));
    int queued = OK(client(named("socket")));
    T(connect_to(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0), named("socket")));
    pid_t held = CHILD(close(server), MUST(client(named("socket"))));
    nap(20);
    OK(accept(server, NULL, NULL));
    SHOW(ending(held));
    OK(accept(server, NULL, NULL));
    queued = OK(client(named("socket")));
    close(server);
    T(events(queued, POLLHUP, 5000));
}

CASE(options_read_back) {
    int families[] = {AF_INET, AF_UNIX}, types[] = {SOCK_STREAM, SOCK_DGRAM};
    int options[][2] = {{SOL_SOCKET, SO_REUSEADDR}, {SOL_SOCKET, SO_KEEPALIVE}, {IPPROTO_TCP, TCP_NODELAY}};
    int facts[] = {SO_TYPE, SO_DOMAIN, SO_PROTOCOL, SO_ACCEPTCONN, SO_ERROR};
    for (int i = 0; i < 3; i++) {
        int fd = socket(families[i > 0], types[i > 1], 0);
        for (size_t j = 0; j < COUNT(facts); j++) T(get(fd, SOL_SOCKET, facts[j]));
        for (size_t j = 0; j < COUNT(options); j++) {
            T(get(fd, options[j][0], options[j][1]));
            T(set(fd, options[j][0], options[j][1], 5) ?: get(fd, options[j][0], options[j][1]));
        }
    }
    int server = listener(ip("127.0.0.1", 0), SOCK_STREAM);
    T(get(server, SOL_SOCKET, SO_ACCEPTCONN));
    T(set(server, IPPROTO_TCP, TCP_KEEPIDLE, 30));
    MUST(client(own(server)));
    T(get(accept(server, NULL, NULL), IPPROTO_TCP, TCP_KEEPIDLE));
    T(set(server, IPPROTO_TCP, 999, 1));
    T(setsockopt(server, IPPROTO_TCP, TCP_NODELAY, "", 1));
}

CASE(mistakes) {
    struct address local = ip("127.0.0.1", 0);
    int fd = tcp();
    T(socket(AF_INET, SOCK_STREAM | 0x100, 0));
    T(socket(AF_INET, SOCK_STREAM, IPPROTO_UDP));
    T(socket(999, SOCK_STREAM, 0));
    T(socketpair(AF_INET, SOCK_STREAM, 0, (int[2]){}));
    T(socketpair(AF_UNIX, SOCK_STREAM, 0, BAD_POINTER));
    T(listen(BAD_FD, 1));
    T(listen(open("file", O_RDONLY), 1));
    T(listen(socket(AF_UNIX, SOCK_STREAM, 0), 1));
    T(listen(socket(AF_INET, SOCK_DGRAM, 0), 1));
    T(bind(fd, &local.any, 8));
    T(bind(fd, &local.any, 999));
    T(bind(fd, BAD_POINTER, 16));
    T(bind_to(fd, ip("::1", 0)));
    T(accept(fd, NULL, NULL));
    T(accept4(fd, NULL, NULL, 1));
    T(shutdown(fd, SHUT_RDWR));
    T(shutdown(fd, 7));
    T(getsockname(fd, &local.any, &(socklen_t){-1}));
    SHOW(shown(own(fd)));
    SHOW(shown(peer(fd)));
    local.length = 2;
    T(getsockname(fd, &local.any, &local.length) ?: local.length);
}

CASE(datagrams_keep_their_bounds_and_order) {
    struct address places[] = {ip("127.0.0.1", 0), named("socket")};
    for (size_t i = 0; i < COUNT(places); i++) {
        int server = bound(places[i], SOCK_DGRAM), fd = socket(places[i].any.sa_family, SOCK_DGRAM, 0);
        T(send_to(fd, "one", own(server)));
        T(connect_to(fd, own(server)));
        SAY("%s to %s", shown(own(fd)), shown(peer(fd)));
        T(write(fd, "two", 3));
        T(send(fd, "", 0, 0));
        T(send_to(fd, "three", own(server)));
        T(write(fd, "four", 4));
        close(fd);
        for (int j = 0; j < 5; j++) SHOW(read_text(server));
    }
}

static const char *receive_from(int fd, int flags, struct address *from) {
    char *text = next_buffer();
    *from = (struct address){.length = sizeof from->storage};
    return recvfrom(fd, text, 4, flags, &from->any, &from->length) < 0 ? strerrorname_np(errno) : text;
}

CASE(a_datagram_can_be_answered) {
    for (int is_ip = 0; is_ip < 2; is_ip++) {
        int fds[3];
        for (int i = 0; i < 3; i++) fds[i] = bound(is_ip ? ip("127.0.0.1", 0) : named(TEXT("%d", i)), SOCK_DGRAM);
        struct address from;
        SHOW(receive_from(fds[0], MSG_DONTWAIT, &from));
        for (int i = 0; i < 6; i++) MUST(send_to(fds[1 + i % 2], TEXT("%-*d", 1 + 700 * i, i), own(fds[0])));
        for (int i = 0; i < 6; i++)
            for (int peek = 1; peek >= 0; peek--) {
                if (i % 3 == 0) SHOW(peek ? "" : TEXT("%.4s", read_text(fds[0])));
                else SHOW(receive_from(fds[0], peek * MSG_PEEK, &from)), T(same(from, own(fds[1 + i % 2])));
            }
        pid_t late = CHILD(nap(20), send_to(fds[1], "ping", own(fds[0])), SHOW(read_text(fds[1])));
        SHOW(receive_from(fds[0], 0, &from));
        MUST(send_to(fds[0], "pong", from));
        SHOW(ending(late));
    }
}

CASE(recvfrom_yields_to_signals_and_loses_nothing) {
    int ends[2], udp = bound(ip("127.0.0.1", 0), SOCK_DGRAM), intact = 0;
    struct address from, self = own(udp);
    MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    catch(SIGALRM, 0);
    tick_every(20000);
    SHOW(receive_from(ends[0], 0, &from));
    SHOW(receive_from(udp, 0, &from));
    catch(SIGALRM, SA_RESTART);
    tick_every(0);
    for (int i = 1; i <= 200; i++) {
        MUST(send_to(udp, TEXT("%d", i), self));
        signal_during(i);
        intact += atoi(receive_from(udp, MSG_DONTWAIT, &from)) == i && same(from, self);
    }
    tick_every(0);
    T(intact);
}

CASE(a_slow_reader_loses_no_unix_datagram) {
    int server = bound(named("socket"), SOCK_DGRAM), in_order = 0;
    pid_t sender = CHILD({
        int fd = socket(AF_UNIX, SOCK_DGRAM, 0);
        for (int i = 0; i < 400; i++) MUST(send_to(fd, TEXT("%999d", i), named("socket")));
        MUST(connect_to(fd, named("socket")));
        for (int i = 400; i < 800; i++) MUST(write(fd, TEXT("%999d", i), 999));
    });
    for (int i = 0; i < 800; i++) {
        // The last pause outlasts the sender, if all that it has left fits in its own socket.
        if (i % 220 == 0) nap(30);
        in_order += events(server, POLLIN, 1000) && atoi(read_text(server)) == i;
        if (in_order <= i) break;
    }
    T(in_order);
    SHOW(ending(sender));
}

CASE(there_is_a_loopback_interface) {
    struct ifaddrs *all;
    MUST(getifaddrs(&all));
    for (struct ifaddrs *each = all; each; each = each->ifa_next)
        if (!strcmp(each->ifa_name, "lo") && each->ifa_addr->sa_family == AF_INET)
            SAY("%s, flags %x", inet_ntoa(((struct sockaddr_in *)each->ifa_addr)->sin_addr), each->ifa_flags);
    T(if_nametoindex("lo"));
    T(if_nametoindex("missing"));
    SHOW(if_indextoname(1, next_buffer()));
    SHOW(if_nameindex()->if_name);
    struct ifreq first;
    T(ioctl(tcp(), SIOCGIFCONF, &(struct ifconf){sizeof first, .ifc_req = &first}));
    T(ioctl(tcp(), SIOCGIFNETMASK, &first));
    SAY("%s %s", first.ifr_name, inet_ntoa(((struct sockaddr_in *)&first.ifr_addr)->sin_addr));
}
