/* Launches, and the calls that nvcc's generated code makes to register its kernels. */
#include <stdlib.h>
#include <string.h>

#include "runtime.h"

#define BUCKETS 65536

struct registration {
    const void *key; /* a host function, or a CUkernel whose CUfunction is known */
    const void *image;
    const char *name;
    CUkernel kernel;
    CUfunction function;
    struct registration *next;
};

static struct registration *buckets[BUCKETS];
static __thread cudaLaunchConfig_t pushed;
static bool launch_functions;

__attribute__((constructor)) static void set_up(void) {
    launch_functions = !strcmp(getenv("GPUSIM_LAUNCH") ?: "", "function");
}

static struct registration **bucket_of(const void *key) { return &buckets[(uintptr_t)key / 16 % BUCKETS]; }

static struct registration *find(const void *key) {
    struct registration *found = __atomic_load_n(bucket_of(key), __ATOMIC_ACQUIRE);
    while (found && found->key != key) found = found->next;
    return found;
}

static struct registration *add(struct registration fields) {
    struct registration *added = malloc(sizeof *added), **bucket = bucket_of(fields.key);
    *added = fields;
    while (!__atomic_compare_exchange_n(bucket, &added->next, added, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED)) {}
    return added;
}

/* Takes a host function (CUDA 12) or the handle that __cudaGetKernel gave for it (CUDA 13). Loads lazily. */
static CUkernel kernel_of(const struct call *call, const void *function) {
    struct registration *found = find(function);
    if (!found) return (CUkernel)function;
    CUlibrary library;
    if (!found->kernel && !DRIVER(cuLibraryLoadData)(&library, found->image, NULL, NULL, 0, NULL, NULL, 0))
        DRIVER(cuLibraryGetKernel)(&found->kernel, library, found->name);
    return found->kernel;
}

/* What the driver is given. With GPUSIM_LAUNCH=function that is a handle which the program itself never sees. */
static CUfunction function_of(const struct call *call, const void *function) {
    CUkernel kernel = kernel_of(call, function);
    if (!launch_functions) return (CUfunction)kernel;
    struct registration *found = find(kernel) ?: add((struct registration){.key = kernel, .kernel = kernel});
    if (!found->function) DRIVER(cuKernelGetFunction)(&found->function, kernel);
    return found->function;
}

EXPORT void **__cudaRegisterFatBinary(void *image) { return image; }
EXPORT void __cudaRegisterFatBinaryEnd(void **image) {}
EXPORT void __cudaUnregisterFatBinary(void **image) {}
EXPORT char __cudaInitModule(void **image) { return true; }
EXPORT void __cudaRegisterVar(void **image) {}

EXPORT void __cudaRegisterFunction(void **image, const char *host_function, char *device_function, const char *name) {
    add((struct registration){.key = host_function, .image = image, .name = name});
}

EXPORT cudaError_t __cudaGetKernel(cudaKernel_t *kernel, const void *host_function) {
    return library_status() ?: ANSWER(kernel, kernel_of(&(struct call){0}, host_function));
}

EXPORT unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
    pushed = (cudaLaunchConfig_t){grid, block, shared, stream, NULL, 0};
    return 0;
}

EXPORT cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, cudaStream_t *stream) {
    *grid = pushed.gridDim, *block = pushed.blockDim, *shared = pushed.dynamicSmemBytes, *stream = pushed.stream;
    return cudaSuccess;
}

#define FUNCTION function_of(call, function)
#define SHAPE(grid, block) grid.x, grid.y, grid.z, block.x, block.y, block.z
#define LAUNCH (const void *function, dim3 grid, dim3 block, void **parameters, size_t shared, cudaStream_t stream)

static CUresult launch_configured(struct call *call, const cudaLaunchConfig_t *config, const void *function,
                                  void **parameters) {
    if (!config) return CUDA_ERROR_INVALID_VALUE;
    CUlaunchConfig same = {SHAPE(config->gridDim, config->blockDim), config->dynamicSmemBytes, config->stream, NULL, 0};
    return DRIVER(cuLaunchKernelEx)(&same, FUNCTION, parameters, NULL);
}

TWINS(cudaLaunchKernel, _ptsz, LAUNCH,
      DRIVER(cuLaunchKernel)(FUNCTION, SHAPE(grid, block), shared, stream, parameters, NULL))
TWINS(cudaLaunchCooperativeKernel, _ptsz, LAUNCH,
      DRIVER(cuLaunchCooperativeKernel)(FUNCTION, SHAPE(grid, block), shared, stream, parameters))
TWINS(cudaLaunchKernelExC, _ptsz, (const cudaLaunchConfig_t *config, const void *function, void **parameters),
      launch_configured(call, config, function, parameters))
TWINS(cudaGraphLaunch, _ptsz, (cudaGraphExec_t graph, cudaStream_t stream), DRIVER(cuGraphLaunch)(graph, stream))

/* As in the real library, these only jump to the public function. */
extern __typeof__(cudaLaunchKernel) cudaLaunchKernel_ptsz;
EXPORT cudaError_t __cudaLaunchKernel LAUNCH { return cudaLaunchKernel(function, grid, block, parameters, shared,
                                                                       stream); }
EXPORT cudaError_t __cudaLaunchKernel_ptsz LAUNCH { return cudaLaunchKernel_ptsz(function, grid, block, parameters,
                                                                                 shared, stream); }
