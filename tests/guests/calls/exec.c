// Executing programs. The test puts this guest beside itself in every way that it can be linked.
#include <elf.h>
#include <libgen.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "cases.h"

#define ARGS(...) ((char *[]){__VA_ARGS__, NULL})
// Prints why a call failed, or else what the new program says, and then how the process ended.
#define TRY(...) SHOW_ENDING(CHILD(T(__VA_ARGS__)))
#define SHOW_ENDING(child) SAY("%s", ending(child))

static char *environment[] = {"KEY=value", "no equals sign", NULL};
extern const Elf64_Ehdr __ehdr_start;
extern char _start[];

static const char *last_part(const char *path) { return basename(strdup(path)); }

int executed(int argc, char **argv) {
    char name[16];
    current_case = "executed";
    for (int i = 0; i < argc && i < 8; i++) SAY("argument %d of %d: %.40s", i, argc, last_part(argv[i]));
    for (char **entry = environ; *entry; entry++) SHOW(*entry);
    SHOW(last_part(target("/proc/self/exe")));
    SHOW(last_part((char *)getauxval(AT_EXECFN)));
    // Kernels differ in the name that they give after fexecve.
    prctl(PR_GET_NAME, name);
    if (strncmp((char *)getauxval(AT_EXECFN), "/dev/fd/", 8)) SHOW(name);
    T(getauxval(AT_PHDR) == (long)&__ehdr_start + __ehdr_start.e_phoff);
    T(getauxval(AT_PHNUM) == __ehdr_start.e_phnum && getauxval(AT_ENTRY) == (long)_start);
    T(getauxval(AT_UID) == getuid() && getauxval(AT_EGID) == getegid() && !getauxval(AT_SECURE));
    T(getauxval(AT_BASE) != 0);
    T(getpid() == gettid());
    T(sbrk(1 << 20) != (void *)-1);
    T(signal(SIGUSR1, SIG_DFL) == SIG_IGN);
    T(signal(SIGUSR2, SIG_DFL) == SIG_DFL);
    T(umask(0));
    for (int fd = 3; fd < 64; fd++)
        if (fcntl(fd, F_GETFD) >= 0) SAY("descriptor %d is open", fd);
    SHOW(contents("file"));
    return 42;
}

static void install(const char *path) { close(copy_self_to(MUST(creat(path, 0755)))); }

static long run(const char *path) { return execve(path, ARGS("zero", "one", ""), environment); }

CASE(every_kind_of_linking) {
    const char *suffixes[] = {"", "-no-pie", "-static", "-static-pie"};
    for (size_t i = 0; i < COUNT(suffixes); i++) TRY(run(TEXT("%s%s", own_path, suffixes[i])));
}

CASE(a_program_just_written) {
    install("a-name-of-more-than-fifteen-bytes");
    MUST(symlink("a-name-of-more-than-fifteen-bytes", "alias"));
    TRY(run("a-name-of-more-than-fifteen-bytes"));
    TRY(run("./alias"));
    TRY(chmod("alias", 0100) ?: run("alias"));
    TRY(chmod("alias", 0644) ?: run("alias"));
    TRY(run("/proc/self/exe"));
}

CASE(what_a_program_inherits) {
    open("file", O_RDONLY | O_CLOEXEC), open("dir", O_RDONLY), open("dir", O_PATH | O_CLOEXEC), open("file", O_PATH);
    signal(SIGUSR1, SIG_IGN);
    catch(SIGUSR2, 0);
    umask(027);
    TRY(run(own_path));
    TRY(close(0) ?: run(own_path));
}

CASE(arguments_are_checked) {
    static char huge[200 << 10], *many[5000];
    TRY(SYS(execve, own_path, NULL, NULL));
    TRY(SYS(execve, own_path, BAD_POINTER, environment));
    TRY(execve(own_path, ARGS("zero", BAD_POINTER), environment));
    TRY(execve(own_path, ARGS("zero"), ARGS(BAD_POINTER)));
    memset(huge, 'x', sizeof huge - 1);
    TRY(execve(own_path, ARGS("zero", huge), environment));
    for (size_t i = 0; i < COUNT(many) - 1; i++) many[i] = "argument";
    TRY(execve(own_path, many, environment));
    for (size_t i = 0; i < 100; i++) many[i] = huge + (100 << 10);
    TRY(execve(own_path, many, environment));
    T(run("missing"));
    T(open("file", O_RDONLY));
}

// Runs `path` with `count` arguments of `length` bytes, and then one of `last` bytes.
static long run_sized(const char *path, int count, int length, int last) {
    static char text[128 << 10], *words[100002];
    char *end = memset(text, 'x', sizeof text - 1) + sizeof text - 1;
    for (int i = 0; i < count; i++) words[i] = end - length;
    words[count] = end - last;
    return execve(path, words, environment);
}

static long limit(int resource, rlim_t bytes) { return setrlimit(resource, &(struct rlimit){bytes, bytes}); }

CASE(very_many_arguments_are_passed) {
    for (int i = 0; i < 5; i++) TRY(run_sized("/bin/true", 20000, 1, 1));
    TRY(limit(RLIMIT_STACK, 8 << 20) ?: run_sized("/bin/true", 100000, 1, 1));
}

// The longest last argument that does not give E2BIG.
static int longest_argument(const char *path, rlim_t stack, int count) {
    int fits = 0, too_long = 128 << 10, how;
    while (too_long - fits > 1) {
        int last = (fits + too_long) / 2;
        waitpid(CHILD(limit(RLIMIT_STACK, stack), run_sized(path, count, 1000, last), _exit(errno)), &how, 0);
        *(WIFEXITED(how) && WEXITSTATUS(how) == E2BIG ? &too_long : &fits) = last;
    }
    return fits;
}

CASE(resource_limits_fail_one_exec_and_no_more) {
    const char *program = "a-link-with-a-long-name-to-true", *script = "a-script-with-a-long-name";
    MUST(symlink("/bin/true", program));
    put(script, TEXT("#!/bin/true %0200d\n", 0), 0755);
    T(longest_argument(program, 65000, 1));
    T(longest_argument(script, 65536, 1));
    T(longest_argument(program, 256 << 10, 50));
    T(longest_argument(script, 600 << 10, 50));
    TRY(limit(RLIMIT_STACK, 1) ?: run_sized(program, 1, 1, 5000));
    TRY(limit(RLIMIT_AS, 65536) ?: run_sized(program, 1, 1, 100000));
    TRY(limit(RLIMIT_AS, 65536) ?: run_sized(program, 1, 1, 1));
    TRY(limit(RLIMIT_AS, 0) ?: run_sized(program, 1, 1, 1));
}

// Writes a program of `count` segments, `stride` bytes apart, which exits with the errno of an msync
// of the page after its first.
static long run_segments(int type, int count, long stride) {
    static struct {
        Elf64_Ehdr header;
        char code[64];
        Elf64_Phdr table[70];
    } file;
    write_msync_program(file.code);
    long base = type == ET_EXEC ? 0x400000 : 0;
    file.header = __ehdr_start;
    file.header.e_type = type, file.header.e_entry = base + sizeof file.header;
    file.header.e_phoff = (char *)file.table - (char *)&file, file.header.e_phnum = count;
    for (int i = 0; i < count; i++)
        file.table[i] = (Elf64_Phdr){PT_LOAD, PF_R | PF_X, 0, base + i * stride, 0, PAGE, PAGE, PAGE};
    int fd = MUST(creat("segments", 0755));
    MUST(write(fd, &file, sizeof file));
    close(fd);
    return run("segments");
}

CASE(segments_may_be_many_and_far_apart) {
    for (int type = ET_EXEC; type <= ET_DYN; type++) {
        TRY(run_segments(type, 2, PAGE));
        TRY(run_segments(type, 2, 1 << 20));
        TRY(run_segments(type, 70, 2 * PAGE));
    }
    TRY(limit(RLIMIT_AS, 1 << 30) ?: run_segments(ET_EXEC, 2, 1l << 40));
}

CASE(scripts_name_their_interpreter) {
    install("tool");
    const char *scripts[] = {
        "#!tool\n",      "#! \ttool  two words \t\nrest", "#!tool",   "#!./tool\r\n", "#!\n",   "#!   \n", "#!missing\n",
        "#!dir\n",       "#!file\n",                      "#!loop\n", "#!script\n",   "text\n", "",        "#",
        strdup(TEXT("#!tool %0300d\n", 0)), strdup(TEXT("#!%0300d\n", 0)),
    };
    for (size_t i = 0; i < COUNT(scripts); i++) {
        put("script", scripts[i], 0755);
        report(__LINE__, "script", i, 1);
        TRY(run("./script"));
    }
    put("s0", "#!tool\n", 0755);
    for (int depth = 1; depth < 7; depth++) {
        put(TEXT("s%d", depth), TEXT("#!s%d\n", depth - 1), 0755);
        TRY(run(TEXT("s%d", depth)));
    }
    put("shell", "#!/bin/sh -e\necho \"shell:0 $0 $#\"\n", 0755);
    TRY(run("./shell"));
}

static long run_at(int at, const char *path, int flags) {
    return SYS(execveat, at, path, ARGS("zero"), environment, flags);
}

CASE(a_descriptor_names_the_program) {
    install("dir/tool");
    MUST(symlink("tool", "dir/alias"));
    put("dir/script", "#!dir/tool\n", 0755);
    TRY(run_at(open("dir", O_PATH), "tool", 0));
    TRY(run_at(open("dir", O_PATH), "alias", AT_SYMLINK_NOFOLLOW));
    TRY(run_at(open("dir", O_PATH), "script", 0));
    TRY(run_at(open("dir", O_PATH | O_CLOEXEC), "script", 0));
    TRY(run_at(open("dir/tool", O_PATH | O_CLOEXEC), "", AT_EMPTY_PATH));
    TRY(run_at(open("dir/tool", O_RDONLY), "", 0));
    TRY(run_at(open("dir/script", O_RDONLY), "", AT_EMPTY_PATH));
    TRY(run_at(open("dir", O_RDONLY), "", AT_EMPTY_PATH));
    TRY(run_at(BAD_FD, "tool", 0));
    TRY(run_at(AT_FDCWD, "dir/tool", 1));
    TRY(run_at(copy_self_to(memfd_create("image", MFD_CLOEXEC)), "", AT_EMPTY_PATH));
    int removed = open("dir/tool", O_RDONLY);
    TRY(unlink("dir/tool") ?: run_at(removed, "", AT_EMPTY_PATH));
}

static long run_patched(off_t offset, const void *bytes, size_t size) {
    int fd = copy_self_to(MUST(creat("broken", 0755)));
    MUST(pwrite(fd, bytes, size, offset));
    close(fd);
    return run("broken");
}

#define WITH_FIELD(field, value) \
    run_patched((long)&((Elf64_Ehdr *)0)->field, &(long){value}, sizeof __ehdr_start.field)

static long with_interpreter(const char *path) {
    const Elf64_Phdr *header = (void *)getauxval(AT_PHDR);
    while (header->p_type != PT_INTERP) header++;
    return run_patched(header->p_offset, path, strlen(path) + 1);
}

CASE(bad_programs_fail_before_the_point_of_no_return) {
    TRY(WITH_FIELD(e_type, ET_REL));
    TRY(WITH_FIELD(e_machine, 0x1234));
    TRY(WITH_FIELD(e_phentsize, 1));
    TRY(WITH_FIELD(e_phnum, 0));
    TRY(WITH_FIELD(e_phnum, 0xfff0));
    TRY(WITH_FIELD(e_phoff, 1l << 40));
    TRY(with_interpreter("missing"));
    TRY(with_interpreter("dir"));
    TRY(with_interpreter("file"));
    put("text", TEXT("%0100d", 0), 0755);
    TRY(with_interpreter("text"));
    put("stub", "\177ELF", 0755);
    TRY(run("stub"));
    TRY(mkfifo("fifo", 0755) ?: run("fifo"));
}

// No thread can be made while another is in an exec, so none begins before all are there.
static pthread_barrier_t all_started;

static void *run_from_thread(void *unused) {
    pthread_barrier_wait(&all_started);
    return (void *)T(run(own_path));
}

static _Noreturn void *stay_busy(void *unused) {
    for (;;) access("file", F_OK);
}

CASE(any_thread_may_execute) {
    for (int rivals = 1; rivals < 4; rivals++)
        SHOW_ENDING(CHILD({
            pthread_barrier_init(&all_started, NULL, rivals);
            start(stay_busy);
            for (int i = 0; i < rivals; i++) start(run_from_thread);
            stay_busy(NULL);
        }));
    pid_t child = vfork();
    if (!child) _exit(run(own_path));
    SHOW_ENDING(child);
}

CASE(signals_do_not_disturb_exec) {
    for (int i = 0; i < 10; i++) {
        int how;
        pid_t child = CHILD(catch(SIGWINCH, 0), execl("/bin/true", "true", NULL), _exit(errno));
        while (!waitpid(child, &how, WNOHANG)) kill(child, SIGWINCH), usleep(200);
        T(how);
    }
}
