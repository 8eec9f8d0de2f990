// What the guests that compare sockets share.
#pragma once
#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stddef.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "cases.h"

struct address {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
        struct sockaddr_un local;
        struct sockaddr_storage storage;
    };
    socklen_t length;
};

// The port is in network order, as it comes from another address.
static struct address ip(const char *text, in_port_t port) {
    struct address address = {.v4 = {AF_INET, port}, sizeof address.v4};
    if (inet_pton(AF_INET, text, &address.v4.sin_addr)) return address;
    address = (struct address){.v6 = {AF_INET6, port}, sizeof address.v6};
    inet_pton(AF_INET6, text, &address.v6.sin6_addr);
    return address;
}

// A leading '@' makes the name abstract.
static struct address named(const char *name) {
    struct address address = {.local = {AF_UNIX}, offsetof(struct sockaddr_un, sun_path) + strlen(name)};
    strcpy(address.local.sun_path, name);
    if (*name == '@') address.local.sun_path[0] = 0;
    return address;
}

static struct address ask(int (*call)(int, __SOCKADDR_ARG, socklen_t *), int fd) {
    struct address address = {.length = sizeof address.storage};
    if (call(fd, &address.any, &address.length)) address.length = 0;
    return address;
}

static struct address own(int fd) { return ask(getsockname, fd); }
static struct address peer(int fd) { return ask(getpeername, fd); }
static in_port_t port(int fd) { return own(fd).v4.sin_port; }
static int same(struct address a, struct address b) { return a.length == b.length && !memcmp(&a, &b, a.length); }

// Without the port or an abstract name, which differ from run to run.
static const char *shown(struct address address) {
    if (!address.length) return strerrorname_np(errno);
    if (address.any.sa_family == AF_UNIX) return TEXT("unix '%s' of %d", address.local.sun_path, address.length);
    char *host = next_buffer();
    getnameinfo(&address.any, address.length, host, 64, NULL, 0, NI_NUMERICHOST);
    return TEXT("%s, %s port, of %d", host, address.v4.sin_port ? "some" : "no", address.length);
}

static int bind_to(int fd, struct address address) { return bind(fd, &address.any, address.length); }
static int connect_to(int fd, struct address address) { return connect(fd, &address.any, address.length); }
static int send_to(int fd, const char *text, struct address to) { return sendto(fd, text, strlen(text), 0, &to.any, to.length); }
static int set(int fd, int level, int name, int value) { return setsockopt(fd, level, name, &value, sizeof value); }
static int get(int fd, int level, int name) { int value; return getsockopt(fd, level, name, &value, &(socklen_t){4}) ?: value; }
static int tcp(void) { return MUST(socket(AF_INET, SOCK_STREAM, 0)); }
static int events(int fd, int wanted, int patience) { struct pollfd it = {fd, wanted}; poll(&it, 1, patience); return it.revents & wanted; }

static int bound(struct address address, int type) {
    int fd = socket(address.any.sa_family, type, 0);
    if (fd >= 0 && !bind_to(fd, address)) return fd;
    // The host has no IPv6.
    _exit(address.any.sa_family == AF_INET6 ? 77 : 1);
}

static int listener(struct address address, int type) {
    int fd = bound(address, type);
    MUST(listen(fd, 16));
    return fd;
}

static int client(struct address address) {
    int fd = MUST(socket(address.any.sa_family, SOCK_STREAM, 0));
    return connect_to(fd, address) ?: fd;
}
