/* Start-up, devices, contexts, and finding entry points by name. */
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "driver.h"

__attribute__((used)) int shutdown_mark; /* read by every entry point's first instruction */
__thread int current_device;
static struct CUctx_st contexts[MAX_GPUS];
static CUresult status = CUDA_ERROR_NOT_INITIALIZED, attach_result;

int library_status(void) { return status; }
void library_failed(int error) {}

static void attach(void) {
    for (int device = 0; device < MAX_GPUS; device++) contexts[device].device = device;
    if (!(attach_result = node_attach())) status = CUDA_SUCCESS;
}

static void *handle_events(void *unused) {
    for (;;) pause();
    return unused;
}

/* A real driver starts a thread of this name in each process that initialises it. */
static void start_event_thread(void) {
    static pid_t started_in;
    pthread_t thread;
    sigset_t all, before;
    if (__atomic_exchange_n(&started_in, getpid(), __ATOMIC_RELAXED) == getpid()) return;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (!pthread_create(&thread, NULL, handle_events, NULL)) pthread_setname_np(thread, "cuda-EvtHandlr");
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static CUresult initialise(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, attach);
    if (!attach_result && env_number("GPUSIM_THREAD", 1)) start_event_thread();
    return attach_result;
}

static CUcontext open_context(CUdevice device) {
    pthread_mutex_lock(&driver_lock);
    node_open_device(device);
    pthread_mutex_unlock(&driver_lock);
    return &contexts[device];
}

/* The newest version of the function that this caller knows, at its exported address, as driver 595 gives it. */
static CUresult find_exported(const char *name, void **function, int version, cuuint64_t flags) {
    bool v2_is_new = !strcmp(name, "cuCtxSynchronize") || strstr(name, "BatchAsync");
    const char *versions[] = {"_v2", ""}, *twins[] = {"_ptsz", "_ptds", ""};
    Dl_info self;
    dladdr(&status, &self);
    void *library = dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    *function = NULL;
    for (int v = v2_is_new && version < 13000; v < 2; v++)
        for (int t = flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM ? 0 : 2; t < 3 && !*function; t++) {
            char symbol[128];
            snprintf(symbol, sizeof symbol, "%s%s%s", name, versions[v], twins[t]);
            if (find_entry(symbol)) *function = dlsym(library, symbol);
        }
    return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

/* The function behind an exported symbol, for a runtime that bypasses the symbols. */
EXPORT void *gpusimPrivateEntry(const char *symbol) {
    struct entry_point *entry = find_entry(symbol);
    return entry ? entry->body : NULL;
}

#define ON_DEVICE(result) (device >= 0 && device < device_count ? (result) : CUDA_ERROR_INVALID_DEVICE)

RAW_ENTRY(cuInit, (unsigned flags), initialise())
RAW_ENTRY(cuDriverGetVersion, (int *version), ANSWER(version, CUDA_VERSION))
RAW_ENTRY(cuGetProcAddress, (const char *name, void **function, int version, cuuint64_t flags),
          find_exported(name, function, version, flags))
RAW_ENTRY(cuGetProcAddress_v2,
          (const char *name, void **function, int version, cuuint64_t flags, CUdriverProcAddressQueryResult *found), ({
              bool missing = find_exported(name, function, version, flags);
              if (found) *found = missing ? CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND : CU_GET_PROC_ADDRESS_SUCCESS;
              CUDA_SUCCESS;
          }))

ENTRY(cuDeviceGetCount, (int *count), ANSWER(count, device_count))
ENTRY(cuDeviceGet, (CUdevice *result, int device), ON_DEVICE(ANSWER(result, device)))
ENTRY(cuDeviceGetName, (char *name, int size, CUdevice device), ON_DEVICE((snprintf(name, size, GPU_NAME), 0)))
ENTRY(cuDeviceTotalMem_v2, (size_t *size, CUdevice device), ON_DEVICE(ANSWER(size, node_gpu(device)->memory_bytes)))
ENTRY(cuDevicePrimaryCtxRetain, (CUcontext *context, CUdevice device), ON_DEVICE(ANSWER(context, open_context(device))))
ENTRY(cuDevicePrimaryCtxRelease_v2, (CUdevice device), ON_DEVICE(0))
ENTRY(cuDevicePrimaryCtxGetState, (CUdevice device, unsigned *flags, int *active),
      ON_DEVICE(ANSWER(flags, 0) ?: ANSWER(active, 1)))
ENTRY(cuCtxCreate_v2, (CUcontext *context, unsigned flags, CUdevice device),
      ON_DEVICE(ANSWER(context, open_context(current_device = device))))
ENTRY(cuCtxSetCurrent, (CUcontext context), (current_device = context ? context->device : 0, 0))
ENTRY(cuCtxGetCurrent, (CUcontext *context), ANSWER(context, &contexts[current_device]))
ENTRY(cuCtxGetDevice, (CUdevice *device), ANSWER(device, current_device))
