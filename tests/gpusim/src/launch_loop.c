/* Calls cuLaunchKernel in a loop, on the simulated or the real driver: one round for each line on stdin. */
#include <cuda.h>
#include <dlfcn.h>
#include <getopt.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "state.h"

#define MAX_THREADS 64
#define CALLS_PER_CLOCK_READ 64

static const char usage[] =
    "usage: launch-loop [--library PATH] [--threads N] [--count N | --seconds S] [--rate CALLS_PER_S]\n"
    "                   [--kernel NAME] [--kernel-ns NS]\n";

struct thread {
    pthread_t id;
    uint64_t calls, errors, cpu_ns, wall_ns;
};

static __typeof__(&cuLaunchKernel) launch_kernel;
static CUfunction function;
static uint64_t count = 100000, duration_ns, work_ns, kernel_ns;

static uint64_t thread_cpu_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * SECOND_NS + now.tv_nsec;
}

/* Timed from each call's return, so that a probe's cost shows as a slowdown. A fixed number of steps would not do: a
 * virtual machine's speed drifts by more than the slowdowns to be measured. */
static void work(void) {
    for (uint64_t end_ns = work_ns ? now_ns() + work_ns : 0; end_ns && now_ns() < end_ns;) {
    }
}

static void *run_round(void *result) {
    void *parameters[] = {&kernel_ns};
    uint64_t calls = 0, errors = 0, start_ns = now_ns(), start_cpu_ns = thread_cpu_ns();
    for (; duration_ns ? calls % CALLS_PER_CLOCK_READ || now_ns() < start_ns + duration_ns : calls < count; calls++) {
        errors += launch_kernel(function, 4, 3, 2, 32, 2, 1, 0, NULL, parameters, NULL) != CUDA_SUCCESS;
        work();
    }
    struct thread *thread = result;
    thread->cpu_ns = thread_cpu_ns() - start_cpu_ns;
    thread->wall_ns = now_ns() - start_ns;
    thread->calls = calls;
    thread->errors = errors;
    return NULL;
}

static void load(const char *path, const char *kernel) {
    void *library = dlopen(path, RTLD_NOW);
    if (!library) {
        fprintf(stderr, "launch-loop: %s\n", dlerror());
        exit(1);
    }
#define FUNCTION(name) ((__typeof__(&name))dlsym(library, #name))
    launch_kernel = FUNCTION(cuLaunchKernel);
    /* A real driver stays uninitialised, so every launch returns 3. Its cuInit would leave a /dev/nvidiactl behind. */
    if (!dlsym(library, "gpusimCalls")) return;
    CUmodule module = NULL;
    FUNCTION(cuInit)(0);
    FUNCTION(cuModuleLoadData)(&module, "gpusim");
    FUNCTION(cuModuleGetFunction)(&function, module, kernel);
}

static void report_round(int thread_count) {
    struct thread threads[MAX_THREADS], total = {0};
    for (int i = 1; i < thread_count; i++) pthread_create(&threads[i].id, NULL, run_round, &threads[i]);
    run_round(&threads[0]);
    for (int i = 0; i < thread_count; i++) {
        if (i) pthread_join(threads[i].id, NULL);
        total.calls += threads[i].calls;
        total.errors += threads[i].errors;
        total.cpu_ns += threads[i].cpu_ns;
        total.wall_ns += threads[i].wall_ns;
    }
    printf("{\"calls\": %lu, \"errors\": %lu, \"cpu_ns_per_call\": %.1f, \"wall_ns_per_call\": %.1f}\n",
           total.calls, total.errors, (double)total.cpu_ns / total.calls, (double)total.wall_ns / total.calls);
}

int main(int argc, char **argv) {
    static const struct option options[] = {
        {"library", 1, 0, 'l'}, {"threads", 1, 0, 't'}, {"count", 1, 0, 'c'},  {"seconds", 1, 0, 's'}, {"rate", 1, 0,
                                                                                                        'r'},
        {"kernel", 1, 0, 'k'},  {"kernel-ns", 1, 0, 'n'}, {0}};
    const char *library = "libcuda.so.1", *kernel = "_Z11loop_kernelPf";
    int thread_count = 1;
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        switch (option) {
        case 'l': library = optarg; break;
        case 't': thread_count = atoi(optarg); break;
        case 'c': count = atoll(optarg); break;
        case 's': duration_ns = atof(optarg) * SECOND_NS; break;
        case 'r': work_ns = atof(optarg) > 0 ? SECOND_NS / atof(optarg) : 0; break;
        case 'k': kernel = optarg; break;
        case 'n': kernel_ns = atoll(optarg); break;
        default: return fputs(usage, stderr), 2;
        }
    }
    if (optind < argc || !count || thread_count < 1 || thread_count > MAX_THREADS) return fputs(usage, stderr), 2;
    load(library, kernel);
    setlinebuf(stdout);
    puts("ready");
    for (char line[256]; fgets(line, sizeof line, stdin);) report_round(thread_count);
    return 0;
}
