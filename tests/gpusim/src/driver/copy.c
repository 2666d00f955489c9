/* Copies and memsets. They take time and are counted, but move no data. */
#include <stdio.h>

#include "driver.h"

enum direction { H_TO_D, D_TO_H, D_TO_D, P_TO_P, H_TO_H, DIRECTIONS, INFERRED };

static const struct {
    const char *name;
    uint64_t bytes_per_ns;
} links[DIRECTIONS] = {{"HtoD", 24}, {"DtoH", 24}, {"DtoD", 600}, {"PtoP", 100}, {"HtoH", 10}};

#define PAGEABLE_BYTES_PER_NS 8
#define LATENCY_NS 1500
#define STAGING_BYTES 65536 /* a pageable upload up to this size returns once it is in the driver's buffer */

static struct {
    uint64_t count, bytes, failed_bytes;
} totals[DIRECTIONS];

struct copy {
    enum direction direction;
    CUdeviceptr to, from;
    uint64_t size_bytes;
};

static enum direction direction_of(struct copy copy) {
    if (copy.direction != INFERRED) return copy.direction;
    int to_device = 0, from_device = 0;
    bool to_gpu = place_of(copy.to, &to_device) == DEVICE, from_gpu = place_of(copy.from, &from_device) == DEVICE;
    if (to_gpu && from_gpu) return to_device == from_device ? D_TO_D : P_TO_P;
    return to_gpu ? H_TO_D : from_gpu ? D_TO_H : H_TO_H;
}

/* One copy of a call, which counts once however many it makes, under the direction of its first. */
static CUresult copy_part(struct call *call, struct copy copy, CUstream handle, bool synchronous, bool first) {
    enum direction direction = direction_of(copy);
    CUresult result = call->error ?: copy.to && copy.from ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    if (!result) {
        CUstream stream = stream_of(call, handle);
        bool up = direction == H_TO_D, down = direction == D_TO_H;
        bool pageable = (up || down) && place_of(up ? copy.from : copy.to, NULL) == PAGEABLE;
        uint64_t rate = pageable ? PAGEABLE_BYTES_PER_NS : links[direction].bytes_per_ns;
        enqueue(call, stream,
                (struct work){false, LATENCY_NS + copy.size_bytes / rate, up * copy.size_bytes,
                              down * copy.size_bytes});
        if (call->captured) return CUDA_SUCCESS;
        bool involves_host = direction != D_TO_D && direction != P_TO_P;
        if ((synchronous && involves_host) || (pageable && (down || copy.size_bytes > STAGING_BYTES)))
            wait_until(stream->done_ns);
        call->bytes += copy.size_bytes;
    }
    ADD(totals[direction].count, first);
    ADD(*(result ? &totals[direction].failed_bytes : &totals[direction].bytes), copy.size_bytes);
    return result;
}

static CUresult copy_batch(struct call *call, CUdeviceptr *to, CUdeviceptr *from, size_t *sizes, size_t count,
                           CUstream stream) {
    CUresult result = count && to && from && sizes ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    if (result) return result;
    for (size_t i = 0; i < count; i++)
        result = copy_part(call, (struct copy){INFERRED, to[i], from[i], sizes[i]}, stream, false, i == 0) ?: result;
    return result;
}

static CUresult copy_3d_batch(struct call *call, CUDA_MEMCPY3D_BATCH_OP *ops, size_t count, CUstream stream) {
    CUresult result = count && ops ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    if (result) return result;
    for (size_t i = 0; i < count; i++) {
        CUextent3D extent = ops[i].extent;
        struct copy copy = {INFERRED, ops[i].dst.op.ptr.ptr, ops[i].src.op.ptr.ptr,
                            extent.width * extent.height * extent.depth};
        result = copy_part(call, copy, stream, false, i == 0) ?: result;
    }
    return result;
}

static CUresult fill(struct call *call, CUdeviceptr to, uint64_t size_bytes, CUstream stream) {
    if (!to) return CUDA_ERROR_INVALID_VALUE;
    call->bytes = size_bytes;
    enqueue(call, stream_of(call, stream),
            (struct work){.duration_ns = LATENCY_NS + size_bytes / links[D_TO_D].bytes_per_ns});
    return CUDA_SUCCESS;
}

/* JSON: copies by direction. Valid until this thread asks again. */
EXPORT const char *gpusimCopies(void) {
    static __thread char text[1024];
    char *end = text;
    for (int i = 0; i < DIRECTIONS; i++)
        end += sprintf(end, "%c\"%s\": {\"count\": %lu, \"bytes\": %lu, \"failed_bytes\": %lu}", i ? ',' : '{',
                       links[i].name, totals[i].count, totals[i].bytes, totals[i].failed_bytes);
    sprintf(end, "}");
    return text;
}

#define LIST(...) __VA_ARGS__
#define LINEAR(direction) ((struct copy){direction, (CUdeviceptr)to, (CUdeviceptr)from, size})
#define SIDE(side) (p->side##MemoryType == CU_MEMORYTYPE_HOST ? (CUdeviceptr)p->side##Host : p->side##Device)
#define BOX(direction, depth) \
    (p ? (struct copy){direction, SIDE(dst), SIDE(src), p->WidthInBytes * p->Height * (depth)} : (struct copy){.to = 0})

/* A row gives four symbols: the blocking and the asynchronous form, each with its per-thread twin. */
#define COPY(blocking, asynchronous, parameters, copy)                                  \
    RAW_TWINS(blocking, _ptds, parameters, copy_part(call, copy, NULL, true, true))     \
    RAW_TWINS(asynchronous, _ptsz, (LIST parameters, CUstream stream), copy_part(call, copy, stream, false, true))
#define FILL(blocking, asynchronous, parameters, size_bytes)              \
    TWINS(blocking, _ptds, parameters, fill(call, to, size_bytes, NULL))  \
    TWINS(asynchronous, _ptsz, (LIST parameters, CUstream stream), fill(call, to, size_bytes, stream))

COPY(cuMemcpy, cuMemcpyAsync, (CUdeviceptr to, CUdeviceptr from, size_t size), LINEAR(INFERRED))
COPY(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, (CUdeviceptr to, const void *from, size_t size), LINEAR(H_TO_D))
COPY(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, (void *to, CUdeviceptr from, size_t size), LINEAR(D_TO_H))
COPY(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, (CUdeviceptr to, CUdeviceptr from, size_t size), LINEAR(D_TO_D))
COPY(cuMemcpyPeer, cuMemcpyPeerAsync,
     (CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context, size_t size), LINEAR(P_TO_P))
COPY(cuMemcpy2D_v2, cuMemcpy2DAsync_v2, (const CUDA_MEMCPY2D *p), BOX(INFERRED, 1))
COPY(cuMemcpy3D_v2, cuMemcpy3DAsync_v2, (const CUDA_MEMCPY3D *p), BOX(INFERRED, p->Depth))
COPY(cuMemcpy3DPeer, cuMemcpy3DPeerAsync, (const CUDA_MEMCPY3D_PEER *p), BOX(P_TO_P, p->Depth))
RAW_TWINS(cuMemcpy2DUnaligned_v2, _ptds, (const CUDA_MEMCPY2D *p), copy_part(call, BOX(INFERRED, 1), NULL, true, true))

#define BATCH CUdeviceptr *to, CUdeviceptr *from, size_t *sizes, size_t count, CUmemcpyAttributes *attributes, \
              size_t *attribute_starts, size_t attribute_count
RAW_TWINS(cuMemcpyBatchAsync, _ptsz, (BATCH, size_t *failed, CUstream stream),
          copy_batch(call, to, from, sizes, count, stream))
RAW_TWINS(cuMemcpyBatchAsync_v2, _ptsz, (BATCH, CUstream stream), copy_batch(call, to, from, sizes, count, stream))
RAW_TWINS(cuMemcpy3DBatchAsync, _ptsz,
          (size_t count, CUDA_MEMCPY3D_BATCH_OP *ops, size_t *failed, unsigned long long flags, CUstream stream),
          copy_3d_batch(call, ops, count, stream))
RAW_TWINS(cuMemcpy3DBatchAsync_v2, _ptsz,
          (size_t count, CUDA_MEMCPY3D_BATCH_OP *ops, unsigned long long flags, CUstream stream),
          copy_3d_batch(call, ops, count, stream))

#define FILLS(bits, type)                                                                                            \
    FILL(cuMemsetD##bits##_v2, cuMemsetD##bits##Async,                                                           \
         (CUdeviceptr to, type value, size_t count), count * sizeof value)                                           \
    FILL(cuMemsetD2D##bits##_v2, cuMemsetD2D##bits##Async,                                                           \
         (CUdeviceptr to, size_t pitch, type value, size_t width, size_t height), width * height * sizeof value)

FILLS(8, unsigned char)
FILLS(16, unsigned short)
FILLS(32, unsigned)
