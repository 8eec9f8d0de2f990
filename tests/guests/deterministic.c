// Makes the same calls on every run, over all the routes, for comparing `trace` with strace.
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static void ignore(int signal) { (void)signal; }

int main(void) {
    char buffer[64];
    struct stat status;
    int pair[2];

    umask(022);
    mkdir("made", 0755);
    int file = open("made/file", O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    write(file, "a line that is longer than strace shows\n", 40);
    lseek(file, 2, SEEK_SET);
    read(file, buffer, 4);
    stat("made/file", &status);
    fcntl(file, F_SETFD, FD_CLOEXEC);
    close(file);
    rename("made/file", "made/\t\"\377");
    symlink("nowhere", "made/link");
    readlink("made/link", buffer, sizeof buffer);
    access("made/link", R_OK);

    pipe2(pair, O_NONBLOCK);
    writev(pair[1], (struct iovec[]){{"one", 3}, {"\0\1" "2", 3}}, 2);
    read(pair[0], buffer, sizeof buffer);
    socketpair(AF_UNIX, SOCK_STREAM, 0, pair);
    send(pair[0], "ping", 4, MSG_NOSIGNAL);
    poll(&(struct pollfd){pair[1], POLLIN}, 1, 0);
    nanosleep(&(struct timespec){0, 1000}, NULL);

    signal(SIGUSR1, ignore);
    raise(SIGUSR1);
    sigset_t children;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    sigprocmask(SIG_BLOCK, &children, NULL);
    if (fork() == 0) _exit(3);
    wait(&file);
    unlink("made/link");
    unlink("made/\t\"\377");
    rmdir("made");
    return 7;
}
