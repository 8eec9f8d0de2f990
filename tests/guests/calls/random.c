// Random sequences of file operations. SEED in the environment picks other sequences, and STEPS their length.
#include "cases.h"

#define PICK(type, ...) ({ type choices_[] = {__VA_ARGS__}; choices_[below(COUNT(choices_))]; })
#define DO(...) \
    report(__LINE__, TEXT("step %d, %s with '%s' '%s' at %d slot %d flags %o mode %o", step, #__VA_ARGS__, a, b, \
                          at, slot, flags, mode), (__VA_ARGS__), 1)

static unsigned long long state;
// Files and directories that stay open across steps.
static int held[4];

static unsigned below(unsigned bound) {
    state = state * 6364136223846793005ull + 1442695040888963407ull;
    return (state >> 33) % bound;
}

// Few names, so that operations collide. A ".." only follows a name, so no path leads out of the directory.
static char *random_path(void) {
    char path[128] = "";
    for (int depth = PICK(int, 0, 0, 0, 0, 1, 1, 1, 2); depth > 0; depth--) {
        strcat(path, PICK(char *, "dir", "dir", "dir", "sub", "empty", "empty", "dirlink", "new"));
        strcat(path, below(12) ? "/" : "/../");
    }
    strcat(path, PICK(char *, "file", "other", "inner", "link", "new", "dir", "sub", "empty", "dirlink"));
    return strdup(strcat(path, below(20) ? "" : "/"));
}

static void trim_slash(char *path) {
    if (path[strlen(path) - 1] == '/') path[strlen(path) - 1] = 0;
}

static int random_flags(void) {
    int flags = PICK(int, O_RDONLY, O_WRONLY, O_RDWR, O_RDWR);
    flags |= PICK(int, 0, 0, O_CREAT, O_CREAT, O_CREAT | O_EXCL, O_DIRECTORY, O_PATH);
    return flags | PICK(int, 0, 0, 0, O_TRUNC, O_APPEND, O_NOFOLLOW);
}

static long hold(int slot, int fd) {
    if (fd < 0) return -1;
    close(held[slot]);
    held[slot] = fd;
    return 0;
}

static void show_tree(const char *directory) {
    struct dirent **entries;
    MUST(chmod(directory, 0755));
    for (int i = 0, count = MUST(scandir(directory, &entries, NULL, alphasort)); i < count; i++) {
        if (entries[i]->d_name[0] == '.') continue;
        char *path = strdup(TEXT("%s/%s", directory, entries[i]->d_name));
        SAY("%s: %s, '%s', '%s'", path, describe(path), target(path), contents(path));
        if (S_ISDIR(status(path).st_mode)) show_tree(path);
    }
}

static void take_step(int step) {
    char *a = random_path(), *b = random_path();
    int slot = below(COUNT(held)), fd = held[slot], flags = random_flags(), at = below(8) ? AT_FDCWD : fd;
    // Under --rw, a directory that cannot be searched also cuts off the open descriptors beneath it.
    int mode = PICK(int, 0755, 0755, 0755, 0755, 0700, 0777, 0555, 0100, 0300);
    struct stat first, second;
    int operation = below(24);
    // Kernels differ in whether a rename first minds a final slash or a directory moved into itself.
    if (operation >= 10 && operation <= 13) trim_slash(a), trim_slash(b);
    switch (operation) {
    case 0 ... 3: DO(hold(slot, openat(at, a, flags, mode))); break;
    case 4 ... 5: DO(dprintf(fd, "<%d>", step)); break;
    case 6 ... 7: DO(mkdirat(at, a, mode)); break;
    case 8: DO(unlinkat(at, a, 0)); break;
    case 9: DO(unlinkat(at, a, AT_REMOVEDIR)); break;
    case 10 ... 12: DO(renameat(at, a, AT_FDCWD, b)); break;
    case 13: DO(renameat2(AT_FDCWD, a, at, b, step % 2 ? RENAME_EXCHANGE : RENAME_NOREPLACE)); break;
    case 14: DO(linkat(AT_FDCWD, a, at, b, step % 2 ? AT_SYMLINK_FOLLOW : 0)); break;
    case 15: DO(symlinkat(a, at, b)); break;
    case 16: DO(step % 2 ? fchmodat(at, a, mode, 0) : fchmod(fd, mode)); break;
    case 17: DO(truncate(a, step % 7)); break;
    case 18: DO(faccessat(at, a, step % 8, 0)); break;
    case 19: DO(stat(a, &first) ?: fstat(fd, &second) ?: first.st_ino == second.st_ino); break;
    case 20: SAY("step %d, slot %d: %s", step, slot, fstat(fd, &first) ? "closed" : describe_status(first)); break;
    case 21: SAY("step %d, %s: %s", step, a, listing(a)); break;
    default: SAY("step %d, %s: %s, '%s', '%s'", step, a, describe(a), target(a), contents(a));
    }
    free(a), free(b);
}

static void play(int sequence) {
    state = atoll(getenv("SEED") ?: "0") * 100 + sequence;
    for (size_t i = 0; i < COUNT(held); i++) held[i] = BAD_FD;
    for (int step = 0, steps = atoi(getenv("STEPS") ?: "300"); step < steps; step++) take_step(step);
    show_tree(".");
}

#define SEQUENCE(number) CASE(sequence_##number) { play(number); }
SEQUENCE(0) SEQUENCE(1) SEQUENCE(2) SEQUENCE(3) SEQUENCE(4) SEQUENCE(5)
SEQUENCE(6) SEQUENCE(7) SEQUENCE(8) SEQUENCE(9) SEQUENCE(10) SEQUENCE(11)
