// Resolving, making, moving and removing names.
#include <linux/openat2.h>

#include "cases.h"

CASE(dot_dot_follows_the_real_parent) {
    SHOW(contents("sublink/../inner"));
    SHOW(contents("dir/sub/../../dirlink//./inner"));
    T(status("/..").st_ino == status("/").st_ino);
    MUST(chdir("sublink"));
    SHOW(relative(getcwd(NULL, 0)));
    SHOW(contents("../inner"));
}

CASE(forty_symlinks_are_the_limit) {
    MUST(symlink("file", "s1"));
    for (int i = 2; i <= 41; i++) MUST(symlink(TEXT("s%d", i - 1), TEXT("s%d", i)));
    SHOW(contents("s40"));
    SHOW(contents("s41"));
    SHOW(describe("s41"));
}

CASE(symlink_text_is_kept_exactly) {
    char text[8] = "";
    T(symlink("a//b/../\xff/", "odd"));
    T(strcmp(target("odd"), "a//b/../\xff/"));
    SHOW(describe("odd"));
    T(readlink("link", text, 2));
    SHOW(text);
    T(readlink("link", text, 0));
    T(LEGACY(readlink, "missing", text, -1));
    T(LEGACY(readlink, "link", BAD_POINTER, 8));
    T(readlinkat(open("link", O_PATH | O_NOFOLLOW), "", text, sizeof text));
    T(readlinkat(open("file", O_PATH), "", text, sizeof text));
    T(symlink(TEXT("%s/dir", getcwd(NULL, 0)), "absolute"));
    SHOW(contents("absolute/inner"));
    T(symlink("file/", "slashed"));
    SHOW(contents("slashed"));
    T(symlink("new/", "to_new_directory"));
    T(open("to_new_directory", O_CREAT | O_WRONLY, 0644));
}

CASE(names_are_bytes) {
    char longest[NAME_MAX + 1] = "";
    memset(longest, 'x', NAME_MAX);
    const char *names[] = {"\xff\xfe", "new\nline", " ", "...", ".wh.file", "back\\slash", longest};
    for (size_t i = 0; i < COUNT(names); i++) {
        put(names[i], "x", 0644);
        T(rename(names[i], TEXT("empty/%s", names[i])));
        SHOW(contents(TEXT("empty/%s", names[i])));
    }
    T(strlen(listing("empty")));
    SHOW(contents("file"));
}

CASE(a_path_may_end_at_the_edge_of_memory) {
    char *pages = mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    T(access(strcpy(pages + PAGE - 2, "file"), F_OK));
    MUST(mprotect(pages + PAGE, PAGE, PROT_NONE));
    T(access(pages + PAGE - 2, F_OK));
    T(access(strcpy(pages + PAGE - 5, "file"), F_OK));
    T(LEGACY(stat, "file", pages + PAGE - 6));
    MUST(mprotect(pages, PAGE, PROT_READ));
    T(LEGACY(stat, "file", pages));
}

CASE(upper_halves_of_int_arguments_are_ignored) {
    long junk = 0x1234l << 32;
    T(SYS(openat, junk | (unsigned)AT_FDCWD, "file", junk | O_RDONLY));
    T(SYS(fchmod, junk | 3, junk | 0600));
    T(SYS(faccessat, junk | (unsigned)AT_FDCWD, "file", junk | R_OK));
    T(SYS(unlinkat, junk | (unsigned)AT_FDCWD, "empty", junk | AT_REMOVEDIR));
    T(SYS(fcntl, junk | 3, junk | F_GETFD));
}

CASE(paths_start_at_a_descriptor) {
    int directory = open("dir", O_RDONLY), path = open("dir", O_PATH), file = open("file", O_RDONLY), ends[2];
    MUST(pipe(ends));
    SHOW(read_text(openat(directory, "inner", O_RDONLY)));
    SHOW(read_text(openat(path, "../file", O_RDONLY)));
    T(openat(file, "x", O_RDONLY));
    T(openat(file, ".", O_RDONLY));
    T(openat(ends[0], "x", O_RDONLY));
    T(openat(-5, "x", O_RDONLY));
    T(openat(BAD_FD, "/", O_RDONLY));
    T(mkdirat(path, "made", 0700));
    T(symlinkat("made", directory, "pointer"));
    T(linkat(directory, "inner", path, "twin", 0));
    T(renameat(directory, "twin", AT_FDCWD, "twin"));
    T(unlinkat(directory, "made", 0));
    T(unlinkat(directory, "made", 1));
    T(unlinkat(directory, "made", AT_REMOVEDIR));
    T(rename("dir", "empty/moved"));
    SHOW(read_text(openat(directory, "inner", O_RDONLY)));
    T(faccessat(directory, "../moved/pointer", F_OK, AT_SYMLINK_NOFOLLOW));
}

CASE(the_working_directory_is_a_node) {
    char text[PATH_MAX];
    int top = open(".", O_RDONLY);
    T(SYS(getcwd, text, 0));
    T(SYS(getcwd, text, 3));
    T(SYS(getcwd, BAD_POINTER, sizeof text));
    T(SYS(getcwd, text, sizeof text) - strlen(text));
    T(fchdir(open("file", O_RDONLY)));
    T(fchdir(BAD_FD));
    T(fchdir(open("dir/sub", O_PATH)));
    T(renameat(top, "dir", top, "renamed"));
    SHOW(relative(getcwd(NULL, 0)));
    T(unlinkat(top, "renamed/sub", AT_REMOVEDIR));
    T(SYS(getcwd, text, sizeof text));
    SHOW(relative(target("/proc/self/cwd")));
    T(status(".").st_nlink);
    T(mkdir("x", 0755));
    T(creat("x", 0644));
    T(symlink("x", "x"));
    T(renameat(top, "file", AT_FDCWD, "x"));
    SHOW(contents("../inner"));
}

CASE(directories_nest_deeper_than_a_path_is_long) {
    char name[201] = "", text[PATH_MAX];
    memset(name, 'd', 200);
    for (int i = 0; i < 25; i++) MUST(mkdir(name, 0755) ?: chdir(name));
    put("leaf", "deep", 0644);
    SHOW(contents("leaf"));
    T(SYS(getcwd, text, sizeof text));
    MUST(unlink("leaf"));
    for (int i = 0; i < 25; i++) MUST(chdir("..") ?: rmdir(name));
    SHOW(contents("file"));
}

CASE(hard_links_share_one_file) {
    ino_t before = status("file").st_ino;
    T(link("file", "dir/twin"));
    T(status("dir/twin").st_ino == before && status("file").st_ino == before);
    put("dir/twin", "changed", 0);
    T(chmod("dir/twin", 0600));
    SHOW(contents("file"));
    SHOW(describe("file"));
    T(rename("file", "dir/twin"));
    SHOW(describe("file"));
    T(unlink("file"));
    SHOW(describe("dir/twin"));
    T(link("link", "link2"));
    SHOW(describe("link2"));
    T(linkat(AT_FDCWD, "other", AT_FDCWD, "x", 1));
    T(link("/dev/null", "x"));
    T(rename("other", "/proc/x"));
}

CASE(rename_moves_whole_trees) {
    ino_t directory = status("dir").st_ino, inner = status("dir/inner").st_ino;
    T(rename("dir", "dir/sub/inside"));
    T(rename("dir/sub", "dir"));
    T(rename("dir/inner", "dir"));
    T(rename("empty", "dir"));
    T(rename("dir", "empty"));
    T(status("empty").st_ino == directory && status("empty/inner").st_ino == inner);
    T(status("empty/inner").st_mtime);
    SHOW(listing("empty"));
    T(mkdir("dir", 0700));
    SHOW(listing("dir"));
    T(rename("empty/sub", "dir/sub"));
    T(status("dir/sub/..").st_ino == status("dir").st_ino);
    T(chmod("dir/sub", 0500));
    T(rename("dir/sub", "dir/same_parent"));
    T(rename("dir/same_parent", "other_parent"));
}

#define RENAME(from, to, flags) SYS(renameat2, AT_FDCWD, from, AT_FDCWD, to, flags)

CASE(rename_exchanges) {
    T(RENAME("file", "dir", RENAME_EXCHANGE));
    SHOW(contents("dir"));
    SHOW(contents("file/inner"));
    T(RENAME("file/sub", "other", RENAME_EXCHANGE));
    SHOW(contents("other/../dir"));
    T(RENAME("file", "file/inner", RENAME_EXCHANGE));
    T(RENAME("file/inner", "file", RENAME_EXCHANGE));
    T(RENAME("file", "missing", RENAME_EXCHANGE));
    T(RENAME("file", "dir/", RENAME_EXCHANGE));
    T(RENAME("file", "file", RENAME_EXCHANGE));
    T(RENAME("missing", "dir", RENAME_EXCHANGE | RENAME_NOREPLACE));
    T(RENAME("missing", "dir", 64));
}

CASE(a_removed_name_stays_removed) {
    T(unlink("dir/inner"));
    T(rmdir("dir"));
    T(rmdir("dir/sub"));
    T(rmdir("dir"));
    T(mkdir("dir", 0755));
    SHOW(listing("dir"));
    SHOW(describe("dir/inner"));
    T(unlink("file"));
    T(mkdir("file", 0755));
    T(rmdir("file"));
    SHOW(describe("file"));
    T(rename("other", "link"));
    T(unlink("link"));
    SHOW(listing("."));
}

static long open2(int at, const char *path, long flags, long mode, long resolve) {
    return SYS(openat2, at, path, &(struct open_how){flags, mode, resolve}, sizeof(struct open_how));
}

CASE(openat2_checks_its_arguments) {
    long how[5] = {0};
    T(SYS(openat2, AT_FDCWD, "file", how, 8));
    T(SYS(openat2, AT_FDCWD, "file", how, sizeof how));
    T(SYS(openat2, AT_FDCWD, "file", how, 1 << 20));
    T(SYS(openat2, AT_FDCWD, "file", BAD_POINTER, 24));
    how[4] = 1;
    T(SYS(openat2, AT_FDCWD, "file", how, sizeof how));
    T(open2(AT_FDCWD, "file", 1l << 50, 0, 0));
    T(open2(AT_FDCWD, "file", O_RDONLY, 0644, 0));
    T(open2(AT_FDCWD, "file", O_CREAT, 010000, 0));
    T(open2(AT_FDCWD, "file", O_PATH | O_RDWR, 0, 0));
    T(open2(AT_FDCWD, "file", 0, 0, 1 << 20));
    T(open2(AT_FDCWD, "file", 0, 0, RESOLVE_BENEATH | RESOLVE_IN_ROOT));
    T(open2(AT_FDCWD, "new", O_CREAT, 0644, RESOLVE_CACHED));
}

CASE(openat2_restricts_the_walk) {
    int directory = open("dir", O_PATH);
    MUST(symlink("/inner", "dir/absolute"));
    MUST(symlink("../file", "dir/up"));
    const char *paths[] = {"inner", "sub/../inner", "..", "../inner", "/inner", "absolute", "up", "../dirlink/inner"};
    int ways[] = {RESOLVE_BENEATH, RESOLVE_IN_ROOT, RESOLVE_NO_SYMLINKS, RESOLVE_NO_MAGICLINKS};
    for (size_t way = 0; way < COUNT(ways); way++)
        for (size_t i = 0; i < COUNT(paths); i++) {
            // Linux gives EAGAIN if anything on the machine is renamed during a walk through "..".
            long fd;
            do fd = open2(directory, paths[i], 0, 0, ways[way]);
            while (fd < 0 && errno == EAGAIN);
            report(__LINE__, TEXT("%s with %d", paths[i], ways[way]), fd, 0);
        }
    OK(open2(directory, "up", O_PATH | O_NOFOLLOW, 0, RESOLVE_NO_SYMLINKS));
    OK(open2(directory, fd_path(directory), 0, 0, RESOLVE_NO_MAGICLINKS));
    OK(open2(directory, "/proc/self/status", 0, 0, RESOLVE_NO_MAGICLINKS));
    OK(open2(directory, "/proc/self/status", 0, 0, RESOLVE_NO_XDEV));
    OK(open2(open("/proc/self", O_PATH), "cwd", 0, 0, RESOLVE_BENEATH));
}
