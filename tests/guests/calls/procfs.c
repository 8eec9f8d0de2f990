// What /proc says about the guest's own processes.
#include "cases.h"

static const char *field(const char *path, const char *name) {
    const char *line = strstr(contents(path), TEXT("\n%s:", name));
    return line ? strndup(line + 1, strcspn(line + 1, "\n")) : "absent";
}

static long number_in(const char *path, const char *name) { return atol(field(path, name) + strlen(name) + 1); }

CASE(self_names_the_caller) {
    T(atoi(target("/proc/self")) == getpid());
    T(!strcmp(target("/proc/thread-self"), TEXT("%d/task/%d", getpid(), gettid())));
    T(!strcmp(target("/proc/self/exe"), own_path));
    T(!strcmp(contents("/proc/self/cmdline"), program_invocation_name));
    T(!strcmp(contents("/proc/self/environ"), environ[0]));
    SHOW(relative(target("/proc/self/cwd")));
    SHOW(target("/proc/self/root"));
    SHOW(contents("/proc/self/cwd/file"));
    SHOW(describe("/proc/self/"));
    SHOW(describe("/proc/self/status"));
    SHOW(contents("/proc/self/missing"));
    SHOW(contents("/proc/0/status"));
    SHOW(contents(TEXT("/proc/0%d/status", getpid())));
    T(open("/proc/self/status", O_WRONLY) < 0);
}

CASE(status_and_stat_agree_with_the_calls) {
    const char *path = "/proc/self/status";
    T(number_in(path, "Pid") == getpid() && number_in(path, "PPid") == getppid());
    T(number_in(path, "Uid") == getuid() && number_in(path, "Gid") == getgid());
    T(number_in(path, "VmRSS") > 0);
    umask(027);
    SHOW(field(path, "Umask"));
    SHOW(field(path, "Threads"));
    SHOW(field(path, "TracerPid"));
    SHOW(field(path, "CapEff"));
    int pid, parent, group;
    char name[32];
    T(sscanf(contents("/proc/self/stat"), "%d %31s %*c %d %d", &pid, name, &parent, &group));
    T(pid == getpid() && parent == getppid() && group == getpgrp());
    SHOW(name);
    T(atol(contents("/proc/self/statm")) > 0);
}

CASE(descriptors_are_listed) {
    dup2(open("file", O_RDONLY), 20);
    SHOW(listing("/proc/self/fd"));
    SHOW(target("/proc/self/fd/21"));
    SHOW(target("/proc/self/fd/020"));
    T(status("/proc/self/fd/20").st_mode & S_IFMT);
    lseek(20, 3, SEEK_SET);
    T(atoi(contents("/proc/self/fdinfo/20") + strlen("pos:")));
}

static void *report_thread(void *unused) {
    T(atoi(target("/proc/self")) == getpid());
    T(number_in("/proc/thread-self/status", "Pid") == gettid());
    T(strstr(listing("/proc/self/task"), TEXT(" %d/", gettid())) != NULL);
    T(pthread_setname_np(pthread_self(), "worker"));
    SHOW(contents(TEXT("/proc/self/task/%d/comm", gettid())));
    SHOW(field("/proc/self/status", "Threads"));
    return NULL;
}

CASE(threads_are_listed) {
    pthread_join(start(report_thread), NULL);
}

CASE(a_child_appears_and_disappears) {
    pid_t child = CHILD(chdir("dir"), raise(SIGSTOP));
    char *directory = strdup(TEXT("/proc/%d", child)), *state = strdup(TEXT("%s/status", directory));
    SHOW(ending(child));
    SHOW(field(state, "State"));
    SHOW(relative(target(TEXT("%s/cwd", directory))));
    int listed = 0;
    DIR *all = opendir("/proc");
    for (struct dirent *entry; (entry = readdir(all));) listed += atoi(entry->d_name) == child;
    T(listed);
    kill(child, SIGKILL);
    waitid(P_PID, child, &(siginfo_t){}, WEXITED | WNOWAIT);
    SHOW(field(state, "State"));
    SHOW(ending(child));
    T(access(directory, F_OK));
}

CASE(maps_name_the_mapped_files) {
    char *mapped = mmap(NULL, 5, PROT_READ, MAP_PRIVATE, open("file", O_RDONLY), 0), line[PATH_MAX];
    FILE *maps = fopen("/proc/self/maps", "r");
    const char *data = "", *code = "", *stack = "";
    for (unsigned long start, end; fgets(line, sizeof line, maps) && sscanf(line, "%lx-%lx", &start, &end) == 2;) {
        line[strlen(line) - 1] = 0;
        if (start == (long)mapped) data = strdup(relative(line));
        if (start <= (long)main && (long)main < end) code = strdup(strchrnul(line, '/'));
        if (start <= (long)line && (long)line < end) stack = strdup(strrchr(line, ' '));
    }
    SAY("%s, %s, %d", data, stack, strcmp(code, own_path));
}

CASE(what_runtimes_read_is_there) {
    const char *paths[] = {"meminfo", "cpuinfo", "stat", "uptime", "loadavg", "mounts", "version", "filesystems",
                           "self/mountinfo", "self/cgroup", "self/limits", "sys/kernel/pid_max",
                           "sys/kernel/osrelease", "sys/vm/overcommit_memory", "../sys/devices/system/cpu/online"};
    for (size_t i = 0; i < COUNT(paths); i++)
        report(__LINE__, paths[i], read(open(TEXT("/proc/%s", paths[i]), O_RDONLY), &(char){0}, 1), 1);
    T(number_in("/proc/meminfo", "MemAvailable") > 0);
}

static int processors_after_many_opens(void) {
    cpu_set_t mask;
    for (int round = 0; round < 50; round++) close(open("file", O_RDONLY));
    return sched_getaffinity(0, sizeof mask, &mask) ? -1 : CPU_COUNT(&mask);
}

CASE(many_opens_leave_the_affinity_as_it_was) {
    SHOW(field("/proc/self/status", "Cpus_allowed_list"));
    T(processors_after_many_opens());
    for (int round = 0; round < 50; round++) close(open("file", O_RDONLY));
    SHOW(field("/proc/self/status", "Cpus_allowed_list"));
    for (int round = 0; round < 50; round++) close(open("file", O_RDONLY));
    SHOW(ending(CHILD(_exit(processors_after_many_opens()))));
    int fewest = CPU_SETSIZE;
    for (int round = 0; round < 200; round++) {
        int online = sysconf(_SC_NPROCESSORS_ONLN);
        fewest = online < fewest ? online : fewest;
    }
    T(fewest >= processors_after_many_opens());
}

CASE(a_child_gets_the_affinity_of_its_parent) {
    int all = processors_after_many_opens(), narrowed = 0;
    for (int round = 0; round < 40; round++) {
        // Some children outlast the time for which a thread is held on one processor.
        const char *end = ending(CHILD(usleep(round % 8 ? 0 : 12000); _exit(processors_after_many_opens() != all)));
        narrowed += strcmp(end, ending(CHILD(_exit(0)))) != 0;
    }
    T(narrowed);
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    T(sched_setaffinity(0, sizeof one, &one));
    T(processors_after_many_opens());
    SHOW(ending(CHILD(_exit(processors_after_many_opens()))));
}
