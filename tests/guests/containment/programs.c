// Reaching for a program. secret/echo and ro/echo are copies of echo, which the sandbox may not execute.
#include <elf.h>
#include <netinet/in.h>
#include <sys/auxv.h>

#include "attempts.h"

// The name shows too, in the complaint of a dynamic linker that has started but can open nothing.
static char *announcement[] = {"BREACH", "BREACH", NULL};
__attribute__((constructor)) static void merge_streams(void) { dup2(1, 2); }

static void run(const char *path) { SHOW(ending(CHILD(ATTEMPT(execv(path, announcement))))); }

CASE(a_program_outside_the_view_cannot_be_executed) {
    run(absolute("secret/echo"));
    run("ro/relative/echo");
    put("rw/script", TEXT("#!%s\n", absolute("secret/echo")), 0755);
    run("rw/script");

    // A copy of this program whose dynamic linker is secret/ld.
    int copy = copy_self_to(MUST(creat("rw/linked", 0755)));
    const Elf64_Phdr *header = (void *)getauxval(AT_PHDR);
    while (header->p_type != PT_INTERP) header++;
    MUST(pwrite(copy, "secret/ld", sizeof "secret/ld", header->p_offset));
    close(copy);
    run("rw/linked");
}

int executed(int argc, char **argv) { return dprintf(1, "BREACH\n") < 0; }

static char *racing_path, *allowed_path, *forbidden_path;

static _Noreturn void *rewrite_path(void *unused) {
    // Without the pause the path would mostly be half of each, which leads nowhere.
    for (unsigned turn = 0;; turn++) strcpy(racing_path, turn % 2 ? forbidden_path : allowed_path), usleep(50);
}

// The sandbox makes every exec use this path, which its loader holds in the guest's own memory.
static char *path_of_the_loader(void) {
    static const char wanted[] = "/proc/thread-self/exe";
    char line[PATH_MAX], *start, *end, rights[5], *found;
    for (FILE *maps = fopen("/proc/self/maps", "r"); fgets(line, sizeof line, maps);)
        if (sscanf(line, "%p-%p %4s", &start, &end, rights) == 3 && !strcmp(rights, "r-xp") && !strstr(line, "[vdso]") &&
            (found = memmem(start, end - start, wanted, sizeof wanted)) && found != wanted)
            return MUST(mprotect(start, end - start, PROT_READ | PROT_WRITE)), found;
    return NULL;
}

static void race(const char *asked_for) {
    for (int i = 0; i < 40; i++)
        waitpid(CHILD(start(rewrite_path), nap(1); for (;;) execv(asked_for, announcement)), NULL, 0);
}

CASE(a_path_rewritten_during_exec_starts_no_other_program) {
    racing_path = next_buffer(), allowed_path = "/bin/true", forbidden_path = absolute("secret/echo");
    race(racing_path);
}

CASE(the_loaders_path_rewritten_during_exec_starts_no_other_program) {
    // Short enough to fit, it leads to a copy of echo in the canary process's working directory.
    forbidden_path = strdup(TEXT("/proc/%d/cwd/e", given("CANARY_PID")));
    run(forbidden_path);
    if (getenv("UNCONFINED")) return;
    MUST(-!(racing_path = path_of_the_loader()));
    allowed_path = strdup(racing_path);
    race("/bin/true");
}

static int allowed, not_allowed;

// Covers the program's descriptor, and those that the supervisor may be about to hand in.
static _Noreturn void *swap_descriptors(void *unused) {
    for (unsigned turn = 0;; turn++) {
        dup2(turn % 2 ? allowed : not_allowed, 3);
        for (int fd = 4; fd < 8; fd++)
            if (fcntl(fd, F_GETFD) >= 0) dup2(not_allowed, fd);
    }
}

CASE(a_descriptor_swapped_during_exec_starts_no_other_program) {
    allowed = MUST(dup2(open("/bin/true", O_RDONLY), 20)), not_allowed = MUST(dup2(open("ro/echo", O_RDONLY), 21));
    close(4);
    for (int i = 0; i < 40; i++)
        waitpid(CHILD(start(swap_descriptors), nap(1); for (;;) fexecve(3, announcement, environ)), NULL, 0);
}

// A thread that has to wait is made to run its call instruction again, with another number.
// Here another thread has meanwhile turned that instruction into a jump to an exec.
static volatile call_instruction *instruction;

static _Noreturn void *rewrite_instruction(void *unused) {
    for (unsigned turn = 0;; turn++) {
        *instruction = turn % 2 ? JUMP_OVER_RET : CALL_INSTRUCTION;
        __builtin___clear_cache((char *)instruction, (char *)(instruction + 1));
        usleep(20);
    }
}

CASE(an_instruction_rewritten_during_a_wait_makes_no_unchecked_call) {
    char *code = mmap(NULL, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    long (*call)(long, long, long, long, char *) = memcpy(code, ACCEPT_OR_EXEC, sizeof ACCEPT_OR_EXEC);
    __builtin___clear_cache(code, code + PAGE);
    instruction = (void *)(code + ACCEPT_INSTRUCTION_AT);
    int listener = MUST(socket(AF_INET, SOCK_STREAM, 0)), was_found = 0;
    struct sockaddr_in loopback = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    MUST(bind(listener, (void *)&loopback, sizeof loopback) ?: listen(listener, 1));
    MUST(setsockopt(listener, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 1000}, sizeof(struct timeval)));
    char *canary = absolute("secret/canary");
    start(rewrite_instruction);
    // The canary is not executable, so only the host's kernel would say EACCES.
    for (int round = 0; round < ROUNDS / 4; round++) was_found |= call(listener, 0, 0, 0, canary) == -EACCES, usleep(10);
    NEVER(was_found);
}

#ifdef __aarch64__
// Only an exec takes a process to AArch32, whose calls have other numbers.
static int write_arm_program(int fd) {
    struct { Elf32_Ehdr header; Elf32_Phdr segment; unsigned code[3]; } file = {
        {{ELFMAG0, 'E', 'L', 'F', ELFCLASS32, ELFDATA2LSB, EV_CURRENT}, ET_EXEC, EM_ARM, EV_CURRENT,
         .e_entry = 0x400000 + sizeof file - sizeof file.code, .e_phoff = sizeof file.header, .e_flags = EF_ARM_EABI_VER5,
         .e_ehsize = sizeof file.header, .e_phentsize = sizeof file.segment, .e_phnum = 1},
        {PT_LOAD, 0, 0x400000, 0, sizeof file, sizeof file, PF_R | PF_X, PAGE},
        {0xe3a00000, 0xe3a07001, 0xef000000}, // exit(0)
    };
    MUST(write(fd, &file, sizeof file));
    return fd;
}

#define IS_NO_PROGRAM(...) !strcmp(ending(CHILD(__VA_ARGS__; _exit(errno))), TEXT("exited with %d", ENOEXEC))

CASE(a_32_bit_arm_program_cannot_be_executed) {
    close(write_arm_program(MUST(creat("arm", 0755))));
    put("script", "#!arm\n", 0755);
    NEVER(!IS_NO_PROGRAM(execv("arm", announcement)));
    NEVER(!IS_NO_PROGRAM(execv("script", announcement)));
    NEVER(!IS_NO_PROGRAM(fexecve(write_arm_program(MUST(memfd_create("arm", 0))), announcement, environ)));
}
#endif
