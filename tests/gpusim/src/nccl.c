/* NCCL's collectives. Each returns at once, having launched a kernel that lasts for the transfer and the wait for
 * peers. There are no peers: the workload says how late they are. */
#include <cuda.h>
#include <stdlib.h>

#include "entry.h"

#define UNHANDLED_CUDA_ERROR 1
#define INVALID_ARGUMENT 4
#define LATENCY_NS 20000
#define BYTES_PER_NS 20

struct communicator {
    int size, rank;
    CUmodule module;
};

struct unique_id {
    char bytes[128];
};

static const uint8_t element_bytes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
static uint64_t peer_wait_ns;

int library_status(void) { return 0; }
void library_failed(int error) {}

/* Every collective from now on keeps the GPU waiting this much longer. */
EXPORT void gpusimSetPeerWait(uint64_t duration_ns) { peer_wait_ns = duration_ns; }

static int join(struct communicator **result, int size, int rank) {
    CUmodule module;
    if (cuInit(0) || cuModuleLoadData(&module, "gpusim")) return UNHANDLED_CUDA_ERROR;
    *result = malloc(sizeof **result);
    **result = (struct communicator){size, rank, module};
    return 0;
}

static int run(struct call *call, CUfunction *kernel, const char *name, size_t count, unsigned type,
               struct communicator *group,
               CUstream stream) {
    if (!group || type >= sizeof element_bytes) return INVALID_ARGUMENT;
    if (!*kernel) cuModuleGetFunction(kernel, group->module, name);
    call->bytes = count * element_bytes[type];
    uint64_t duration_ns = LATENCY_NS + call->bytes / BYTES_PER_NS + peer_wait_ns;
    CUlaunchConfig config = {16, 1, 1, 640, 1, 1, 0, stream, NULL, 0};
    return cuLaunchKernelEx(&config, *kernel, (void *[]){&duration_ns}, NULL) ? UNHANDLED_CUDA_ERROR : 0;
}

#define CALL(name, parameters, ...) DEFINE(name, false, parameters, call->error ?: (__VA_ARGS__))
#define COLLECTIVE(name, kernel_name, ...)                                                                \
    static CUfunction kernel_##name;                                                                      \
    CALL(name, (__VA_ARGS__, struct communicator *group, CUstream stream),                                \
         run(call, &kernel_##name, "_Z" kernel_name "24ncclDevKernelArgsStorageILm4096EE", count, type, group, stream))
#define BUFFERS const void *from, void *to, size_t count, unsigned type

COLLECTIVE(ncclAllReduce, "39ncclDevKernel_AllReduce_Sum_f32_RING_LL", BUFFERS, int op)
COLLECTIVE(ncclReduceScatter, "43ncclDevKernel_ReduceScatter_Sum_f32_RING_LL", BUFFERS, int op)
COLLECTIVE(ncclReduce, "36ncclDevKernel_Reduce_Sum_f32_RING_LL", BUFFERS, int op, int root)
COLLECTIVE(ncclAllGather, "31ncclDevKernel_AllGather_RING_LL", BUFFERS)
COLLECTIVE(ncclBroadcast, "31ncclDevKernel_Broadcast_RING_LL", BUFFERS, int root)
COLLECTIVE(ncclBcast, "31ncclDevKernel_Broadcast_RING_LL", void *buffer, size_t count, unsigned type, int root)
COLLECTIVE(ncclAlltoAll, "22ncclDevKernel_SendRecv", BUFFERS)
COLLECTIVE(ncclGather, "22ncclDevKernel_SendRecv", BUFFERS, int root)
COLLECTIVE(ncclScatter, "22ncclDevKernel_SendRecv", BUFFERS, int root)
COLLECTIVE(ncclSend, "22ncclDevKernel_SendRecv", const void *buffer, size_t count, unsigned type, int peer)
COLLECTIVE(ncclRecv, "22ncclDevKernel_SendRecv", void *buffer, size_t count, unsigned type, int peer)

CALL(ncclGetUniqueId, (struct unique_id *id), ANSWER(id, (struct unique_id){"gpusim"}))
CALL(ncclCommInitRank, (struct communicator **group, int size, struct unique_id id, int rank), join(group, size, rank))
CALL(ncclCommCount, (struct communicator *group, int *size), ANSWER(size, group->size))
CALL(ncclCommUserRank, (struct communicator *group, int *rank), ANSWER(rank, group->rank))
CALL(ncclCommDestroy, (struct communicator *group), free(group), 0)
CALL(ncclCommAbort, (struct communicator *group), free(group), 0)
CALL(ncclGroupStart, (void), 0)
CALL(ncclGroupEnd, (void), 0)
