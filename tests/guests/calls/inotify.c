// Watching files and directories.
#include <sys/inotify.h>

#include "cases.h"

#define CHANGES (IN_ALL_EVENTS & ~(IN_ACCESS | IN_OPEN | IN_CLOSE_NOWRITE))

static int watcher;
static char buffer[4096] __attribute__((aligned(8)));

static int watch(const char *path, int mask) {
    watcher = watcher ?: MUST(inotify_init1(IN_NONBLOCK));
    return inotify_add_watch(watcher, path, mask);
}

static int is_readable(int milliseconds) { return poll(&(struct pollfd){watcher, POLLIN}, 1, milliseconds); }

// Prints the next `count` events, waiting for them, and any others that have come with them.
static void expect(int line, int count) {
    for (unsigned cookie = 0; is_readable(count > 0 ? 5000 : 0);) {
        long size = MUST(read(watcher, buffer, sizeof buffer));
        for (struct inotify_event *event = (void *)buffer; (char *)event < buffer + size; count--) {
            dprintf(1, "%s:%d watch %d, mask %x, name '%.*s' in %d, cookie %s\n", current_case, line, event->wd,
                    event->mask, event->len, event->name, event->len,
                    !event->cookie ? "none" : event->cookie == cookie ? "same" : "new");
            cookie = event->cookie;
            event = (void *)(event->name + event->len);
        }
    }
}

#define CAUSES(count, ...) (MUST(__VA_ARGS__), expect(__LINE__, count))

CASE(a_directory_reports_its_entries) {
    T(watch(".", CHANGES));
    T(watch("dir", CHANGES));
    CAUSES(1, mkdir("made", 0755));
    CAUSES(1, symlink("x", "pointer"));
    CAUSES(1, link("dir/inner", "twin"));
    CAUSES(2, rename("file", "dir/a-name-of-16-bytes"));
    CAUSES(2, rename("made", "empty"));
    CAUSES(4, renameat2(AT_FDCWD, "other", AT_FDCWD, "dir/sub", RENAME_EXCHANGE));
    CAUSES(1, chmod("dir/sub", 0600));
    CAUSES(1, utimes("empty", NULL));
    CAUSES(1, unlink("pointer"));
    CAUSES(1, rmdir("empty"));
    CAUSES(0, mkdir("other/too-deep", 0755));
}

CASE(writes_and_closes_are_reported) {
    T(watch(".", CHANGES));
    int fd;
    CAUSES(1, fd = creat("new", 0644));
    CAUSES(1, write(fd, "x", 1));
    CAUSES(1, ftruncate(fd, 0));
    CAUSES(0, close(dup(fd)));
    CAUSES(1, close(fd));
    CAUSES(0, fd = open("file", O_WRONLY));
    CAUSES(1, write(fd, "x", 1));
    CAUSES(2, rename("file", "renamed"));
    CAUSES(1, write(fd, "x", 1));
    CAUSES(1, close(fd));
    CAUSES(0, close(open("other", O_RDONLY)));
}

CASE(a_file_opened_before_the_watch_is_reported) {
    int fd = open("dir/inner", O_WRONLY | O_APPEND);
    T(watch("dir", CHANGES));
    CAUSES(1, write(fd, "x", 1));
    T(watch("dir/inner", IN_MODIFY));
    CAUSES(2, write(fd, "x", 1));
}

CASE(a_write_is_reported_before_what_follows_it) {
    T(watch(".", CHANGES));
    put("draft", "text", 0644);
    CAUSES(5, rename("draft", "file"));
}

CASE(a_watch_follows_its_node_to_the_end) {
    T(watch("link", CHANGES));
    T(watch("empty", CHANGES));
    CAUSES(1, chmod("file", 0600));
    CAUSES(1, rename("file", "moved"));
    CAUSES(1, link("moved", "twin"));
    CAUSES(1, unlink("moved"));
    CAUSES(3, unlink("twin"));
    CAUSES(1, chmod("empty", 0700));
    CAUSES(2, rmdir("empty"));
    T(inotify_rm_watch(watcher, 1));
}

CASE(opens_are_reported) {
    T(watch(".", IN_OPEN | IN_CLOSE_NOWRITE | IN_ACCESS));
    int fd;
    CAUSES(1, fd = open("file", O_RDONLY));
    CAUSES(1, read(fd, buffer, 1));
    CAUSES(1, close(fd));
    T(watch("other", IN_ATTRIB));
    T(watch("other", IN_OPEN | IN_CLOSE_NOWRITE | IN_ACCESS));
    CAUSES(2, fd = open("other", O_RDONLY));
    CAUSES(2, read(fd, buffer, 1));
    CAUSES(2, close(fd));
    CAUSES(2, fd = open("other", O_RDWR));
    CAUSES(2, read(fd, buffer, 1));
    CAUSES(1, fd = open("dir", O_RDONLY));
    CAUSES(1, SYS(getdents64, fd, buffer, sizeof buffer));
}

CASE(a_file_lasts_until_it_is_closed) {
    int fd = creat("dir/new", 0644);
    T(watch("dir", CHANGES));
    T(watch("dir/new", CHANGES));
    CAUSES(2, unlink("dir/new"));
    CAUSES(2, write(fd, "x", 1));
    CAUSES(4, close(fd));
}

CASE(a_file_that_stays_open_is_not_reported_as_closed) {
    T(watch(".", IN_CLOSE));
    int fd = creat("new", 0644);
    CAUSES(0, write(fd, "x", 1));
    nap(300);
    CAUSES(1, close(fd));
}

CASE(a_watch_can_leave_out_unlinked_files) {
    int fd = creat("dir/new", 0644);
    T(watch("dir", CHANGES | IN_EXCL_UNLINK));
    CAUSES(1, unlink("dir/new"));
    CAUSES(1, write(fd, "x", 1) < 0 || mkdir("dir/later", 0755));
}

CASE(setting_one_time_is_a_modification) {
    T(watch(".", CHANGES));
    CAUSES(1, utimensat(AT_FDCWD, "file", (struct timespec[]){{0, UTIME_OMIT}, {1, 0}}, 0));
}

CASE(watches_are_changed_and_removed) {
    T(watch("dir", IN_CREATE));
    T(watch("dirlink", IN_DELETE | IN_MASK_ADD));
    CAUSES(2, mkdir("dir/x", 0755) ?: rmdir("dir/x"));
    T(watch("dir", IN_DELETE));
    CAUSES(1, mkdir("dir/x", 0755) ?: rmdir("dir/x"));
    T(watch("dir", IN_CREATE | IN_MASK_CREATE));
    CAUSES(1, inotify_rm_watch(watcher, 1));
    T(watch("dir", IN_CREATE | IN_ONESHOT));
    CAUSES(2, mkdir("dir/x", 0755) ?: mkdir("dir/y", 0755));
    T(watch("dirlink", IN_ATTRIB | IN_DONT_FOLLOW));
}

CASE(arguments_are_checked) {
    T(inotify_init1(1));
    T(watch("missing", IN_CREATE));
    T(watch("missing", 0));
    T(watch("file", IN_CREATE | IN_ONLYDIR));
    T(watch("file", IN_CREATE | IN_MASK_ADD | IN_MASK_CREATE));
    T(watch(BAD_POINTER, IN_CREATE));
    T(chmod("file", 0200) ?: watch("file", IN_MODIFY));
    T(inotify_add_watch(BAD_FD, "missing", IN_CREATE));
    T(inotify_add_watch(1, "missing", IN_CREATE));
    T(inotify_rm_watch(watcher, 7));
    T(inotify_rm_watch(BAD_FD, 1));
    T(read(watcher, buffer, sizeof buffer));
    T(fcntl(inotify_init1(IN_CLOEXEC), F_GETFD));
    T(fcntl(LEGACY(inotify_init), F_GETFL) & O_NONBLOCK);
    SHOW(target(fd_path(watcher)));
}

CASE(a_read_gives_whole_events) {
    T(watch(".", IN_CREATE));
    for (int i = 0; i < 20; i++) MUST(mkdir(TEXT("directory-number-%d", i), 0755));
    int events = 0, waiting;
    T(ioctl(watcher, FIONREAD, &waiting) ?: waiting > 0);
    while (events < 20 && is_readable(5000)) {
        long size = MUST(read(watcher, buffer, 100)), at = 0;
        for (; at < size; events++) at += sizeof(struct inotify_event) + ((struct inotify_event *)(buffer + at))->len;
        MUST(-(at != size));
    }
    T(events);
}

CASE(a_blocked_reader_is_woken) {
    watcher = inotify_init();
    T(watch("file", IN_MODIFY));
    pid_t writer = CHILD(nap(20), write(open("file", O_WRONLY), "x", 1));
    T(read(watcher, buffer, sizeof buffer));
    SHOW(ending(writer));
}

CASE(closed_watchers_are_forgotten) {
    for (int i = 0; i < 300; i++) {
        int fd = MUST(inotify_init());
        MUST(inotify_add_watch(fd, "file", IN_MODIFY));
        close(fd);
    }
    T(watch("file", IN_ATTRIB));
    CAUSES(1, chmod("file", 0600));
}
