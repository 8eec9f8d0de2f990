// POSIX message queues. Natively they are the host's, so each case unlinks its own.
#include <mqueue.h>
#include <semaphore.h>
#include <sys/epoll.h>

#include "cases.h"

#define SMALL (&(struct mq_attr){.mq_maxmsg = 2, .mq_msgsize = 8})

static mqd_t queue;
static const char *name(void) { return TEXT("/fumehood-test-%d", getpid()); }

static void make_queue(int flags) {
    queue = MUST(mq_open(name(), O_CREAT | O_EXCL | O_RDWR | flags, 0600, SMALL));
    MUST(mq_unlink(name()));
}

static int post(const char *text, unsigned priority) { return mq_send(queue, text, strlen(text), priority); }

static const char *fetch(void) {
    char text[8];
    unsigned priority;
    long length = mq_receive(queue, text, sizeof text, &priority);
    return length < 0 ? strerrorname_np(errno) : TEXT("%.*s at %u", (int)length, text, priority);
}

static const char *attributes(mqd_t of) {
    struct mq_attr it;
    if (mq_getattr(of, &it)) return strerrorname_np(errno);
    return TEXT("flags %lo, %ld of %ld, size %ld", it.mq_flags, it.mq_curmsgs, it.mq_maxmsg, it.mq_msgsize);
}

static struct timespec *in_milliseconds(long count) {
    static struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    time.tv_nsec += count * 1000000;
    time.tv_sec += time.tv_nsec / 1000000000, time.tv_nsec %= 1000000000;
    return &time;
}

CASE(a_queue_is_found_by_its_name) {
    T(mq_open(name(), O_RDWR));
    T(mq_open("/", O_RDWR));
    T(mq_open("/a/b", O_RDWR));
    T(mq_open(TEXT("/%0256d", 0), O_RDWR));
    T(mq_open(name(), O_CREAT, 0600, &(struct mq_attr){.mq_maxmsg = 0, .mq_msgsize = 8}));
    T(mq_open(name(), O_CREAT, 0600, &(struct mq_attr){.mq_maxmsg = 1 << 20, .mq_msgsize = 8}));
    T(mq_open(name(), O_CREAT, 0600, BAD_POINTER));
    queue = T(mq_open(name(), O_CREAT | O_WRONLY, 0466, SMALL));
    T(fcntl(queue, F_GETFD));
    SHOW(describe_status(fd_status(queue)));
    T(mq_open(name(), O_CREAT | O_EXCL, 0600, SMALL));
    T(mq_open(name(), O_RDWR));
    mqd_t reader = T(mq_open(name(), O_RDONLY));
    T(mq_send(reader, "", 0, 0));
    SHOW(fetch());
    T(mq_unlink(name()));
    T(mq_unlink(name()));
    T(fd_status(queue).st_nlink);
    T(post("kept", 0));
    T(mq_close(queue));
    SHOW(attributes(queue));
    SHOW(attributes(open("file", O_RDONLY)));
    queue = dup(reader);
    T(mq_close(reader));
    SHOW(ending(CHILD(SHOW(fetch()))));
}

CASE(messages_come_by_priority_and_then_by_age) {
    make_queue(O_NONBLOCK);
    SHOW(fetch());
    T(post("low", 1) ?: post("high", 32767));
    T(post("third", 0));
    SHOW(attributes(queue));
    SHOW(fetch());
    T(post("", 1));
    SHOW(fetch());
    T(mq_receive(queue, next_buffer(), 7, NULL));
    SHOW(fetch());
    T(post("too long!", 0));
    T(post("", 32768));
    T(mq_send(queue, BAD_POINTER, 1, 0));
}

CASE(the_nonblocking_flag_belongs_to_an_open_description) {
    queue = MUST(mq_open(name(), O_CREAT | O_RDWR, 0600, SMALL));
    mqd_t copy = dup(queue), another = MUST(mq_open(name(), O_RDWR));
    MUST(mq_unlink(name()));
    struct mq_attr old;
    T(mq_setattr(queue, &(struct mq_attr){O_NONBLOCK, 5, 5}, &old));
    T(old.mq_flags);
    SHOW(attributes(copy));
    SHOW(attributes(another));
    SHOW(fetch());
    T(mq_setattr(queue, &(struct mq_attr){O_APPEND}, NULL));
    T(mq_setattr(queue, &(struct mq_attr){0}, &old));
    T(old.mq_flags);
    T(fcntl(another, F_SETFL, O_NONBLOCK));
    SHOW(attributes(copy));
    SHOW(attributes(another));
}

CASE(a_wait_ends_with_a_message_a_deadline_or_a_signal) {
    make_queue(0);
    T(mq_timedreceive(queue, next_buffer(), 8, NULL, &(struct timespec){1, 0}));
    T(mq_timedreceive(queue, next_buffer(), 8, NULL, &(struct timespec){1, -1}));
    catch(SIGALRM, 0);
    tick_every(5000);
    SHOW(fetch());
    catch(SIGALRM, SA_RESTART);
    T(mq_timedreceive(queue, next_buffer(), 8, NULL, in_milliseconds(30)));
    pid_t sender = CHILD(nap(20); for (int i = 0; i < 5; i++) MUST(post(TEXT("%d", i), 0)));
    for (int i = 0; i < 3; i++) SHOW(fetch()), nap(5);
    SHOW(ending(sender));
    T(mq_timedsend(queue, "", 0, 0, in_milliseconds(30)));
    SHOW(attributes(queue));
}

static int readiness(void) {
    struct pollfd asked = {queue, POLLIN | POLLOUT};
    return poll(&asked, 1, 0) < 0 ? -1 : asked.revents;
}

CASE(a_queue_can_be_polled) {
    make_queue(0);
    for (int i = 0; i < 2; i++) T(readiness()), MUST(post("", 0));
    for (int i = 0; i < 2; i++) T(readiness()), fetch();
    T(readiness());
    int set = epoll_create1(0);
    struct epoll_event event = {EPOLLIN | EPOLLET};
    T(epoll_ctl(set, EPOLL_CTL_ADD, queue, &event));
    for (int i = 0; i < 2; i++) {
        pid_t sender = CHILD(nap(10), post("late", 0));
        T(epoll_wait(set, &event, 1, -1));
        ending(sender);
        SHOW(fetch());
    }
}

static siginfo_t received;
static void keep_information(int number, siginfo_t *information, void *context) { received = *information, signals_seen++; }

CASE(a_signal_tells_of_a_message_once) {
    make_queue(0);
    MUST(sigaction(SIGUSR1, &(struct sigaction){.sa_sigaction = keep_information, .sa_flags = SA_SIGINFO | SA_RESTART}, NULL));
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1, .sigev_value.sival_int = 42};
    T(mq_notify(queue, &(struct sigevent){.sigev_notify = 9}));
    T(mq_notify(queue, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = 65}));
    T(mq_notify(queue, &event));
    SHOW(ending(CHILD(T(mq_notify(queue, NULL)), T(mq_notify(queue, &event)))));
    pid_t sender = CHILD(post("", 0));
    SHOW(ending(sender));
    SAY("%d: code %d, value %d, sender %d %d", signals_seen, received.si_code, received.si_int, received.si_pid == sender,
        received.si_uid == getuid());
    // Only a message that finds the queue empty counts.
    T(mq_notify(queue, &event) ?: post("", 0));
    T(signals_seen);
    fetch(), fetch();
    T(mq_notify(queue, NULL) ?: post("", 0));
    T(signals_seen);
}

CASE(a_registration_ends_with_its_descriptor_or_its_process) {
    make_queue(0);
    struct sigevent event = {.sigev_notify = SIGEV_NONE};
    SHOW(ending(CHILD(T(mq_notify(queue, &event)))));
    mqd_t copy = dup(queue);
    T(mq_notify(copy, &event));
    T(mq_notify(queue, &event));
    T(mq_close(copy));
    T(mq_notify(queue, &event));
}

static void wake(union sigval semaphore) { sem_post(semaphore.sival_ptr); }

CASE(a_thread_tells_of_a_message) {
    make_queue(0);
    sem_t woken;
    sem_init(&woken, 0, 0);
    struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_notify_function = wake, .sigev_value.sival_ptr = &woken};
    T(mq_notify(queue, &event) ?: mq_notify(queue, NULL));
    for (int round = 0; round < 2; round++) {
        T(mq_notify(queue, &event) ?: post("hello", 0));
        T(sem_wait(&woken));
        SHOW(fetch());
    }
    T(sem_trywait(&woken));
}
