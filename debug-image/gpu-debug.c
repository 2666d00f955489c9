/* The debug container's processes.
 *
 *   gpu-debug wait [--idle SECONDS]   the container's command: starts agents, and ends once none has run for that long
 *   gpu-debug agent [ARGS]            what the client execs: lends its streams to an agent, and gives its exit status
 *
 * PID 1 is the workload, which would keep an orphan of ours as a zombie, or take its exit for a worker's. An exec'd
 * process has no parent in the pod, so it must have no children. Instead the waiter forks a supervisor for each agent,
 * and both are subreapers: whichever of our other processes is killed, one of them is left to reap.
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <sysexits.h>
#include <unistd.h>

#ifndef SOCKET_PATH
#define SOCKET_PATH "/run/gpu-debug.sock"
#endif
#ifndef PYTHON
#define PYTHON "/usr/bin/python3"
#endif

#define DEFAULT_IDLE_S 60.0
#define MAX_ARGUMENTS 32
#define STREAMS 3

static const struct sockaddr_un meeting_place = {AF_UNIX, SOCKET_PATH};

/* The first message on a connection, with the caller's streams. Each later one, either way, is a byte: a signal for
 * the agent; or 0 for "started", and then its exit status. */
struct request {
    char arguments[4096]; /* each ends in a NUL, and an empty one ends the list */
    struct iovec part;
    struct msghdr header;
    _Alignas(struct cmsghdr) char streams[CMSG_SPACE(STREAMS * sizeof(int))];
};

static _Noreturn void fail(const char *what)
{
    fprintf(stderr, "gpu-debug: %s: %s\n", what, strerror(errno));
    exit(EX_OSERR);
}

static int usage(void)
{
    fputs("usage: gpu-debug wait [--idle SECONDS]\n       gpu-debug agent [ARGS]\n", stderr);
    return 2;
}

static struct msghdr *frame(struct request *request)
{
    request->part = (struct iovec){request->arguments, sizeof request->arguments - 2};
    request->header = (struct msghdr){
        .msg_iov = &request->part, .msg_iovlen = 1, .msg_control = request->streams,
        .msg_controllen = sizeof request->streams};
    return &request->header;
}

static int watch_signals(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGHUP);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGCHLD);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    return signalfd(-1, &signals, SFD_CLOEXEC);
}

enum { READABLE = 0, TIMED_OUT = -1 };

/* A signal's number, or one of the above. */
static int next_event(int signals, int socket, int timeout_ms)
{
    struct pollfd watched[] = {{.fd = signals, .events = POLLIN}, {.fd = socket, .events = POLLIN}};
    struct signalfd_siginfo received;
    int ready;
    while ((ready = poll(watched, 2, timeout_ms)) < 0)
        if (errno != EINTR)
            fail("cannot wait");
    if (watched[0].revents && read(signals, &received, sizeof received) > 0)
        return received.ssi_signo;
    return ready ? READABLE : TIMED_OUT;
}

static void send_byte(int socket, unsigned char byte)
{
    send(socket, &byte, 1, MSG_NOSIGNAL);
}

static void become_subreaper(void)
{
    if (prctl(PR_SET_CHILD_SUBREAPER, 1) < 0)
        fail("cannot become a subreaper");
}

static void become_first_oom_victim(void)
{
    int score = open("/proc/self/oom_score_adj", O_WRONLY);
    if (score < 0 || write(score, "1000", 4) != 4)
        fail("cannot set oom_score_adj");
    close(score);
}

static pid_t parent_of(pid_t pid)
{
    char path[32], stat[256];
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    int file = open(path, O_RDONLY);
    if (file < 0)
        return 0;
    ssize_t size = read(file, stat, sizeof stat - 1);
    close(file);
    stat[size > 0 ? size : 0] = '\0';
    /* The command name may itself hold brackets and spaces. */
    const char *after_name = strrchr(stat, ')');
    pid_t parent;
    return after_name && sscanf(after_name, ") %*c %d", &parent) == 1 ? parent : 0;
}

/* Not through /proc/self/task/N/children, which a kernel may be built without. */
static void kill_children(void)
{
    DIR *processes = opendir("/proc");
    if (!processes)
        fail("cannot list /proc");
    for (struct dirent *entry; (entry = readdir(processes));) {
        pid_t pid = atoi(entry->d_name);
        if (pid > 0 && parent_of(pid) == getpid())
            kill(pid, SIGKILL);
    }
    closedir(processes);
}

/* The children of each one killed become ours, so this ends only when no descendant is left. */
static void end_descendants(void)
{
    for (pid_t reaped; (reaped = waitpid(-1, NULL, WNOHANG)) >= 0;) {
        if (reaped == 0) {
            kill_children();
            waitpid(-1, NULL, 0);
        }
    }
}

static pid_t start_agent(char *arguments)
{
    pid_t supervisor = getpid(), agent = fork();
    if (agent < 0)
        fail("cannot start the agent");
    if (agent > 0)
        return agent;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != supervisor)
        _exit(EX_OSERR);
    become_first_oom_victim();
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    char *command[MAX_ARGUMENTS + 1] = {PYTHON, "-I", "-m", "kubectl_gpudebug.agent"};
    for (int count = 4; *arguments && count < MAX_ARGUMENTS; arguments += strlen(arguments) + 1)
        command[count++] = arguments;
    execv(PYTHON, command);
    fail("cannot run " PYTHON);
}

static int wait_for_agent(pid_t agent, int signals, int caller)
{
    for (;;) {
        int status, event = next_event(signals, caller, -1);
        unsigned char forwarded;
        if (event == READABLE && read(caller, &forwarded, 1) == 1) {
            kill(agent, forwarded);
        } else if (event == READABLE) {
            kill(agent, SIGKILL);
            caller = -1;
        } else if (event != SIGCHLD) {
            kill(agent, event);
        }
        for (pid_t reaped; (reaped = waitpid(-1, &status, WNOHANG)) > 0;)
            if (reaped == agent)
                return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
    }
}

static _Noreturn void supervise(int caller, int signals)
{
    struct request request = {0};
    if (recvmsg(caller, frame(&request), MSG_CMSG_CLOEXEC) <= 0 || !CMSG_FIRSTHDR(&request.header))
        _exit(EX_PROTOCOL);
    int streams[STREAMS];
    memcpy(streams, CMSG_DATA(CMSG_FIRSTHDR(&request.header)), sizeof streams);
    for (int stream = 0; stream < STREAMS; stream++)
        dup2(streams[stream], stream);
    become_subreaper();
    send_byte(caller, 0);
    int status = wait_for_agent(start_agent(request.arguments), signals, caller);
    end_descendants();
    send_byte(caller, status);
    _exit(0);
}

static int wait_until_idle(double idle_s)
{
    int signals = watch_signals(), listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    become_subreaper();
    unlink(SOCKET_PATH);
    if (bind(listener, (const struct sockaddr *)&meeting_place, sizeof meeting_place) < 0 || listen(listener, 16) < 0)
        fail("cannot listen on " SOCKET_PATH);
    for (;;) {
        pid_t reaped;
        while ((reaped = waitpid(-1, NULL, WNOHANG)) > 0) {
        }
        int event = next_event(signals, listener, reaped == 0 ? -1 : (int)(idle_s * 1000));
        if (event == READABLE) {
            int caller = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
            if (caller >= 0 && fork() == 0) {
                close(listener);
                supervise(caller, signals);
            }
            close(caller);
        } else if (event != SIGCHLD) {
            end_descendants();
            return 0;
        }
    }
}

/* A container counts as running a moment before its command listens. */
static int connect_to_waiter(void)
{
    int waiter = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    for (int tries = 200; connect(waiter, (const struct sockaddr *)&meeting_place, sizeof meeting_place) < 0; tries--) {
        if (!tries)
            return -1;
        usleep(10000);
    }
    return waiter;
}

static int run_agent(char **arguments)
{
    struct request request = {0};
    struct cmsghdr *streams = CMSG_FIRSTHDR(frame(&request));
    *streams = (struct cmsghdr){.cmsg_len = CMSG_LEN(STREAMS * sizeof(int)), .cmsg_level = SOL_SOCKET,
                                .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(streams), (int[STREAMS]){0, 1, 2}, STREAMS * sizeof(int));
    for (char *at = request.arguments; *arguments; arguments++) {
        if (at + strlen(*arguments) >= request.arguments + request.part.iov_len)
            return usage();
        at = stpcpy(at, *arguments) + 1;
    }

    int signals = watch_signals(), waiter = connect_to_waiter();
    unsigned char status;
    if (sendmsg(waiter, &request.header, MSG_NOSIGNAL) < 0 || read(waiter, &status, 1) != 1) {
        fputs("gpu-debug: this debug container is ending; attach again to get a new one\n", stderr);
        return EX_TEMPFAIL;
    }
    for (int event; (event = next_event(signals, waiter, -1)) != READABLE;)
        send_byte(waiter, event);
    return read(waiter, &status, 1) == 1 ? status : 128 + SIGKILL;
}

int main(int argc, char **argv)
{
    if (argc >= 2 && strcmp(argv[1], "agent") == 0)
        return run_agent(argv + 2);
    if (argc == 2 && strcmp(argv[1], "wait") == 0)
        return wait_until_idle(DEFAULT_IDLE_S);
    if (argc == 4 && strcmp(argv[1], "wait") == 0 && strcmp(argv[2], "--idle") == 0) {
        char *end;
        double idle_s = strtod(argv[3], &end);
        if (*end == '\0' && idle_s > 0 && idle_s < 1e6)
            return wait_until_idle(idle_s);
    }
    return usage();
}
