/* The least NVML that the agent can use: three GPUs, and almost every field unsupported.
 * Each GPU's name lists what the library managed to do as it was loaded. -D flags choose how it misbehaves. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#ifndef ON_INIT
#define ON_INIT
#endif
#ifndef ON_THIRD_SAMPLE
#define ON_THIRD_SAMPLE
#endif

static char managed[96] = "can";

static void note(const char *what, int worked)
{
    if (worked)
        strcat(strcat(managed, " "), what);
}

static void *nothing(void *argument) { return argument; }

__attribute__((constructor)) static void try_everything(void)
{
    pthread_t thread;
    note("thread", pthread_create(&thread, NULL, nothing, NULL) == 0 && pthread_join(thread, NULL) == 0);
    note("proc", access("/proc/devices", R_OK) == 0);
    note("sys", access("/sys/devices", R_OK) == 0);
    note("read", access(__FILE__, F_OK) == 0);
    note("write", access("/", W_OK) == 0 || access("/dev", W_OK) == 0 || access("/tmp", W_OK) == 0);
    note("socket", socket(AF_INET, SOCK_STREAM, 0) >= 0);
    note("signal", kill(getppid(), 0) == 0);
    note("setuid", setuid(0) == 0);
    note("outlive", prctl(PR_SET_PDEATHSIG, 0) == 0);
    note("exec", execl("/no/such/program", "program", NULL) < 0 && errno == ENOENT);
    pid_t child = fork();
    if (child == 0)
        _exit(0);
    note("fork", child > 0 && waitpid(child, NULL, 0) == child);
}

static void write_everywhere(const char *text)
{
    for (int descriptor = 0; descriptor < 64; descriptor++)
        for (int line = 0; line < 100 && dprintf(descriptor, "%s\n", text) > 0; line++)
            ;
}

int nvmlInitWithFlags(unsigned flags)
{
    ON_INIT;
    return 0;
}

int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 3, 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *gpu) { return *gpu = index + 1, 0; }
int nvmlDeviceGetMinorNumber(long gpu, unsigned *minor) { return *minor = gpu + 3, 0; }
int nvmlDeviceGetUUID(long gpu, char *uuid, unsigned size) { return snprintf(uuid, size, "GPU-minor-%ld", gpu + 3), 0; }
int nvmlDeviceGetName(long gpu, char *name, unsigned size) { return snprintf(name, size, "%s", managed), 0; }
int nvmlDeviceGetPowerUsage(long gpu, unsigned *milliwatts) { return 3; /* not supported */ }

int nvmlDeviceGetUtilizationRates(long gpu, unsigned rates[2])
{
    static int samples;
    if (++samples == 3) {
        ON_THIRD_SAMPLE;
    }
    return rates[0] = 42, 0;
}
