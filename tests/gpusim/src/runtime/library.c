/* Finding the driver; devices, streams, events and capture. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime.h"

static void *driver;
static void *(*private_entry)(const char *symbol);
static int status = cudaErrorInsufficientDriver;
static __thread cudaError_t last_error;

static void *find_symbol(const char *symbol) { return private_entry ? private_entry(symbol) : dlsym(driver, symbol); }

void *find_in_driver(const char *symbol, bool per_thread) {
    for (int i = 0; per_thread && i < 2; i++) {
        char twin[128];
        snprintf(twin, sizeof twin, "%s%s", symbol, i ? "_ptds" : "_ptsz");
        void *function = find_symbol(twin);
        if (function) return function;
    }
    return find_symbol(symbol);
}

/* GPUSIM_RUNTIME=bypass calls the driver behind its exported symbols; "alone" maps no libcuda at all. */
static void load_driver(void) {
    const char *mode = getenv("GPUSIM_RUNTIME") ?: "";
    bool alone = !strcmp(mode, "alone");
    if (!(driver = dlopen(alone ? "$ORIGIN/libgpusim-model.so" : "libcuda.so.1", RTLD_NOW))) return;
    if (alone || !strcmp(mode, "bypass")) private_entry = dlsym(driver, "gpusimPrivateEntry");
    status = ((__typeof__(&cuInit))find_symbol("cuInit"))(0);
}

int library_status(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_driver);
    return status;
}

void library_failed(int error) { last_error = error; }

EXPORT cudaError_t cudaPeekAtLastError(void) { return last_error; }
EXPORT const char *cudaGetErrorString(cudaError_t error) { return error ? "simulated error" : "no error"; }
EXPORT const char *cudaGetErrorName(cudaError_t error) { return error ? "cudaErrorSimulated" : "cudaSuccess"; }
EXPORT cudaError_t cudaGetLastError(void) { return __atomic_exchange_n(&last_error, cudaSuccess, __ATOMIC_RELAXED); }

CUcontext context_of(int device) {
    const struct call *call = &(struct call){0};
    CUcontext context = NULL;
    DRIVER(cuDevicePrimaryCtxRetain)(&context, device);
    return context;
}

ENTRY(cudaRuntimeGetVersion, (int *version), ANSWER(version, CUDART_VERSION))
ENTRY(cudaDriverGetVersion, (int *version), DRIVER(cuDriverGetVersion)(version))
ENTRY(cudaGetDriverEntryPointByVersion,
      (const char *name, void **function, unsigned version, unsigned long long flags,
       enum cudaDriverEntryPointQueryResult *found),
      DRIVER(cuGetProcAddress_v2)(name, function, version, flags, (void *)found))
ENTRY(cudaGetDeviceCount, (int *count), DRIVER(cuDeviceGetCount)(count))
ENTRY(cudaGetDevice, (int *device), DRIVER(cuCtxGetDevice)(device))
ENTRY(cudaSetDevice, (int device), ({
          CUcontext context = context_of(device);
          context ? DRIVER(cuCtxSetCurrent)(context) : CUDA_ERROR_INVALID_DEVICE;
      }))
ENTRY(cudaDeviceSynchronize, (void), DRIVER(cuCtxSynchronize_v2)(NULL))

ENTRY(cudaStreamCreate, (cudaStream_t *stream), DRIVER(cuStreamCreate)(stream, 0))
ENTRY(cudaStreamCreateWithFlags, (cudaStream_t *stream, unsigned flags), DRIVER(cuStreamCreate)(stream, flags))
ENTRY(cudaStreamCreateWithPriority, (cudaStream_t *stream, unsigned flags, int priority),
      DRIVER(cuStreamCreateWithPriority)(stream, flags, priority))
ENTRY(cudaStreamDestroy, (cudaStream_t stream), DRIVER(cuStreamDestroy_v2)(stream))
TWINS(cudaStreamSynchronize, _ptsz, (cudaStream_t stream), DRIVER(cuStreamSynchronize)(stream))
TWINS(cudaStreamQuery, _ptsz, (cudaStream_t stream), DRIVER(cuStreamQuery)(stream))
TWINS(cudaStreamWaitEvent, _ptsz, (cudaStream_t stream, cudaEvent_t event, unsigned flags),
      DRIVER(cuStreamWaitEvent)(stream, event, flags))

ENTRY(cudaEventCreate, (cudaEvent_t *event), DRIVER(cuEventCreate)(event, 0))
ENTRY(cudaEventCreateWithFlags, (cudaEvent_t *event, unsigned flags), DRIVER(cuEventCreate)(event, flags))
ENTRY(cudaEventDestroy, (cudaEvent_t event), DRIVER(cuEventDestroy_v2)(event))
TWINS(cudaEventRecord, _ptsz, (cudaEvent_t event, cudaStream_t stream), DRIVER(cuEventRecord)(event, stream))
TWINS(cudaEventRecordWithFlags, _ptsz, (cudaEvent_t event, cudaStream_t stream, unsigned flags),
      DRIVER(cuEventRecord)(event, stream))
ENTRY(cudaEventQuery, (cudaEvent_t event), DRIVER(cuEventQuery)(event))
ENTRY(cudaEventSynchronize, (cudaEvent_t event), DRIVER(cuEventSynchronize)(event))

TWINS(cudaStreamBeginCapture, _ptsz, (cudaStream_t stream, enum cudaStreamCaptureMode mode),
      DRIVER(cuStreamBeginCapture_v2)(stream, (CUstreamCaptureMode)mode))
TWINS(cudaStreamBeginCaptureToGraph, _ptsz,
      (cudaStream_t stream, cudaGraph_t graph, const cudaGraphNode_t *after, const cudaGraphEdgeData *edges,
       size_t count,
       enum cudaStreamCaptureMode mode),
      DRIVER(cuStreamBeginCaptureToGraph)(stream, graph, after, (const void *)edges, count, (CUstreamCaptureMode)mode))
TWINS(cudaStreamEndCapture, _ptsz, (cudaStream_t stream, cudaGraph_t *graph), DRIVER(cuStreamEndCapture)(stream, graph))
TWINS(cudaStreamIsCapturing, _ptsz, (cudaStream_t stream, enum cudaStreamCaptureStatus *capture),
      DRIVER(cuStreamIsCapturing)(stream, (void *)capture))
ENTRY(cudaThreadExchangeStreamCaptureMode, (enum cudaStreamCaptureMode *mode), 0)
TWINS(cudaStreamGetCaptureInfo, _ptsz,
      (cudaStream_t stream, enum cudaStreamCaptureStatus *capture, unsigned long long *id, cudaGraph_t *graph,
       const cudaGraphNode_t **after, const cudaGraphEdgeData **edges, size_t *count),
      ((void)ANSWER(id, (uintptr_t)stream), DRIVER(cuStreamIsCapturing)(stream, (void *)capture)))
ENTRY(cudaGraphCreate, (cudaGraph_t *graph, unsigned flags), DRIVER(cuGraphCreate)(graph, flags))
ENTRY(cudaGraphInstantiate, (cudaGraphExec_t *executable, cudaGraph_t graph, unsigned long long flags),
      DRIVER(cuGraphInstantiateWithFlags)(executable, graph, flags))
ENTRY(cudaGraphDestroy, (cudaGraph_t graph), DRIVER(cuGraphDestroy)(graph))
ENTRY(cudaGraphExecDestroy, (cudaGraphExec_t graph), DRIVER(cuGraphExecDestroy)(graph))
