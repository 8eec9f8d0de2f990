// Every path call against every awkward kind of path, which also fixes the order of the errnos.
#include <sys/statfs.h>
#include <sys/xattr.h>

#include "cases.h"

static char long_name[NAME_MAX + 2], long_path[PATH_MAX + 1], under_missing[NAME_MAX + 16];

// Ordered so that the entries which a call may remove come last.
static const char *paths[] = {
    BAD_POINTER, "", long_name, long_path, under_missing, ".", "./", "dir/.", "dir/..", "dir/sub/..//",
    "missing/x", "missing/.", "missing/..", "file/x", "file/.", "file/..", "file/", "link/", "link/x",
    "loop/x", "loop/", "dangling/x", "dangling/", "dirlink/", "dirlink/.", "new/", "empty/.",
    "shut/x", "shut/kept", "shut/.", "shut/..", "shut/x/", "fixed/x", "fixed/kept", "fixed/kept/", "fixed/sub",
    "sublink/../inner", "dir", "dir/", "empty//", "dirlink", "link", "loop", "dangling", "missing", "secret", "file",
};

static void prepare_paths(void) {
    memset(long_name, 'n', NAME_MAX + 1);
    for (int i = 0; i < PATH_MAX; i++) long_path[i] = i % 2 ? '/' : '.';
    sprintf(under_missing, "missing/%s", long_name);
    put("secret", "", 0);
    MUST(mkdir("shut", 0755));
    put("shut/kept", "", 0644);
    MUST(chmod("shut", 0600));
    MUST(mkdir("fixed", 0755));
    MUST(mkdir("fixed/sub", 0755));
    put("fixed/kept", "", 0644);
    MUST(chmod("fixed", 0555));
}

static const char *label(const char *path) {
    return path == BAD_POINTER ? "a bad pointer" : TEXT("'%.20s' (%zu)", path, strlen(path));
}

#define EVERY_PATH(name, ...) \
    CASE(name) { \
        prepare_paths(); \
        for (size_t i = 0; i < COUNT(paths); i++) { \
            const char *path = paths[i], *text = label(path); \
            report(__LINE__, text, (__VA_ARGS__), 0); \
        } \
        SHOW(listing(".")); \
    }

static char buffer[PATH_MAX];

static long change_directory(const char *path) {
    int here = MUST(open(".", O_PATH));
    return SYS(chdir, path) ?: fchdir(here);
}

static long rename_onto(const char *path, int directory) {
    remove("source");
    MUST(directory ? mkdir("source", 0755) : mknod("source", 0644, 0));
    return LEGACY(rename, "source", path);
}

EVERY_PATH(open_to_read, LEGACY(open, path, O_RDONLY))
EVERY_PATH(open_to_write, LEGACY(open, path, O_WRONLY))
EVERY_PATH(open_and_truncate, LEGACY(open, path, O_RDONLY | O_TRUNC))
EVERY_PATH(open_or_create, LEGACY(open, path, O_RDONLY | O_CREAT, 0644))
EVERY_PATH(open_exclusively, LEGACY(open, path, O_RDWR | O_CREAT | O_EXCL, 0644))
EVERY_PATH(open_or_create_no_follow, LEGACY(open, path, O_RDWR | O_CREAT | O_NOFOLLOW, 0644))
EVERY_PATH(open_no_follow, LEGACY(open, path, O_RDONLY | O_NOFOLLOW))
EVERY_PATH(open_directory, LEGACY(open, path, O_RDONLY | O_DIRECTORY))
EVERY_PATH(open_directory_no_follow, LEGACY(open, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW))
EVERY_PATH(open_path, LEGACY(open, path, O_PATH | O_CREAT | O_WRONLY, 0644))
EVERY_PATH(open_path_no_follow, LEGACY(open, path, O_PATH | O_NOFOLLOW))
EVERY_PATH(creat, LEGACY(creat, path, 0644))
EVERY_PATH(stat, LEGACY(stat, path, buffer))
EVERY_PATH(stat_to_bad_pointer, LEGACY(stat, path, BAD_POINTER))
EVERY_PATH(lstat, LEGACY(lstat, path, buffer))
EVERY_PATH(statx, SYS(statx, AT_FDCWD, path, 0, STATX_BASIC_STATS, buffer))
EVERY_PATH(stat_at_bad_descriptor, SYS(newfstatat, BAD_FD, path, buffer, 0))
EVERY_PATH(statfs, SYS(statfs, path, buffer))
EVERY_PATH(access_to_exist, LEGACY(access, path, F_OK))
EVERY_PATH(access_to_write, LEGACY(access, path, R_OK | W_OK))
EVERY_PATH(access_to_execute, SYS(faccessat, AT_FDCWD, path, X_OK))
EVERY_PATH(access_no_follow, SYS(faccessat2, AT_FDCWD, path, W_OK, AT_SYMLINK_NOFOLLOW))
EVERY_PATH(readlink, LEGACY(readlink, path, buffer, sizeof buffer))
EVERY_PATH(chdir, change_directory(path))
EVERY_PATH(mkdir, LEGACY(mkdir, path, 0755))
EVERY_PATH(mknod, LEGACY(mknod, path, S_IFREG | 0644, 0))
EVERY_PATH(symlink, LEGACY(symlink, "text", path))
EVERY_PATH(symlink_text, (unlink("made"), LEGACY(symlink, path, "made")))
EVERY_PATH(link_from, (unlink("made"), LEGACY(link, path, "made")))
EVERY_PATH(link_following, (unlink("made"), SYS(linkat, AT_FDCWD, path, AT_FDCWD, "made", AT_SYMLINK_FOLLOW)))
EVERY_PATH(link_to, LEGACY(link, "other", path))
EVERY_PATH(unlink, LEGACY(unlink, path))
EVERY_PATH(rmdir, LEGACY(rmdir, path))
EVERY_PATH(rename_from, LEGACY(rename, path, "made") ?: rename("made", path))
EVERY_PATH(rename_missing_to, LEGACY(rename, "absent", path))
EVERY_PATH(rename_file_to, rename_onto(path, 0))
EVERY_PATH(rename_directory_to, rename_onto(path, 1))
EVERY_PATH(rename_to_itself, LEGACY(rename, path, path))
EVERY_PATH(rename_no_replace, renameat2(AT_FDCWD, "other", AT_FDCWD, path, RENAME_NOREPLACE) ?: rename(path, "other"))
EVERY_PATH(truncate, SYS(truncate, path, 1))
EVERY_PATH(chmod, LEGACY(chmod, path, 0755))
EVERY_PATH(chown, LEGACY(chown, path, -1, -1))
EVERY_PATH(chown_to_root, LEGACY(lchown, path, 0, 0))
EVERY_PATH(utimes, LEGACY(utimes, path, NULL))
EVERY_PATH(utimensat_no_follow, SYS(utimensat, AT_FDCWD, path, NULL, AT_SYMLINK_NOFOLLOW))
EVERY_PATH(listxattr, SYS(listxattr, path, NULL, 0))
EVERY_PATH(execve, SYS(execve, path, (char *[]){"x", NULL}, environ))
