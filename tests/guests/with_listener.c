// Runs a program under a seccomp filter that has a listener, as WSL2's mirrored networking does.
//
//     with_listener PROGRAM [ARG...]
#include <err.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc < 2) errx(2, "usage: with_listener PROGRAM [ARG...]");
    struct sock_fprog filter = {1, &(struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    // The listener counts only while it is open, and the copy outlasts the exec.
    if (dup(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &filter)) < 0)
        err(2, "cannot install the filter");
    execv(argv[1], argv + 1);
    err(2, "%s", argv[1]);
}
