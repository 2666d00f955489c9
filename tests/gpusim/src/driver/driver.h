/* What the parts of the simulated driver share. They call each other here, never through an exported symbol. */
#pragma once
#define __CUDA_API_VERSION_INTERNAL /* declares every version of a function under its own name */
#include <cuda.h>
#include <pthread.h>

#define DRIVER_PROLOGUE
#define RESULT CUresult
#include "../entry.h"
#include "../state.h"

#define QUEUE_DEPTH 1024

struct CUctx_st {
    int device;
};

struct CUgraph_st {
    uint64_t kernel_ns, copy_ns;
};

struct CUstream_st {
    int device;
    CUgraph capture;
    uint64_t done_ns, submitted;
    uint64_t end_ns[QUEUE_DEPTH];
};

struct work {
    bool is_kernel;
    uint64_t duration_ns, to_gpu_bytes, from_gpu_bytes;
};

/* Guards the streams, the allocations and this process's part of the node's state. Never held while waiting. */
extern pthread_mutex_t driver_lock;

/* node.c. A "device" is a CUDA ordinal; a "gpu" is the node's minor number. */
extern int device_count;
CUresult node_attach(void);
struct gpu *node_gpu(int device);
void node_open_device(int device);
uint64_t node_free_bytes(int device);
bool node_take_memory(int device, uint64_t size_bytes);
void node_return_memory(int device, uint64_t size_bytes);
void node_book_kernel(int device, struct span span, uint64_t now);
void node_book_copy(int device, const struct work *work, uint64_t at_ns, uint64_t now);

/* device.c */
extern __thread int current_device;

/* queue.c */
CUstream stream_of(const struct call *call, CUstream handle);
void enqueue(struct call *call, CUstream stream, struct work work);
EXPORT void gpusimSetNextDuration(int64_t duration_ns);
void wait_until(uint64_t time_ns);
CUresult wait_for_device(int device);

/* memory.c */
enum place { PAGEABLE, PINNED, DEVICE };
enum place place_of(CUdeviceptr address, int *device);
