/* A pod's sandbox process. As PID 1 of a shared process namespace, it lets the kernel reap orphans. */
#include <signal.h>

int main(void)
{
    sigset_t stop;
    int received;
    sigemptyset(&stop);
    sigaddset(&stop, SIGINT);
    sigaddset(&stop, SIGTERM);
    sigprocmask(SIG_BLOCK, &stop, 0);
    signal(SIGCHLD, SIG_IGN);
    return sigwait(&stop, &received);
}
