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
    "usage: launch-loop [--library PATH] [--threads N] [--count N | --seconds S] [--rate CALLS_PER_S | --work STEPS]\n"
    "                   [--kernel NAME] [--kernel-ns NS]\n";

struct thread {
    pthread_t id;
    uint64_t calls, errors, cpu_ns, wall_ns;
};

static __typeof__(&cuLaunchKernel) launch_kernel;
static CUfunction function;
static uint64_t count = 100000, duration_ns, work_steps, kernel_ns;

static uint64_t thread_cpu_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * SECOND_NS + now.tv_nsec;
}

/* A fixed amount of work rather than a wait for the clock, so that a probe's cost shows as a slowdown. */
__attribute__((noinline)) static void work(uint64_t steps) {
    for (uint64_t value = 1; steps--;) {
        value = value * value + 1;
        __asm__ volatile("" : "+r"(value));
    }
}

static uint64_t steps_for_rate(double calls_per_s) {
    const uint64_t steps = 2000000;
    uint64_t best_ns = UINT64_MAX;
    for (int attempt = 0; attempt < 10; attempt++) {
        uint64_t start_ns = thread_cpu_ns();
        work(steps);
        best_ns = min_u64(best_ns, thread_cpu_ns() - start_ns);
    }
    return SECOND_NS / calls_per_s * steps / best_ns;
}

static void *run_round(void *result) {
    void *parameters[] = {&kernel_ns};
    uint64_t calls = 0, errors = 0, start_ns = now_ns(), start_cpu_ns = thread_cpu_ns();
    for (; duration_ns ? calls % CALLS_PER_CLOCK_READ || now_ns() < start_ns + duration_ns : calls < count; calls++) {
        errors += launch_kernel(function, 4, 3, 2, 32, 2, 1, 0, NULL, parameters, NULL) != CUDA_SUCCESS;
        work(work_steps);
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
    printf("{\"calls\": %lu, \"errors\": %lu, \"cpu_ns_per_call\": %.1f, \"wall_ns_per_call\": %.1f, "
           "\"work_steps\": %lu}\n",
           total.calls, total.errors, (double)total.cpu_ns / total.calls, (double)total.wall_ns / total.calls,
           work_steps);
}

int main(int argc, char **argv) {
    static const struct option options[] = {
        {"library", 1, 0, 'l'}, {"threads", 1, 0, 't'}, {"count", 1, 0, 'c'},  {"seconds", 1, 0, 's'}, {"rate", 1, 0,
                                                                                                        'r'},
        {"work", 1, 0, 'w'},    {"kernel", 1, 0, 'k'},  {"kernel-ns", 1, 0, 'n'}, {0}};
    const char *library = "libcuda.so.1", *kernel = "_Z11loop_kernelPf";
    int thread_count = 1;
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        switch (option) {
        case 'l': library = optarg; break;
        case 't': thread_count = atoi(optarg); break;
        case 'c': count = atoll(optarg); break;
        case 's': duration_ns = atof(optarg) * SECOND_NS; break;
        case 'r': work_steps = atof(optarg) > 0 ? steps_for_rate(atof(optarg)) : 0; break;
        case 'w': work_steps = atoll(optarg); break;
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
