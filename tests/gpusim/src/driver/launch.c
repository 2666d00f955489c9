/* Modules, kernels and every way to launch them. */
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

#define HANDLE_MAGIC 0x6b65726e656c0001ULL

/* The kernels of a module whose image is this string last as many ns as their first parameter, a uint64_t. */
#define TIMED_IMAGE "gpusim"

struct module {
    bool timed;
};

/* A CUfunction or a CUkernel. Where the name's pointer lies in a real one is not public, so a tracer must search. */
struct handle {
    uint64_t magic;
    const struct module *module;
    uintptr_t kernel; /* the address, XORed with `disguise` */
    uint64_t attributes[4];
    const char *name;
};

struct kernel {
    char *name;
    uint64_t launches;
    struct handle *as_function, *as_kernel;
    struct kernel *next;
};

struct CUgraphExec_st {
    struct CUgraph_st graph;
};

static struct kernel *kernels;
static void *kernels_by_name;
static uint64_t default_duration_ns;
static bool name_in_handle;
static uintptr_t disguise;

/* With GPUSIM_NAMES=nested a name is two pointers away from its handle, and with "hidden" no pointer leads to it. */
__attribute__((constructor)) static void set_up(void) {
    const char *names = getenv("GPUSIM_NAMES") ?: "";
    disguise = strcmp(names, "hidden") ? 0 : UINTPTR_MAX;
    name_in_handle = !disguise && strcmp(names, "nested");
    default_duration_ns = env_number("GPUSIM_KERNEL_NS", 0);
}

static struct kernel *kernel_of(const struct handle *handle) { return (struct kernel *)(handle->kernel ^ disguise); }

static void *load(const void *image) {
    static struct module timed = {true}, untimed = {false};
    return image && !strncmp(image, TIMED_IMAGE, sizeof TIMED_IMAGE) ? &timed : &untimed;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const struct kernel *)a)->name, ((const struct kernel *)b)->name);
}

static struct handle *new_handle(const struct module *module, struct kernel *kernel) {
    struct handle *handle = malloc(sizeof *handle);
    *handle = (struct handle){.magic = HANDLE_MAGIC, .module = module, .kernel = (uintptr_t)kernel ^ disguise,
                              .name = name_in_handle ? kernel->name : NULL};
    return handle;
}

/* Every module has a kernel of every name. */
static struct kernel *look_up(const void *module, const char *name) {
    pthread_mutex_lock(&driver_lock);
    struct kernel **found = tsearch(&(struct kernel){.name = (char *)name}, &kernels_by_name, compare_names);
    if (!(*found)->as_function) {
        struct kernel *kernel = *found = malloc(sizeof *kernel);
        *kernel = (struct kernel){.name = strdup(name), .next = kernels};
        kernel->as_function = new_handle(module, kernel);
        kernel->as_kernel = new_handle(module, kernel);
        kernels = kernel;
    }
    struct kernel *kernel = *found;
    pthread_mutex_unlock(&driver_lock);
    return kernel;
}

static struct handle *checked(void *handle) {
    return handle && ((struct handle *)handle)->magic == HANDLE_MAGIC ? handle : NULL;
}

static CUresult launch(struct call *call, const CUlaunchConfig *config, CUfunction function, void **parameters) {
    struct handle *handle = checked(function);
    if (!handle || !config) return call->error ?: config ? CUDA_ERROR_INVALID_HANDLE : CUDA_ERROR_INVALID_VALUE;
    uint64_t threads = (uint64_t)config->blockDimX * config->blockDimY * config->blockDimZ;
    bool fits = config->gridDimX && config->gridDimY && config->gridDimZ && threads && threads <= 1024;
    CUresult result = call->error ?: fits ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    if (!result) {
        uint64_t duration_ns = handle->module->timed && parameters ? *(uint64_t *)parameters[0] : default_duration_ns;
        enqueue(call, stream_of(call, config->hStream), (struct work){.is_kernel = true, .duration_ns = duration_ns});
    }
    if (!call->captured) ADD(kernel_of(handle)->launches, 1);
    return result;
}

static CUresult instantiate(CUgraphExec *executable, CUgraph graph) {
    if (!executable || !graph) return CUDA_ERROR_INVALID_VALUE;
    *executable = malloc(sizeof **executable);
    (*executable)->graph = *graph;
    return CUDA_SUCCESS;
}

static CUresult launch_graph(struct call *call, CUgraphExec executable, CUstream stream) {
    if (!executable) return CUDA_ERROR_INVALID_VALUE;
    enqueue(call, stream, (struct work){.is_kernel = true, .duration_ns = executable->graph.kernel_ns});
    enqueue(call, stream, (struct work){.duration_ns = executable->graph.copy_ns});
    return CUDA_SUCCESS;
}

/* JSON: launches by kernel name, failed ones included and captured ones not. Valid until this thread asks again. */
EXPORT const char *gpusimKernels(void) {
    static __thread char *text;
    size_t size;
    free(text);
    FILE *out = open_memstream(&text, &size);
    fputc('{', out);
    for (const struct kernel *kernel = kernels; kernel; kernel = kernel->next) {
        fputc('"', out);
        for (const unsigned char *c = (unsigned char *)kernel->name; *c; c++)
            fprintf(out, *c < ' ' || *c == '"' || *c == '\\' ? "\\u%04x" : "%c", *c);
        fprintf(out, "\": %lu%s", kernel->launches, kernel->next ? "," : "");
    }
    fputc('}', out);
    fclose(out);
    return text;
}

#define SHAPE \
    unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz, unsigned shared, CUstream stream
#define CONFIG (&(CUlaunchConfig){gx, gy, gz, bx, by, bz, shared, stream, NULL, 0})
#define NAMED(result) (module && name ? (result) : CUDA_ERROR_INVALID_VALUE)

RAW_TWINS(cuLaunchKernel, _ptsz, (CUfunction function, SHAPE, void **parameters, void **extra),
          launch(call, CONFIG, function, parameters))
RAW_TWINS(cuLaunchCooperativeKernel, _ptsz, (CUfunction function, SHAPE, void **parameters),
          launch(call, CONFIG, function, parameters))
RAW_TWINS(cuLaunchKernelEx, _ptsz, (const CUlaunchConfig *config, CUfunction function, void **parameters, void **extra),
          launch(call, config, function, parameters))
TWINS(cuGraphLaunch, _ptsz, (CUgraphExec graph, CUstream stream), launch_graph(call, graph, stream_of(call, stream)))
ENTRY(cuGraphInstantiateWithFlags, (CUgraphExec *executable, CUgraph graph, unsigned long long flags),
      instantiate(executable, graph))

ENTRY(cuModuleLoadData, (CUmodule *module, const void *image), ANSWER(module, load(image)))
ENTRY(cuLibraryLoadData,
      (CUlibrary *library, const void *image, CUjit_option *jit, void **jit_values, unsigned jit_count,
       CUlibraryOption *options, void **values, unsigned count),
      ANSWER(library, load(image)))
ENTRY(cuModuleGetFunction, (CUfunction *function, CUmodule module, const char *name),
      NAMED(ANSWER(function, (CUfunction)look_up(module, name)->as_function)))
ENTRY(cuLibraryGetKernel, (CUkernel *kernel, CUlibrary module, const char *name),
      NAMED(ANSWER(kernel, (CUkernel)look_up(module, name)->as_kernel)))
ENTRY(cuKernelGetFunction, (CUfunction *function, CUkernel kernel),
      checked(kernel) ? ANSWER(function, (CUfunction)kernel_of(checked(kernel))->as_function)
                      : CUDA_ERROR_INVALID_HANDLE)
