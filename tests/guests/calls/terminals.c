// Pseudo-terminals and job control.
#include <pty.h>
#include <termios.h>

#include "cases.h"

static int master, slave;

static void open_pair(void) {
    master = MUST(posix_openpt(O_RDWR | O_NOCTTY));
    MUST(grantpt(master) ?: unlockpt(master));
    slave = MUST(open(ptsname(master), O_RDWR | O_NOCTTY));
}

CASE(a_pair_carries_edited_lines) {
    open_pair();
    T(isatty(master) && isatty(slave));
    T(!strcmp(ttyname(slave) ?: "", ptsname(master)));
    T(fd_status(slave).st_uid == getuid() && S_ISCHR(fd_status(slave).st_mode));
    T(strstr(listing("/dev/pts"), TEXT(" %s/", ptsname(master) + strlen("/dev/pts/"))) != NULL);
    T(write(master, "ab\177c\r", 5));
    SHOW(read_text(slave));
    struct termios modes;
    T(tcgetattr(slave, &modes));
    cfmakeraw(&modes);
    T(tcsetattr(slave, TCSAFLUSH, &modes) ?: tcdrain(slave) ?: tcflush(slave, TCIFLUSH));
    T(write(master, "\3", 1));
    T(*read_text(slave));
}

CASE(closing_one_end_hangs_up_the_other) {
    open_pair();
    close(slave);
    SHOW(read_text(master));
    slave = T(open(ptsname(master), O_RDWR | O_NOCTTY));
    close(master);
    T(read(slave, &(char){0}, 1));
    T(write(slave, "x", 1));
}

CASE(a_locked_terminal_cannot_be_opened) {
    master = MUST(posix_openpt(O_RDWR | O_NOCTTY));
    T(open(ptsname(master), O_RDWR | O_NOCTTY));
    T(openpty(&master, &slave, NULL, NULL, &(struct winsize){24, 80}));
    T(isatty(slave));
    T(open("/dev/pts/999999", O_RDWR));
}

CASE(a_session_gets_a_controlling_terminal) {
    open_pair();
    MUST(setsid());
    T(open("/dev/tty", O_RDWR));
    T(tcgetpgrp(slave));
    T(ioctl(slave, TIOCSCTTY, 0));
    T(tcgetpgrp(slave) == getpid() && tcgetsid(slave) == getpid());
    T(write(open("/dev/tty", O_WRONLY), "direct", 6));
    SHOW(read_text(master));
    sigset_t set;
    sigfillset(&set);
    sigprocmask(SIG_BLOCK, &set, NULL);
    T(ioctl(master, TIOCSWINSZ, &(struct winsize){30, 100}));
    T(sigtimedwait(&set, NULL, &(struct timespec){5}));
    struct winsize size;
    T(ioctl(slave, TIOCGWINSZ, &size) ?: size.ws_col);
    close(master);
    T(sigtimedwait(&set, NULL, &(struct timespec){5}));
}

CASE(a_leader_takes_the_first_terminal_that_it_opens) {
    open_pair();
    signal(SIGHUP, SIG_IGN);
    SHOW(ending(CHILD(T(tcgetpgrp(open(ptsname(master), O_RDWR)) == getpid()))));
    MUST(setsid());
    T(tcgetpgrp(open(ptsname(master), O_RDWR | O_NOCTTY)));
    T(tcgetpgrp(open(ptsname(master), O_WRONLY)));
    T(open("/dev/ptmx", O_RDWR));
    T(open("/dev/tty", O_RDWR));
    int taken = T(open(ptsname(master), O_RDWR | O_CLOEXEC));
    T(tcgetpgrp(taken) == getpid() && fcntl(taken, F_GETFD) == FD_CLOEXEC);
    T(open("/dev/tty", O_RDWR));
    SHOW(ending(CHILD(setsid(), T(tcgetpgrp(open(ptsname(master), O_RDWR))))));
    open_pair();
    T(tcgetpgrp(open(ptsname(master), O_RDWR)));
}

CASE(keys_signal_the_foreground_job) {
    // A shell starts a background command with SIGINT ignored, and a command substitution with the other two.
    signal(SIGINT, SIG_DFL), signal(SIGTSTP, SIG_DFL), signal(SIGTTIN, SIG_DFL);
    open_pair();
    MUST(setsid()), MUST(ioctl(slave, TIOCSCTTY, 0));
    pid_t job = CHILD(setpgid(0, 0), read_text(slave));
    SHOW(ending(job));
    signal(SIGTTOU, SIG_IGN);
    T(tcsetpgrp(slave, job) ?: kill(-job, SIGCONT));
    T(write(master, "\32", 1));
    SHOW(ending(job));
    T(kill(-job, SIGCONT));
    T(write(master, "\3", 1));
    SHOW(ending(job));
    T(tcsetpgrp(slave, getpid()));
    T(tcsetpgrp(slave, 0x3fffffff));
}
