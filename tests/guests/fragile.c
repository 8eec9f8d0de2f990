// Goes wrong in the way named by its argument when a call fails.
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc == 2 && strcmp(argv[1], "crash") == 0) return fileno(fopen("/dev/null", "r")) < 0;
    if (mkdir("folder", 0755) != 0) pause();
    return 0;
}
