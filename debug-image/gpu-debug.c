/* The debug container's two processes.
 *
 *   gpu-debug wait [--idle SECONDS]   the container's command: ends once no agent has run for that long
 *   gpu-debug agent [ARGS]            what the client execs: runs the agent and cleans up after it
 *
 * They meet at one file. Each agent holds a shared lock on it. The waiter ends only with the exclusive lock, and
 * first makes the file non-empty: so an agent either keeps the waiter alive or sees that it came too late.
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <sysexits.h>
#include <time.h>
#include <unistd.h>

#ifndef LOCK_PATH
#define LOCK_PATH "/run/gpu-debug.lock"
#endif
#ifndef PYTHON
#define PYTHON "/usr/bin/python3"
#endif

#define DEFAULT_IDLE_S 60.0
#define POLL_NS 200000000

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

static int open_lock(void)
{
    int lock = open(LOCK_PATH, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (lock < 0)
        fail("cannot open " LOCK_PATH);
    return lock;
}

static sigset_t stop_signals(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGHUP);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    return signals;
}

static double now_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static int wait_until_idle(double idle_s)
{
    sigset_t stop = stop_signals();
    sigprocmask(SIG_BLOCK, &stop, NULL);
    int lock = open_lock();
    if (ftruncate(lock, 0) < 0)
        fail("cannot reset " LOCK_PATH);

    double busy_s = now_s();
    while (sigtimedwait(&stop, NULL, &(struct timespec){.tv_nsec = POLL_NS}) < 0) {
        if (flock(lock, LOCK_EX | LOCK_NB) < 0)
            busy_s = now_s();
        else if (now_s() - busy_s < idle_s)
            flock(lock, LOCK_UN);
        else
            break;
    }
    if (ftruncate(lock, 1) < 0)
        fail("cannot mark " LOCK_PATH);
    return 0;
}

static void keep_waiter_alive(void)
{
    int lock = open_lock();
    if (flock(lock, LOCK_SH) < 0)
        fail("cannot lock " LOCK_PATH);
    if (lseek(lock, 0, SEEK_END) > 0) {
        fputs("gpu-debug: this debug container is ending; attach again to get a new one\n", stderr);
        exit(EX_TEMPFAIL);
    }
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

static pid_t start_agent(int count, char **arguments, const sigset_t *mask)
{
    pid_t supervisor = getpid(), agent = fork();
    if (agent < 0)
        fail("cannot start the agent");
    if (agent > 0)
        return agent;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != supervisor)
        _exit(EX_OSERR);
    sigprocmask(SIG_SETMASK, mask, NULL);
    enum { FIXED = 4 };
    char *command[FIXED + count + 1];
    memcpy(command, (char *[FIXED]){PYTHON, "-I", "-m", "kubectl_gpudebug.agent"}, FIXED * sizeof *command);
    memcpy(command + FIXED, arguments, (count + 1) * sizeof *command);
    execv(PYTHON, command);
    fail("cannot run " PYTHON);
}

static int wait_for_agent(pid_t agent, const sigset_t *signals)
{
    for (;;) {
        int status, received = sigwaitinfo(signals, NULL);
        if (received > 0 && received != SIGCHLD)
            kill(agent, received);
        for (pid_t reaped; (reaped = waitpid(-1, &status, WNOHANG)) > 0;)
            if (reaped == agent)
                return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
    }
}

static int supervise_agent(int count, char **arguments)
{
    sigset_t original, signals = stop_signals();
    sigaddset(&signals, SIGCHLD);
    sigprocmask(SIG_BLOCK, &signals, &original);
    keep_waiter_alive();
    become_first_oom_victim();
    /* PID 1 is the workload, which would keep an orphan of ours as a zombie, or take its exit for a worker's. */
    if (prctl(PR_SET_CHILD_SUBREAPER, 1) < 0)
        fail("cannot become a subreaper");

    int status = wait_for_agent(start_agent(count, arguments, &original), &signals);
    end_descendants();
    return status;
}

int main(int argc, char **argv)
{
    if (argc >= 2 && strcmp(argv[1], "agent") == 0)
        return supervise_agent(argc - 2, argv + 2);
    if (argc == 2 && strcmp(argv[1], "wait") == 0)
        return wait_until_idle(DEFAULT_IDLE_S);
    if (argc == 4 && strcmp(argv[1], "wait") == 0 && strcmp(argv[2], "--idle") == 0) {
        char *end;
        double idle_s = strtod(argv[3], &end);
        if (*end == '\0' && idle_s > 0)
            return wait_until_idle(idle_s);
    }
    return usage();
}
