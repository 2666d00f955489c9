/* Launches, and the calls that nvcc's generated code makes to register its kernels. */
#include <stdlib.h>

#include "runtime.h"

#define BUCKETS 65536

struct registration {
    const void *host_function, *image;
    const char *name;
    CUkernel kernel;
    struct registration *next;
};

static struct registration *buckets[BUCKETS];
static __thread cudaLaunchConfig_t pushed;

static struct registration **bucket_of(const void *host_function) {
    return &buckets[(uintptr_t)host_function / 16 % BUCKETS];
}

/* Takes a host function (CUDA 12) or the handle that __cudaGetKernel gave for it (CUDA 13). Loads lazily. */
static CUkernel kernel_of(const struct call *call, const void *function) {
    struct registration *found = *bucket_of(function);
    while (found && found->host_function != function) found = found->next;
    if (!found) return (CUkernel)function;
    CUlibrary library;
    if (!found->kernel && !DRIVER(cuLibraryLoadData)(&library, found->image, NULL, NULL, 0, NULL, NULL, 0))
        DRIVER(cuLibraryGetKernel)(&found->kernel, library, found->name);
    return found->kernel;
}

EXPORT void **__cudaRegisterFatBinary(void *image) { return image; }
EXPORT void __cudaRegisterFatBinaryEnd(void **image) {}
EXPORT void __cudaUnregisterFatBinary(void **image) {}
EXPORT char __cudaInitModule(void **image) { return true; }
EXPORT void __cudaRegisterVar(void **image) {}

EXPORT void __cudaRegisterFunction(void **image, const char *host_function, char *device_function, const char *name) {
    struct registration *added = malloc(sizeof *added), **bucket = bucket_of(host_function);
    *added = (struct registration){host_function, image, name, NULL, *bucket};
    *bucket = added;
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

#define FUNCTION ((CUfunction)kernel_of(call, function))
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
