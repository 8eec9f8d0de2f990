// Counts the lines of a file and saves the count: tally INPUT OUTPUT
//
// One write goes unchecked, for `fumehood policy fuzz` to find. -DMENDED checks it.
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc != 3) errx(2, "usage: tally INPUT OUTPUT");

    int input = open(argv[1], O_RDONLY);
    if (input < 0) err(1, "%s", argv[1]);
    char text[4096];
    long lines = 0;
    for (ssize_t size; (size = read(input, text, sizeof text)) != 0;) {
        if (size < 0) err(1, "%s", argv[1]);
        while (size > 0) lines += text[--size] == '\n';
    }

    int output = open(argv[2], O_WRONLY | O_CREAT | O_TRUNC, 0644);
    if (output < 0) err(1, "%s", argv[2]);
    int length = snprintf(text, sizeof text, "%ld\n", lines);
#ifdef MENDED
    if (write(output, text, length) != length) err(1, "%s", argv[2]);
#else
    write(output, text, length);
#endif

    if (printf("saved %s\n", argv[2]) < 0 || fflush(stdout) != 0) err(1, "standard output");
    return 0;
}
