// Runs a program with fewer rights, to imitate another kind of host.
//
//     imitate [--user=ID] [--container] [--no-landlock] -- PROGRAM [ARG...]
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof(*(array)))
#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define FAIL(error) BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (error))
#define REFUSE(call, error) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 1), FAIL(error)
#define ALLOW BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
#define NAMESPACES \
    (CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET)

// What container engines refuse by default, among the calls that a sandbox might want.
static struct sock_filter container[] = {
    LOAD(nr),
    REFUSE(unshare, EPERM), REFUSE(setns, EPERM), REFUSE(chroot, EPERM), REFUSE(pivot_root, EPERM),
    REFUSE(mount, EPERM), REFUSE(umount2, EPERM), REFUSE(open_tree, EPERM), REFUSE(move_mount, EPERM),
    REFUSE(fsopen, EPERM), REFUSE(fsmount, EPERM), REFUSE(mount_setattr, EPERM),
    REFUSE(kcmp, EPERM), REFUSE(pidfd_getfd, EPERM), REFUSE(io_uring_setup, EPERM), REFUSE(clone3, ENOSYS),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clone, 0, 3),
    LOAD(args[0]),
    BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, NAMESPACES, 0, 1),
    FAIL(EPERM),
    ALLOW,
};

static struct sock_filter no_landlock[] = {LOAD(nr), REFUSE(landlock_create_ruleset, ENOSYS), ALLOW};

static void install(struct sock_filter *filter, unsigned short length) {
    struct sock_fprog program = {length, filter};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
        err(125, "cannot install a filter");
}

// Root's next exec leaves it with the bounding set.
static void keep_container_capabilities(void) {
    static const int kept[] = {CAP_CHOWN,  CAP_DAC_OVERRIDE, CAP_FOWNER,  CAP_FSETID,           CAP_KILL,
                               CAP_SETGID, CAP_SETUID,       CAP_SETPCAP, CAP_NET_BIND_SERVICE, CAP_NET_RAW,
                               CAP_MKNOD,  CAP_SYS_CHROOT,   CAP_SETFCAP};
    unsigned long long mask = 0;
    for (size_t i = 0; i < COUNT(kept); i++) mask |= 1ull << kept[i];
    for (int capability = 0, held; (held = prctl(PR_CAPBSET_READ, capability)) >= 0; capability++)
        if (held && !(mask >> capability & 1) && prctl(PR_CAPBSET_DROP, capability))
            err(125, "cannot drop capability %d", capability);
}

int main(int argc, char **argv) {
    int user = 0;
    for (argv++; *argv && strcmp(*argv, "--"); argv++) {
        if (!strncmp(*argv, "--user=", 7)) {
            user = atoi(*argv + 7);
        } else if (!strcmp(*argv, "--container")) {
            if (geteuid() == 0) keep_container_capabilities();
            install(container, COUNT(container));
        } else if (!strcmp(*argv, "--no-landlock")) {
            install(no_landlock, COUNT(no_landlock));
        } else {
            errx(125, "unknown option %s", *argv);
        }
    }
    if (!*argv || !*++argv) errx(125, "no program given");

    // Opened first, because the new user may be unable to walk to it, as in a checkout under /root.
    int program = **argv == '/' ? open(*argv, O_PATH | O_CLOEXEC) : -1;
    if (user && (setgroups(0, NULL) || setresgid(user, user, user) || setresuid(user, user, user)))
        err(125, "cannot become user %d", user);
    execvp(*argv, argv);
    if (errno == EACCES && program >= 0) fexecve(program, argv, environ);
    err(127, "%s", *argv);
}
