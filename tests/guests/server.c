// Says one word to each client of port 80, and does not check that it was sent.
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

int main(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(80)};
    int server = socket(AF_INET, SOCK_STREAM, 0), client;
    if (bind(server, (struct sockaddr *)&address, sizeof address) || listen(server, 9)) return 1;
    for (char request[999]; (client = accept(server, NULL, NULL)) >= 0; close(client)) {
        if (read(client, request, sizeof request) <= 0) return 1;
        (void)!write(client, "served\n", 7);
    }
    return 1;
}
