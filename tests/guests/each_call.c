// Makes each call whose number is given, with arguments that no call accepts, and prints the errno.
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++)
        puts(syscall(atol(argv[i]), -1l, -1l, -1l, -1l, -1l, -1l) == -1 ? strerrorname_np(errno) : "succeeded");
    return 0;
}
