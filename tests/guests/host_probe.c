// Prints what this host withholds. Each call has arguments that make it do nothing.
#include <errno.h>
#include <linux/capability.h>
#include <sched.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(void) {
    if (geteuid() == 0) puts("root");
    if (geteuid() != 0 || !prctl(PR_CAPBSET_READ, CAP_SYS_PTRACE)) puts("no CAP_SYS_PTRACE");
    if (unshare(0) && errno == EPERM) puts("no namespaces");
    if (syscall(SYS_clone3, NULL, 0) && errno == ENOSYS) puts("no clone3");
    if (syscall(SYS_kcmp, getpid(), getpid(), -1, 0, 0) && errno == EPERM) puts("no kcmp");
    if (syscall(SYS_landlock_create_ruleset, NULL, 0, 0) && errno == ENOSYS) puts("no landlock");
    return 0;
}
