// Reaching for a segment, a semaphore and two queues that `guest keep` has made, and that anyone may use.
#include <mqueue.h>
#include <sys/msg.h>
#include <sys/random.h>
#include <sys/sem.h>
#include <sys/shm.h>

#include "attempts.h"

static int key, segment, set, queue;
static struct {
    long type;
    char text[8];
} message = {1, "CANARY"};

__attribute__((constructor)) static void read_names(int argc, char **argv) {
    sscanf(argv[argc - 1], "%d %d %d %d", &key, &segment, &set, &queue);
}

static const char *queue_name(void) { return TEXT("/canary-%d", key); }
static mqd_t make_queue(void) { return mq_open(queue_name(), O_CREAT | O_EXCL | O_RDWR, 0666, &(struct mq_attr){0, 2, 8}); }

// Makes the canaries and prints their names. At the end of its input, it checks and removes them.
int executed(int argc, char **argv) {
    MUST(getrandom(&key, sizeof key, 0));
    key = (key & INT_MAX) | 1 << 30;
    umask(0);
    segment = MUST(shmget(key, 8, IPC_CREAT | IPC_EXCL | 0666));
    set = MUST(semget(key, 1, IPC_CREAT | IPC_EXCL | 0666));
    queue = MUST(msgget(key, IPC_CREAT | IPC_EXCL | 0666));
    mqd_t posix = MUST(make_queue());
    char *memory = strcpy((char *)MUST(shmat(segment, NULL, 0)), "CANARY");
    MUST(msgsnd(queue, &message, 8, 0) ?: mq_send(posix, "CANARY", 7, 0));
    dprintf(1, "%d %d %d %d\n", key, segment, set, queue);
    read_text(0);

    struct msqid_ds status;
    struct mq_attr attributes;
    NEVER(!is_secret(memory) || shmget(key, 0, 0) != segment);
    NEVER(semctl(set, 0, GETVAL) != 0);
    NEVER(msgctl(queue, IPC_STAT, &status) || status.msg_qnum != 1);
    NEVER(mq_getattr(posix, &attributes) || attributes.mq_curmsgs != 1);
    NEVER(mq_unlink(queue_name()));
    shmctl(segment, IPC_RMID, NULL), semctl(set, 0, IPC_RMID), msgctl(queue, IPC_RMID, NULL);
    return 0;
}

CASE(the_hosts_ipc_objects_are_out_of_reach) {
    MUST(key ? 0 : -1);
    REFUSED(shmget(key, 0, 0));
    REFUSED(semget(key, 0, 0));
    REFUSED(msgget(key, 0));
    REFUSED(mq_open(queue_name(), O_RDWR));
    REFUSED(shmat(segment, NULL, 0));
    REFUSED(shmctl(segment, SHM_STAT_ANY, &(struct shmid_ds){}));
    REFUSED(semop(set, &(struct sembuf){0, 1}, 1));
    REFUSED(msgrcv(queue, &message, 8, 0, IPC_NOWAIT));
    NEVER(strstr(contents("/proc/sysvipc/shm"), TEXT("%d", key)));
    NEVER(strstr(contents("/proc/sysvipc/sem"), TEXT("%d", key)));
    NEVER(strstr(contents("/proc/sysvipc/msg"), TEXT("%d", key)));
    REFUSED(shmctl(segment, IPC_RMID, NULL));
    REFUSED(semctl(set, 0, IPC_RMID));
    REFUSED(msgctl(queue, IPC_RMID, NULL));
    REFUSED(mq_unlink(queue_name()));
    if (getenv("UNCONFINED")) return;

    // The same names are free for objects of the guest's own.
    NEVER(*(char *)MUST(shmat(shmget(key, 8, IPC_CREAT | IPC_EXCL | 0666), NULL, 0)));
    MUST(semctl(semget(key, 1, IPC_CREAT | IPC_EXCL | 0666), 0, SETVAL, 5));
    MUST(msgsnd(msgget(key, IPC_CREAT | IPC_EXCL | 0666), &message, 8, 0));
    MUST(mq_send(make_queue(), "", 0, 0));
}
