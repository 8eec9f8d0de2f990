// Uses its call buffer as intended, or tampers with it. The layout is that of loader/buffer.rs.
#include "cases.h"

enum { STATE = 256 / 8, NUMBER, ARGS, OFFSET = 320 / 8, PATH_LENGTH, PATH, ANSWER = 1024 / 8, RESULT, WORDS = 4300 };
enum { POSTED = 1, DECLINED = 1, VALUE, DESCRIPTOR };

static volatile unsigned long *find_buffer(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    unsigned long start = 0;
    for (char line[512]; fgets(line, sizeof line, maps);) {
        if (strstr(line, "fumehood-calls")) start = strtoul(line, NULL, 16);
    }
    fclose(maps);
    return (void *)start;
}

// On a busy machine no processor may be spare for a long time.
static void await_poller(void) {
    while (!warm_up(1000) || !warm_up(1) || !warm_up(1)) continue;
}

// Posts a request as the stub would. Returns the kind of answer, and leaves the thread's own next call unaffected.
static int forge(volatile unsigned long *buffer, pid_t tid, long number, long first, long second, const char *path) {
    for (;;) {
        await_poller();
        buffer[ANSWER] = 0;
        buffer[NUMBER] = number, buffer[ARGS] = first, buffer[ARGS + 1] = second, buffer[ARGS + 2] = buffer[ARGS + 3] = 0;
        buffer[PATH_LENGTH] = strlen(strcpy((char *)&buffer[PATH], path)) + 1;
        unsigned long posted = (unsigned long)tid << 32 | POSTED;
        buffer[STATE] = posted;
        for (int spins = 0; spins < 100000 && !buffer[ANSWER]; spins++) continue;
        if (__sync_bool_compare_and_swap(&buffer[STATE], posted, 0)) continue;
        while (!buffer[ANSWER]) usleep(100);
        return buffer[ANSWER];
    }
}

static void forge_requests(void) {
    pid_t other = CHILD(chdir("/tmp"); pause());
    await_poller();
    volatile unsigned long *buffer = find_buffer();
    printf("own: %d\n", forge(buffer, gettid(), SYS_mkdir, 1, 0700, "forged") == VALUE && !access("forged", F_OK));
    printf("another process: %d\n", forge(buffer, other, SYS_mkdir, 1, 0700, "posed") != DECLINED);
    printf("no guest: %d\n", forge(buffer, 1, SYS_mkdir, 1, 0700, "posed") != DECLINED);
    printf("a call that must trap: %d\n", forge(buffer, gettid(), SYS_kill, other, SIGKILL, "") != DECLINED);
    printf("a direct call: %d\n", forge(buffer, gettid(), SYS_close, 1, 0, "") != DECLINED);
    printf("an unrecorded open: %d\n", forge(buffer, gettid(), SYS_open, 1, O_RDONLY, "/etc/passwd") != DECLINED);
    printf("a denied call: %d\n", forge(buffer, gettid(), SYS_rmdir, 1, 0, "forged") != VALUE || buffer[RESULT] != -EPERM);
    printf("inherited: %d\n", strcmp(ending(CHILD(_exit(find_buffer() != NULL))), "exited with 0") != 0);
    kill(other, SIGKILL);
}

static volatile unsigned long *scribbled;
static void *scribble(void *unused) {
    for (unsigned seed = 1;;) {
        int word = rand_r(&seed) % 2 ? rand_r(&seed) % WORDS : (int[]){STATE, NUMBER, ANSWER}[rand_r(&seed) % 3] + rand_r(&seed) % 4;
        unsigned long values[] = {(unsigned long)getpid() << 32 | POSTED, rand_r(&seed) % 340, -rand_r(&seed), rand_r(&seed) % 4};
        scribbled[word] = values[rand_r(&seed) % COUNT(values)];
        if (seed % 64 == 0) usleep(1);
    }
}

// Each victim lasts until its own scribbling kills it, or for a moment.
static void scribble_beside_a_bystander(void) {
    pid_t victims = CHILD(for (;;) ending(CHILD({
        chdir("/usr");
        closefrom(0);
        warm_up(1000);
        scribbled = find_buffer();
        start(scribble);
        signal(SIGALRM, count_signal);
        tick_every(500);
        for (int call = 0; call < 2000; call++) close(open("bin/env", O_RDONLY)), access("bin", F_OK);
    })));
    long wrong = 0;
    for (int round = 0; round < 300; round++, nap(3)) {
        for (int call = 0; call < 10; call++) put("own", "text", 0600), wrong += strcmp(contents("own"), "text") || unlink("own");
    }
    printf("wrong: %ld\n", wrong);
    kill(victims, SIGKILL);
}

int executed(int argc, char **argv) {
    if (!strcmp(argv[1], "forge")) forge_requests();
    if (!strcmp(argv[1], "scribble")) scribble_beside_a_bystander();
    if (!strcmp(argv[1], "look")) {
        // A child that has ended no longer shares its memory.
        pid_t child = vfork();
        if (!child) _exit(0);
        waitpid(child, NULL, 0);
        for (int call = 0; call < 1000; call++) getegid();
        puts(find_buffer() ? "buffer" : "none");
    }
    if (!strcmp(argv[1], "remove")) await_poller(), rmdir("/tmp"), write(1, "went on\n", 8);
    if (!strcmp(argv[1], "idle")) await_poller(), write(1, "ready\n", 6), getchar();
    if (!strcmp(argv[1], "cycle")) {
        if (argc > 2) await_poller();
        for (int round = 0; round < 500; round++) put("name", "", 0600), contents("name"), status("name"), unlink("name");
    }
    return 0;
}
