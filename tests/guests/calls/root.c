// What root may do, and what is left after becoming somebody else.
#include <grp.h>
#include <mqueue.h>
#include <sys/fsuid.h>
#include <sys/msg.h>

#include "cases.h"

static const char *owner(const char *path) {
    struct stat found = status(path);
    return TEXT("%d:%d %o", found.st_uid, found.st_gid, found.st_mode);
}

static void become(int id) { MUST(setgroups(1, &(gid_t){77}) ?: setgid(id) ?: setuid(id)); }

CASE(root_changes_owners) {
    SHOW(owner("file"));
    T(chmod("file", 06755) ?: chown("link", 5, 6));
    SHOW(owner("file"));
    T(lchown("link", 7, -1));
    SHOW(owner("link"));
    T(fchown(open("dir", O_RDONLY), -1, 8) ?: chmod("dir", 02777));
    T(mkdir("dir/heir", 0755) ?: mknod("dir/node", 0644, 0));
    SHOW(owner("dir/heir"));
    SHOW(owner("dir/node"));
}

CASE(root_overrides_modes_except_to_execute) {
    T(chmod("dir/inner", 0) ?: chown("dir/inner", 5, 5) ?: chmod("dir", 0));
    SHOW(contents("dir/inner"));
    T(open("dir/inner", O_WRONLY));
    T(access("dir/inner", X_OK));
    T(chmod("dir/inner", 01) ?: access("dir/inner", X_OK));
    T(mkdir("dir/new", 0));
}

CASE(the_first_matching_class_decides) {
    put("own", "own", 0);
    MUST(chown("own", 5, 77) ?: chmod("own", 0077));
    MUST(chown("file", 6, 77) ?: chmod("file", 0040));
    MUST(chown("other", 6, 5) ?: chmod("other", 0606));
    MUST(chmod("dir/inner", 0666));
    become(5);
    SHOW(contents("own"));
    SHOW(contents("file"));
    SHOW(contents("other"));
    T(chmod("file", 0777));
    T(chown("own", -1, 5) ?: chown("own", -1, 77));
    T(chown("own", -1, 78));
    T(utimes("dir/inner", NULL));
    T(utimes("dir/inner", (struct timeval[2]){}));
    T(utimes("file", NULL));
    T(open("dir/inner", O_RDONLY | O_NOATIME));
    T(unlink("file"));
    T(setuid(0));
}

CASE(a_sticky_directory_protects_others_files) {
    MUST(chmod("dir", 01777) ?: chmod("dir/inner", 0666) ?: chmod("empty", 0777));
    SHOW(ending(CHILD({
        become(5);
        put("dir/mine", "", 0644);
        SHOW(owner("dir/mine"));
        T(unlink("dir/inner"));
        T(rmdir("dir/sub"));
        T(rename("dir/inner", "empty/taken"));
        T(rename("dir/mine", "dir/inner"));
        T(rename("dir/mine", "dir/still_mine"));
    })));
    MUST(chown("dir", 6, 6));
    become(6);
    T(unlink("dir/still_mine"));
}

CASE(saved_ids_allow_a_return) {
    MUST(chmod("file", 0600));
    T(seteuid(5));
    SHOW(contents("file"));
    T(access("file", R_OK));
    T(faccessat(AT_FDCWD, "file", R_OK, AT_EACCESS));
    T(seteuid(6));
    T(seteuid(0));
    T(setfsuid(5));
    SHOW(contents("file"));
    T(setreuid(5, 6));
    uid_t real, effective, saved;
    T(getresuid(&real, &effective, &saved) ?: real * 100 + effective * 10 + saved);
    T(seteuid(0));
}

CASE(groups_are_inherited) {
    gid_t groups[3];
    T(setgroups(2, (gid_t[]){9, 8}));
    T(getgroups(1, groups));
    SHOW(ending(CHILD(_exit(getgroups(3, groups) * 100 + groups[0]))));
    T(SYS(setgroups, 1 << 20, groups));
    T(setgroups(1, BAD_POINTER));
}

CASE(ipc_objects_have_owners_and_modes) {
    int queue = MUST(msgget(IPC_PRIVATE, 0));
    const char *name = strdup(TEXT("/fumehood-test-%d", getpid()));
    MUST(mq_open(name, O_CREAT, 0644, &(struct mq_attr){0, 1, 1}));
    struct msqid_ds given = {.msg_perm = {.uid = 6, .gid = 77, .mode = 0240}, .msg_qbytes = 99};
    T(msgctl(queue, IPC_SET, &given));
    for (int user = 5; user <= 6; user++) {
        SHOW(ending(CHILD({
            become(user);
            T(msgrcv(queue, &(long){0}, 0, 0, IPC_NOWAIT));
            T(msgsnd(queue, &(long){1}, 0, 0));
            T(msgctl(queue, IPC_SET, &given));
            OK(mq_open(name, O_RDONLY));
            OK(mq_open(name, O_WRONLY));
            T(mq_unlink(name));
        })));
    }
    T(msgrcv(queue, &(long){0}, 0, 0, IPC_NOWAIT));
    T(msgctl(queue, IPC_RMID, NULL) ?: mq_unlink(name));
}
