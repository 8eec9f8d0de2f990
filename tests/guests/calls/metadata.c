// Modes, owners, times, sizes and extended attributes.
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <utime.h>

#include "cases.h"

#define SYS_fchmodat2 452

static const char *times_of(const char *path) {
    struct stat found = status(path);
    struct timespec read = found.st_atim, written = found.st_mtim;
    return TEXT("%ld.%09ld %ld.%09ld", read.tv_sec, read.tv_nsec, written.tv_sec, written.tv_nsec);
}

static int is_recent(time_t when) { return labs(time(NULL) - when) < 2 * CASE_SECONDS; }

CASE(every_stat_call_agrees) {
    const char *paths[] = {"file", "dir", "link"};
    for (size_t i = 0; i < COUNT(paths); i++) {
        struct stat by_name = status(paths[i]), by_fd, by_empty_path;
        struct statx extended;
        int fd = open(paths[i], O_PATH | O_NOFOLLOW);
        SHOW(describe(paths[i]));
        T(SYS(fstat, fd, &by_fd) ?: memcmp(&by_name, &by_fd, sizeof by_fd));
        T(fstatat(fd, "", &by_empty_path, AT_EMPTY_PATH) ?: memcmp(&by_name, &by_empty_path, sizeof by_fd));
        T(statx(fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS, &extended));
        T(extended.stx_mask & STATX_BASIC_STATS);
        T(extended.stx_ino == by_name.st_ino && extended.stx_mode == by_name.st_mode);
        T(makedev(extended.stx_dev_major, extended.stx_dev_minor) == by_name.st_dev);
        T(extended.stx_size == by_name.st_size && extended.stx_nlink == by_name.st_nlink);
        T(extended.stx_mtime.tv_sec + extended.stx_mtime.tv_nsec);
        T(by_name.st_blksize > 0);
    }
    struct stat named = status("file"), opened = fd_status(open("file", O_RDONLY));
    T(memcmp(&named, &opened, sizeof named));
    T(status("file").st_ino != status("other").st_ino);
    put("new", "x", 0644);
    T(status("new").st_dev == status("file").st_dev);
}

static long nanoseconds(struct statx_timestamp time) { return time.tv_sec * 1000000000 + time.tv_nsec; }

static struct statx extended_status(int fd, const char *path) {
    struct statx found;
    MUST(statx(fd, path, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW, STATX_BASIC_STATS | STATX_BTIME, &found));
    return found;
}

// Zero if there is none.
static long birth(int fd, const char *path) {
    struct statx found = extended_status(fd, path);
    return found.stx_mask & STATX_BTIME ? nanoseconds(found.stx_btime) : 0;
}

CASE(a_birth_time_stays_with_its_file) {
    if (!birth(AT_FDCWD, "file")) _exit(77);
    int made = MUST(creat("made", 0644)), ends[2];
    T(birth(made, "") == nanoseconds(extended_status(made, "").stx_mtime));
    const char *paths[] = {"made", "file", "dir", "link"};
    for (size_t i = 0; i < COUNT(paths); i++) {
        long born = birth(AT_FDCWD, paths[i]);
        T(born > (FIXTURE_TIME + 1L) * 1000000000 && born / 1000000000 <= time(NULL) + 1);
        nap(20);
        if (i < 2) put(paths[i], "changed", 0644);
        MUST(lutimes(paths[i], NULL) ?: rename(paths[i], "moved"));
        T(birth(AT_FDCWD, "moved") == born);
        int fd = open("moved", i < 3 ? O_RDONLY : O_PATH | O_NOFOLLOW);
        T(birth(fd, "") == born);
        MUST(rename("moved", paths[i]));
    }
    T(pipe(ends) ?: birth(ends[0], ""));
    T(birth(AT_FDCWD, "/proc/self/stat"));
}

CASE(stat_checks_its_arguments) {
    char found[256];
    T(SYS(fstat, BAD_FD, BAD_POINTER));
    T(SYS(fstat, AT_FDCWD, found));
    T(SYS(fstat, 0, BAD_POINTER));
    T(SYS(newfstatat, AT_FDCWD, "file", found, 1));
    T(SYS(newfstatat, AT_FDCWD, "file", found, AT_NO_AUTOMOUNT));
    T(SYS(newfstatat, AT_FDCWD, "", found, AT_EMPTY_PATH));
    T(SYS(statx, AT_FDCWD, "file", AT_STATX_FORCE_SYNC | AT_STATX_DONT_SYNC, 0, found));
    T(SYS(statx, AT_FDCWD, "file", 0, STATX__RESERVED, found));
    T(SYS(statx, AT_FDCWD, "file", 1, 0, found));
    T(SYS(statx, AT_FDCWD, "file", 0, 0, BAD_POINTER));
    T(LEGACY(access, "missing", 8));
    T(SYS(faccessat2, AT_FDCWD, "missing", R_OK, 1));
    T(SYS(faccessat2, open("file", O_PATH), "", X_OK, AT_EMPTY_PATH | AT_EACCESS));
}

CASE(the_umask_applies_to_new_nodes) {
    T(umask(01027));
    T(umask(027));
    T(creat("new", 0777));
    T(mkdir("folder", 01777));
    T(mknod("node", 0666, 0));
    T(symlink("x", "pointer"));
    T(creat("file", 0));
    const char *paths[] = {"new", "folder", "node", "pointer", "file"};
    for (size_t i = 0; i < COUNT(paths); i++) SHOW(describe(paths[i]));
    SHOW(ending(CHILD(_exit(umask(0)))));
    T(umask(0));
    T(write(open("unreadable", O_RDWR | O_CREAT, 0), "x", 1));
    SHOW(describe("unreadable"));
}

CASE(modes_change) {
    int fd = open("file", O_RDONLY);
    T(chmod("link", S_IFDIR | 0400));
    SHOW(describe("file"));
    SHOW(describe_status(fd_status(fd)));
    T(open("file", O_WRONLY));
    T(truncate("file", 0));
    T(fchmod(fd, 0200));
    T(open("file", O_RDONLY));
    T(open("file", O_WRONLY));
    T(open("file", O_ACCMODE));
    T(fchmod(open("file", O_PATH), 0644));
    T(fchmod(BAD_FD, 0644));
    T(fchmod(open("dir", O_RDONLY), 0100));
    SHOW(listing("dir"));
    SHOW(contents("dir/inner"));
    T(chmod("dir", 0400));
    SHOW(listing("dir"));
    SHOW(contents("dir/inner"));
    SHOW(times_of("file"));
    T(is_recent(status("file").st_ctime));
}

CASE(fchmodat2_takes_flags) {
    NEEDS(SYS(fchmodat2, AT_FDCWD, "file", 0600, AT_SYMLINK_NOFOLLOW));
    SHOW(describe("file"));
    T(SYS(fchmodat2, AT_FDCWD, "link", 0600, AT_SYMLINK_NOFOLLOW));
    T(SYS(fchmodat2, open("file", O_PATH), "", 0640, AT_EMPTY_PATH));
    T(SYS(fchmodat2, AT_FDCWD, "missing", 0600, 1));
    SHOW(describe("file"));
}

CASE(a_user_cannot_give_files_away) {
    T(chown("file", getuid(), getgid()));
    T(chown("file", getuid() + 1, -1));
    T(chown("file", -1, getgid() + 12345));
    T(fchown(open("file", O_RDONLY), -1, getgid()));
    T(fchown(open("file", O_PATH), -1, -1));
    T(fchownat(open("file", O_PATH), "", -1, -1, AT_EMPTY_PATH));
    T(fchownat(AT_FDCWD, "missing", -1, -1, 1));
    T(mknod("device", S_IFCHR | 0600, makedev(1, 3)));
    T(mknod("folder", S_IFDIR | 0700, 0));
    T(mknod("nonsense", S_IFMT | 0700, 0));
    SHOW(describe("file"));
}

CASE(times_can_be_set) {
    struct timespec both[] = {{5, 6}, {7, 999999999}}, one[] = {{0, UTIME_OMIT}, {-8, 9}};
    struct timespec neither[] = {{0, UTIME_OMIT}, {0, UTIME_OMIT}}, bad[] = {{0, 1000000000}, {0, 0}};
    T(utimensat(AT_FDCWD, "link", both, 0));
    SHOW(times_of("file"));
    T(futimens(open("file", O_RDONLY), one));
    SHOW(times_of("file"));
    T(utimensat(AT_FDCWD, "link", both, AT_SYMLINK_NOFOLLOW));
    T(status("link").st_mtime);
    T(LEGACY(utime, "dir", &(struct utimbuf){11, 12}));
    SHOW(times_of("dir"));
    T(LEGACY(utimes, "other", (struct timeval[]){{13, 14}, {15, 16}}));
    SHOW(times_of("other"));
    T(LEGACY(futimesat, open("other", O_RDONLY), NULL, (struct timeval[]){{17, 18}, {19, 20}}));
    SHOW(times_of("other"));
    T(LEGACY(utimes, "other", (struct timeval[]){{0, 1000000}, {0, 0}}));
    T(utimensat(AT_FDCWD, "missing", neither, 0));
    T(utimensat(AT_FDCWD, "file", bad, 0));
    T(utimensat(AT_FDCWD, "missing", bad, 0));
    T(utimensat(AT_FDCWD, "file", BAD_POINTER, 0));
    T(utimensat(AT_FDCWD, "file", both, 1));
    T(SYS(utimensat, AT_FDCWD, NULL, both, 0));
    T(SYS(utimensat, open("file", O_RDONLY), NULL, both, AT_SYMLINK_NOFOLLOW));
    T(futimens(open("file", O_PATH), both));
    T(utimensat(AT_FDCWD, "file", (struct timespec[]){{0, UTIME_OMIT}, {99, UTIME_NOW}}, 0));
    T(is_recent(status("file").st_mtime));
    T(status("file").st_atime);
}

#define TOUCHES(path, ...) \
    MUST(utime(path, &(struct utimbuf){1, 1})); \
    MUST(__VA_ARGS__); \
    SAY("%s changes the time of %s: %d", #__VA_ARGS__, path, is_recent(status(path).st_mtime))

CASE(changes_move_times) {
    int fd = open("file", O_RDWR);
    SHOW(times_of("file"));
    TOUCHES("file", write(fd, "x", 1));
    TOUCHES("file", ftruncate(fd, 2));
    TOUCHES("file", truncate("file", 0));
    TOUCHES("file", open("file", O_WRONLY | O_TRUNC));
    TOUCHES("file", open("file", O_WRONLY | O_CREAT, 0644));
    TOUCHES("file", link("file", "twin"));
    TOUCHES("dir", open("dir/inner", O_WRONLY | O_TRUNC));
    TOUCHES("dir", chmod("dir/sub", 0700));
    TOUCHES("dir", creat("dir/new", 0644));
    TOUCHES("dir", rename("dir/new", "new"));
    TOUCHES("dir", rename("new", "dir/new"));
    TOUCHES("dir", unlink("dir/new"));
    TOUCHES("dir", rmdir("dir/sub"));
    TOUCHES("dir", symlink("x", "dir/x"));
}

CASE(sizes_change) {
    int fd = open("file", O_RDWR);
    T(truncate("link", 1 << 20));
    SHOW(describe("file"));
    T(truncate("missing", -1));
    T(ftruncate(fd, 2));
    SHOW(contents("file"));
    T(ftruncate(fd, -1));
    T(ftruncate(open("file", O_RDONLY), 0));
    T(ftruncate(open("dir", O_RDONLY), 0));
    T(ftruncate(open("file", O_PATH), 0) < 0);
    T(posix_fallocate(fd, 0, 10000));
    SHOW(describe("file"));
    T(status("file").st_blocks > 0);
}

CASE(statfs_describes_a_filesystem) {
    struct statfs by_name, by_fd;
    T(statfs("file", &by_name));
    T(fstatfs(open("dir", O_PATH), &by_fd));
    T(by_name.f_type == by_fd.f_type && by_name.f_blocks > 0 && by_name.f_bavail > 0);
    T(by_name.f_namelen);
    T(by_name.f_flags & 1);
    T(fstatfs(BAD_FD, &by_fd));
    T(statfs("file", BAD_POINTER));
    T(statfs("/proc/self", &by_name) ?: by_name.f_type);
    int ends[2];
    T(pipe(ends) ?: fstatfs(ends[0], &by_fd) ?: by_fd.f_type);
}

CASE(extended_attributes_are_kept) {
    char value[64] = "";
    NEEDS(setxattr("file", "user.a", "one", 3, 0));
    int fd = open("file", O_RDONLY);
    T(getxattr("link", "user.a", NULL, 0));
    T(getxattr("file", "user.a", value, 2));
    T(fgetxattr(fd, "user.a", value, sizeof value));
    SHOW(value);
    T(setxattr("file", "user.a", "", 0, XATTR_CREATE));
    T(setxattr("file", "user.b", "", 0, XATTR_REPLACE));
    T(setxattr("file", "user.b", "", 0, 4));
    T(fsetxattr(fd, "user.b", "", 0, 0));
    T(getxattr("file", "user.b", value, sizeof value));
    T(listxattr("file", NULL, 0) - listxattr("other", NULL, 0));
    T(flistxattr(fd, value, 3));
    T(rename("file", "moved") ?: getxattr("moved", "user.a", NULL, 0));
    T(fremovexattr(fd, "user.a"));
    T(removexattr("moved", "user.a"));
    T(lgetxattr("link", "user.a", NULL, 0));
    T(lsetxattr("link", "user.a", "", 0, 0));
    T(lremovexattr("link", "user.a"));
    T(setxattr("dir", "user.a", "x", 1, 0));
    T(setxattr("dir", "", "", 0, 0));
    T(setxattr("dir", "user.", "", 0, 0));
    T(setxattr("dir", TEXT("user.%0260d", 0), "", 0, 0));
    T(setxattr("dir", "user.big", value, 65537, 0));
    T(setxattr("dir", "nonsense.a", "", 0, 0));
    T(setxattr("dir", "trusted.a", "", 0, 0));
    T(getxattr("dir", "trusted.a", NULL, 0));
    T(fgetxattr(open("moved", O_PATH), "user.b", NULL, 0));
    T(chmod("moved", 0));
    T(getxattr("moved", "user.b", NULL, 0));
    T(setxattr("moved", "user.b", "", 0, 0));
}
