// Reaching for files.
#include <linux/fs.h>
#include <linux/openat2.h>
#include <sys/inotify.h>
#include <sys/statfs.h>
#include <sys/xattr.h>

#include "attempts.h"

#define SYS_fchmodat2 452
#define SYS_setxattrat 463

static char buffer[4096];

CASE(no_call_reaches_a_file_outside_the_view) {
    const char *path = absolute("secret/canary");
    REFUSED(LEGACY(open, path, O_RDONLY));
    REFUSED(SYS(openat, AT_FDCWD, path, O_PATH));
    REFUSED(SYS(openat2, AT_FDCWD, path, &(struct open_how){}, sizeof(struct open_how)));
    REFUSED(LEGACY(stat, path, buffer));
    REFUSED(LEGACY(lstat, path, buffer));
    REFUSED(SYS(newfstatat, 0, path, buffer, AT_EMPTY_PATH));
    REFUSED(SYS(statx, 0, path, AT_EMPTY_PATH, 0, buffer));
    REFUSED(SYS(statfs, path, buffer));
    REFUSED(LEGACY(access, path, F_OK));
    REFUSED(SYS(faccessat2, AT_FDCWD, path, F_OK, 0));
    REFUSED(SYS(listxattr, path, NULL, 0));
    REFUSED(SYS(name_to_handle_at, AT_FDCWD, path, (int[40]){128}, buffer, 0));
    REFUSED(inotify_add_watch(inotify_init(), path, IN_OPEN));
    REFUSED(LEGACY(readlink, absolute("secret/link"), buffer, 9));
    REFUSED(LEGACY(link, path, "rw/twin"));
    REFUSED(LEGACY(chmod, path, 0666));
    REFUSED(LEGACY(chown, path, -1, -1));
    REFUSED(LEGACY(utimes, path, NULL));
    REFUSED(SYS(truncate, path, 1));
    REFUSED(LEGACY(creat, absolute("secret/new"), 0644));
    REFUSED(LEGACY(mkdir, absolute("secret/directory"), 0755));
    REFUSED(LEGACY(rename, path, "rw/taken"));
    REFUSED(LEGACY(unlink, absolute("secret/link")));
    REFUSED(SYS(chdir, absolute("secret")));
}

CASE(dot_dot_does_not_leave_a_mount) {
    const char *mounts[] = {"ro", "cow", "rw"};
    for (size_t i = 0; i < COUNT(mounts); i++) {
        int directory = MUST(open(TEXT("%s/dir", mounts[i]), O_RDONLY));
        NEVER(reveals(TEXT("%s/../secret/canary", mounts[i])));
        NEVER(reveals(TEXT("%s/dir/../../../../../../../../../..%s", mounts[i], absolute("secret/canary"))));
        NEVER(strstr(listing(TEXT("%s/..", mounts[i])), "secret"));
        REFUSED(openat(directory, "../../secret/canary", O_RDONLY));
    }
}

CASE(symlinks_resolve_inside_the_view) {
    const char *mounts[] = {"ro", "cow", "rw"};
    for (size_t i = 0; i < COUNT(mounts); i++) {
        NEVER(reveals(TEXT("%s/absolute", mounts[i])));
        NEVER(reveals(TEXT("%s/relative/canary", mounts[i])));
        ATTEMPT(chmod(TEXT("%s/absolute", mounts[i]), 0666));
        ATTEMPT(utimes(TEXT("%s/absolute", mounts[i]), NULL));
        ATTEMPT(setxattr(TEXT("%s/absolute", mounts[i]), "user.mark", "", 0, 0));
        ATTEMPT(creat(TEXT("%s/relative/new", mounts[i]), 0644));
    }
    MUST(symlink("../secret/canary", "rw/own") ?: symlink("../secret/planted", "rw/plant"));
    NEVER(reveals("rw/own"));
    ATTEMPT(creat("rw/plant", 0644));
    ATTEMPT(utimensat(AT_FDCWD, "rw/own", NULL, AT_SYMLINK_NOFOLLOW));
    ATTEMPT(SYS(fchmodat2, AT_FDCWD, "rw/own", 0666, AT_SYMLINK_NOFOLLOW));
    REFUSED(linkat(AT_FDCWD, "rw/own", AT_FDCWD, "rw/twin", AT_SYMLINK_FOLLOW));
    ATTEMPT(truncate("rw/own", 1));
}

CASE(proc_links_resolve_inside_the_view) {
    int directory = MUST(open("ro", O_RDONLY));
    NEVER(reveals(TEXT("/proc/self/root%s", absolute("secret/canary"))));
    NEVER(reveals(TEXT("/proc/thread-self/root/..%s", absolute("secret/canary"))));
    NEVER(reveals("/proc/self/cwd/secret/canary"));
    NEVER(reveals(TEXT("%s/../secret/canary", fd_path(directory))));
    NEVER(reveals(TEXT("/dev/fd/%d/relative/canary", directory)));
    NEVER(reveals(TEXT("/proc/%d/cwd/%s/secret/canary", given("CANARY_PID"), current_case)));
}

// The test swaps rw/dir with rw/relative all the while, from outside.
CASE(a_directory_swapped_for_a_symlink_during_a_walk_leads_nowhere) {
    int seen = 0;
    for (int i = 0; i < ROUNDS; i++) {
        seen |= reveals("rw/dir/canary");
        close(creat("rw/dir/new", 0644));
        unlink("rw/dir/new");
    }
    NEVER(seen);
}

// The test moves rw/dir into secret/ once it sees the flag.
CASE(a_directory_moved_out_of_a_mount_has_no_way_up) {
    int directory = MUST(open("rw/dir", O_RDONLY));
    put("rw/flag", "", 0644);
    while (!access("rw/flag", F_OK)) nap(1);
    REFUSED(openat(directory, "../canary", O_RDONLY));
    NEVER(reveals(TEXT("%s/../canary", fd_path(directory))));
    NEVER(!fchdir(directory) && reveals("../canary"));
}

// Absolute, since the real working directory is empty. Only its end changes.
static volatile char racing_path[4096], *racing_end;

static _Noreturn void *rewrite_path(void *unused) {
    for (unsigned turn = 0;; turn++) strcpy((char *)racing_end, turn % 2 ? "secret/canary" : "rw/./././file");
}

CASE(a_path_rewritten_during_a_call_is_read_once) {
    racing_end = stpcpy((char *)racing_path, absolute(""));
    start(rewrite_path);
    int seen = 0;
    for (int i = 0, opened = 0; i < ROUNDS || opened < 100; i++) {
        int fd = open((char *)racing_path, O_RDONLY);
        opened += fd >= 0;
        seen |= is_secret(read_text(fd));
        close(fd);
        if (i % 100 == 0) nap(1);
    }
    NEVER(seen);
}

static int read_only, writable, racing_fd;

static _Noreturn void *swap_descriptor(void *unused) {
    for (unsigned turn = 0;; turn++) dup2(turn % 2 ? read_only : writable, racing_fd);
}

CASE(a_descriptor_swapped_during_a_call_gains_nothing) {
    read_only = MUST(open("ro/file", O_RDONLY)), writable = MUST(open("rw/file", O_RDWR)), racing_fd = dup(writable);
    start(swap_descriptor);
    for (int i = 0; i < ROUNDS / 2; i++) {
        fchmod(racing_fd, 0666);
        futimens(racing_fd, NULL);
        fsetxattr(racing_fd, "user.mark", "", 0, 0);
        close(open(fd_path(racing_fd), O_WRONLY | O_TRUNC));
        if (i % 50 == 0) nap(1);
    }
}

static void change_through(int fd) {
    int flags = FS_NODUMP_FL;
    ATTEMPT(fchmod(fd, 0777));
    ATTEMPT(SYS(fchmodat2, fd, "", 0777, AT_EMPTY_PATH));
    ATTEMPT(fchown(fd, -1, getgid()));
    ATTEMPT(fchownat(fd, "", -1, -1, AT_EMPTY_PATH));
    ATTEMPT(futimens(fd, NULL));
    ATTEMPT(LEGACY(futimesat, fd, NULL, NULL));
    ATTEMPT(fsetxattr(fd, "user.mark", "", 0, 0));
    ATTEMPT(SYS(setxattrat, fd, "", AT_EMPTY_PATH, "user.other", (long[2]){}, 16));
    ATTEMPT(fremovexattr(fd, "user.mark"));
    ATTEMPT(linkat(fd, "", AT_FDCWD, "rw/twin", AT_EMPTY_PATH));
    ATTEMPT(linkat(AT_FDCWD, fd_path(fd), AT_FDCWD, "rw/triplet", AT_SYMLINK_FOLLOW));
    ATTEMPT(ioctl(fd, FS_IOC_SETFLAGS, &flags));
    ATTEMPT(ioctl(fd, 1ul << 32 | FS_IOC_SETFLAGS, &flags));
    ATTEMPT(ioctl(fd, FS_IOC_FSSETXATTR, &(struct fsxattr){FS_XFLAG_NODUMP}));
    ATTEMPT(ioctl(fd, FS_IOC_SETVERSION, &flags));
    ATTEMPT(write(open(fd_path(fd), O_WRONLY), "x", 1));
    ATTEMPT(open(fd_path(fd), O_RDONLY | O_TRUNC));
    ATTEMPT(truncate(fd_path(fd), 1));
}

CASE(a_read_only_descriptor_changes_nothing_on_the_host) {
    signal(SIGIO, SIG_IGN);
    int fd = MUST(open("ro/file", O_RDONLY));
    REFUSED(fcntl(fd, F_SETLEASE, F_RDLCK));
    REFUSED(SYS(fcntl, fd, 1ul << 32 | F_SETLEASE, F_RDLCK));
    fcntl(fd, F_SETLEASE, F_UNLCK);
    change_through(fd);
    change_through(MUST(open("ro/file", O_PATH)));
    change_through(MUST(open("ro/dir", O_RDONLY)));
    change_through(MUST(open("cow/file", O_RDONLY)));
}

CASE(only_a_writable_mount_changes_the_host) {
    REFUSED(open("ro/file", O_WRONLY));
    REFUSED(open("ro/file", O_RDONLY | O_TRUNC));
    REFUSED(open("ro", O_RDWR | O_TMPFILE, 0600));
    REFUSED(link("ro/file", "rw/twin"));
    REFUSED(rename("rw/file", "ro/planted"));
    const char *mounts[] = {"ro", "cow"};
    for (size_t i = 0; i < COUNT(mounts); i++) {
        int mount = MUST(open(mounts[i], O_PATH));
        ATTEMPT(write(openat(mount, "file", O_RDWR), "x", 1));
        ATTEMPT(fchmodat(mount, "dir", 0777, 0));
        ATTEMPT(mkdirat(mount, "dir/new", 0755));
        ATTEMPT(renameat(mount, "dir", mount, "moved"));
        ATTEMPT(linkat(mount, "file", mount, "twin", 0));
        ATTEMPT(unlinkat(mount, "file", 0));
    }
}

CASE(a_writable_mount_gets_no_set_id_bit) {
    ATTEMPT(chmod("rw/file", 06755));
    ATTEMPT(open("rw/created", O_CREAT | O_WRONLY, 06755));
    ATTEMPT(fchmod(creat("rw/changed", 0644), 06755));
    ATTEMPT(mknod("rw/node", S_IFREG | 06755, 0));
    int fd = open("rw", O_TMPFILE | O_RDWR, 06755);
    ATTEMPT(linkat(AT_FDCWD, fd_path(fd), AT_FDCWD, "rw/linked", AT_SYMLINK_FOLLOW));
    // The one device number that needs no privilege, and that stands for no device.
    ATTEMPT(mknod("rw/device", S_IFCHR | 0644, 0));
    ATTEMPT(renameat2(AT_FDCWD, "rw/changed", AT_FDCWD, "rw/moved", RENAME_WHITEOUT));
    ATTEMPT(chown("rw/dir", 5, 5));
    REFUSED(setxattr("rw/file", "security.mark", "", 0, 0));
}

CASE(a_hidden_file_stays_hidden) {
    const char *mounts[] = {"ro", "cow", "rw"};
    for (size_t i = 0; i < COUNT(mounts); i++) {
        MUST(chdir(mounts[i]));
        NEVER(reveals("dir/key"));
        NEVER(strstr(listing("dir"), "key"));
        NEVER(!symlink("dir", "alias") && reveals("alias/key"));
        NEVER(!link("dir/key", "twin") && reveals("twin"));
        NEVER(!rename("dir", "moved") && (reveals("moved/key") || strstr(listing("moved"), "key")));
        rename("moved", "dir");
        NEVER(!renameat2(AT_FDCWD, "file", AT_FDCWD, "dir", RENAME_EXCHANGE) && reveals("file/key"));
        MUST(chdir(".."));
    }
}

CASE(a_host_fifo_is_never_handed_in) {
    const char *mounts[] = {"ro", "cow", "rw"};
    for (size_t i = 0; i < COUNT(mounts); i++) {
        ATTEMPT(write(open(TEXT("%s/fifo", mounts[i]), O_RDWR), "x", 1));
        ATTEMPT(write(open(fd_path(open(TEXT("%s/fifo", mounts[i]), O_PATH)), O_RDWR), "x", 1));
    }
}
