// Prints the IPv4 address of each name.
#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>

int main(int count, char **names) {
    for (int i = 1; i < count; i++) {
        struct addrinfo *found;
        int failed = getaddrinfo(names[i], NULL, &(struct addrinfo){.ai_family = AF_INET}, &found);
        puts(failed ? "unknown" : inet_ntoa(((struct sockaddr_in *)found->ai_addr)->sin_addr));
    }
}
