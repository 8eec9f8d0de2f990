// What /proc says about the guest's own processes.
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/prctl.h>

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
    SHOW(field(path, "State"));
    T(strrchr(contents("/proc/self/stat"), ')')[2]);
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
                           "sys/kernel/osrelease", "sys/vm/overcommit_memory", "../sys/devices/system/cpu/online",
                           "vmstat", "swaps", "cmdline", "self/net/dev", "self/oom_score", "self/uid_map",
                           "sys/fs/file-max", "sys/fs/inotify/max_user_watches", "sys/kernel/threads-max",
                           "sys/net/core/somaxconn", "sys/vm/max_map_count", "sys/vm/mmap_min_addr"};
    for (size_t i = 0; i < COUNT(paths); i++)
        report(__LINE__, paths[i], read(open(TEXT("/proc/%s", paths[i]), O_RDONLY), &(char){0}, 1), 1);
    T(number_in("/proc/meminfo", "MemAvailable") > 0);
}

CASE(every_ancestor_can_be_read) {
    int pid = getpid(), last = 0;
    while (pid && sscanf(strrchr(contents(TEXT("/proc/%d/stat", last = pid)), ')'), ") %*c %d", &pid) == 1) continue;
    T(last);
    T(number_in("/proc/1/status", "Pid"));
    T(number_in("/proc/1/task/1/status", "PPid"));
    T(strstr(listing("/proc"), " 1/") != NULL);
    T(getpgid(1) >= 0 && getsid(1) >= 0);
    int fields = 0;
    for (const char *next = strrchr(contents("/proc/1/stat"), ')'); (next = strchr(next + 1, ' '));) fields++;
    T(fields);
}

static const char *own_name(void) {
    char *name = next_buffer();
    MUST(prctl(PR_GET_NAME, name));
    return name;
}

static pthread_barrier_t named;

static void *show_names(void *unused) {
    pthread_barrier_wait(&named);
    SHOW(own_name());
    SHOW(contents("/proc/thread-self/comm"));
    SHOW(ending(CHILD(SHOW(own_name()))));
    T(prctl(PR_SET_NAME, "own choice"));
    SHOW(own_name());
    SHOW(contents("/proc/thread-self/comm"));
    return NULL;
}

CASE(a_thread_is_named_by_another) {
    char name[16];
    pthread_barrier_init(&named, NULL, 2);
    pthread_t thread = start(show_names);
    T(pthread_setname_np(thread, "a longer name"));
    T(pthread_setname_np(thread, "short"));
    T(pthread_getname_np(thread, name, sizeof name));
    SHOW(name);
    SHOW(own_name());
    pthread_barrier_wait(&named);
    pthread_join(thread, NULL);
}

int executed(int argc, char **argv) {
    SHOW(own_name());
    SHOW(contents("/proc/self/oom_score_adj"));
    return 0;
}

CASE(a_written_name_is_shown_everywhere) {
    const char *names[] = {"more than fifteen bytes", "a\\b) c\n", "x"};
    int fd = open("/proc/self/comm", O_RDWR);
    SHOW(read_text(fd));
    SHOW(describe_status(fd_status(fd)));
    for (size_t i = 0; i < COUNT(names); i++) {
        T(write(fd, names[i], strlen(names[i])));
        const char *stat = strchr(contents("/proc/self/stat"), '('), *status = contents("/proc/self/status");
        SAY("%.*s %.*s", (int)(strrchr(stat, ')') - stat), stat, (int)strcspn(status, "\n"), status);
        SHOW(contents("/proc/self/comm"));
    }
    T(prctl(PR_GET_NAME, BAD_POINTER));
}

CASE(an_oom_score_is_inherited_and_a_name_ends_at_exec) {
    const char *path = "/proc/self/oom_score_adj";
    put("/proc/self/comm", "renamed", 0);
    put(path, "998", 0);
    SHOW(ending(CHILD(execl(own_path, "guest", "show", NULL))));
    SHOW(ending(CHILD(put(path, "1000\n", 0), SHOW(contents(path)))));
    FILE *file = fopen(path, "r+");
    int score;
    T(fscanf(file, "%d", &score) ? score : 0);
    rewind(file);
    T(fprintf(file, "999\n") + fclose(file));
    SHOW(contents(path));
    dprintf(open(path, O_WRONLY), "1001\nnonsense\n");
    SHOW(contents(path));
}

static const char *rewound(int fd) {
    MUST(lseek(fd, 0, SEEK_SET));
    return read_text(fd);
}

// Keeps a processor busy and takes memory until the text differs.
static int changes(int fd) {
    char *first = strdup(rewound(fd));
    for (int pages = 0; !strcmp(first, rewound(fd)); pages++)
        if (pages < 1000) memset(malloc(4096), 1, 4096);
    return 1;
}

CASE(a_rewound_file_is_fresh) {
    const char *paths[] = {"stat", "uptime", "self/stat", "self/statm", "self/status", "self/io"};
    for (size_t i = 0; i < COUNT(paths); i++)
        SAY("%s %d", paths[i], changes(MUST(open(TEXT("/proc/%s", paths[i]), O_RDONLY))));
    int inherited = open("/proc/uptime", O_RDONLY), moved = 30;
    SHOW(ending(CHILD(changes(inherited), dup2(inherited, moved), close(inherited), changes(moved))));
}

CASE(a_file_that_is_half_read_keeps_its_text) {
    int half_read = open("/proc/uptime", O_RDONLY);
    char first;
    T(read(half_read, &first, 1));
    double latest = atof(contents("/proc/uptime"));
    int witness = open("/proc/uptime", O_RDONLY);
    while (atof(rewound(witness)) < latest + 0.3) nap(10);
    T(atof(TEXT("%c%s", first, read_text(half_read))) <= latest);
}

static long sysctl(const char *name) { return atol(contents(TEXT("/proc/sys/%s", name))); }

CASE(sysctls_agree_with_the_calls) {
    int fd = socket(AF_INET, SOCK_STREAM, 0), low, high;
    struct { int level, option; const char *name; } defaults[] = {
        {IPPROTO_IP, IP_TTL, "ip_default_ttl"}, {IPPROTO_TCP, TCP_KEEPIDLE, "tcp_keepalive_time"},
        {IPPROTO_TCP, TCP_KEEPINTVL, "tcp_keepalive_intvl"}, {IPPROTO_TCP, TCP_KEEPCNT, "tcp_keepalive_probes"},
        {IPPROTO_TCP, TCP_SYNCNT, "tcp_syn_retries"}, {IPPROTO_TCP, TCP_LINGER2, "tcp_fin_timeout"},
    };
    for (size_t i = 0; i < COUNT(defaults); i++) {
        int value;
        MUST(getsockopt(fd, defaults[i].level, defaults[i].option, &value, &(socklen_t){sizeof value}));
        SAY("%s %d", defaults[i].name, value == sysctl(TEXT("net/ipv4/%s", defaults[i].name)));
    }
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    MUST(bind(fd, (void *)&address, sizeof address));
    MUST(getsockname(fd, (void *)&address, &(socklen_t){sizeof address}));
    T(sscanf(contents("/proc/sys/net/ipv4/ip_local_port_range"), "%d %d", &low, &high));
    T(low <= ntohs(address.sin_port) && ntohs(address.sin_port) <= high);
    const char *boot_id = "/proc/sys/kernel/random/boot_id";
    T(strlen(contents(boot_id)));
    T(strcmp(contents(boot_id), contents(boot_id)));
    T(access("/proc/sys/vm/max_map_count", W_OK) < 0);
}

CASE(the_loopback_interface_has_no_speed) {
    struct ifreq request = {.ifr_name = "lo", .ifr_data = (void *)&(struct ethtool_cmd){ETHTOOL_GSET}};
    T(ioctl(socket(AF_INET, SOCK_DGRAM, 0), SIOCETHTOOL, &request));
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
