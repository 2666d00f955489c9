/* Allocations, copies and memsets, each passed to the driver function that matches it. */
#include "runtime.h"

#define ADDRESS(pointer) ((CUdeviceptr)(pointer))
#define VOLUME(extent) ((extent).width * (extent).height * (extent).depth)

/* Calls the asynchronous form when there is a stream. */
#define EITHER(blocking, asynchronous, ...) \
    (stream ? DRIVER(asynchronous)(__VA_ARGS__, *stream) : DRIVER(blocking)(__VA_ARGS__))

static CUresult copy(struct call *call, cudaStream_t *stream, void *to, const void *from, size_t size,
                     enum cudaMemcpyKind kind) {
    call->bytes = size;
    switch (kind) {
    case cudaMemcpyHostToDevice: return EITHER(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, ADDRESS(to), from, size);
    case cudaMemcpyDeviceToHost: return EITHER(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, to, ADDRESS(from), size);
    case cudaMemcpyDeviceToDevice: return EITHER(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, ADDRESS(to), ADDRESS(from),
                                                 size);
    default: return EITHER(cuMemcpy, cuMemcpyAsync, ADDRESS(to), ADDRESS(from), size);
    }
}

static CUmemorytype memory_type(enum cudaMemcpyKind kind, bool is_source) {
    if (kind == cudaMemcpyDefault) return CU_MEMORYTYPE_UNIFIED;
    enum cudaMemcpyKind across = is_source ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost;
    bool on_host = kind == cudaMemcpyHostToHost || kind == across;
    return on_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
}

#define SIDES(kind, to, to_pitch, from, from_pitch)                                                                  \
    .srcMemoryType = memory_type(kind, true), .srcHost = from, .srcDevice = ADDRESS(from), .srcPitch = from_pitch,   \
    .dstMemoryType = memory_type(kind, false), .dstHost = to, .dstDevice = ADDRESS(to), .dstPitch = to_pitch
#define BOX(kind, p)                                                             \
    SIDES(kind, p->dstPtr.ptr, p->dstPtr.pitch, p->srcPtr.ptr, p->srcPtr.pitch), \
    .WidthInBytes = p->extent.width, .Height = p->extent.height, .Depth = p->extent.depth

static CUresult copy_2d(struct call *call, cudaStream_t *stream, void *to, size_t to_pitch, const void *from,
                        size_t from_pitch,
                        size_t width, size_t height, enum cudaMemcpyKind kind) {
    CUDA_MEMCPY2D same = {SIDES(kind, to, to_pitch, from, from_pitch), .WidthInBytes = width, .Height = height};
    return SIZED(width * height, EITHER(cuMemcpy2DUnaligned_v2, cuMemcpy2DAsync_v2, &same));
}

static CUresult copy_3d(struct call *call, cudaStream_t *stream, const struct cudaMemcpy3DParms *p) {
    if (!p) return CUDA_ERROR_INVALID_VALUE;
    CUDA_MEMCPY3D same = {BOX(p->kind, p)};
    return SIZED(VOLUME(p->extent), EITHER(cuMemcpy3D_v2, cuMemcpy3DAsync_v2, &same));
}

static CUresult copy_3d_peer(struct call *call, cudaStream_t *stream, const struct cudaMemcpy3DPeerParms *p) {
    if (!p) return CUDA_ERROR_INVALID_VALUE;
    CUDA_MEMCPY3D_PEER same = {BOX(cudaMemcpyDeviceToDevice, p), .srcContext = context_of(p->srcDevice),
                               .dstContext = context_of(p->dstDevice)};
    return SIZED(VOLUME(p->extent), EITHER(cuMemcpy3DPeer, cuMemcpy3DPeerAsync, &same));
}

static CUresult copy_peer(struct call *call, cudaStream_t *stream, void *to, int to_device, const void *from,
                          int from_device,
                          size_t size) {
    return SIZED(size, EITHER(cuMemcpyPeer, cuMemcpyPeerAsync, ADDRESS(to), context_of(to_device), ADDRESS(from),
                              context_of(from_device), size));
}

static CUresult fill(struct call *call, cudaStream_t *stream, void *to, int value, size_t size) {
    return SIZED(size, EITHER(cuMemsetD8_v2, cuMemsetD8Async, ADDRESS(to), value, size));
}

static CUresult fill_2d(struct call *call, cudaStream_t *stream, void *to, size_t pitch, int value, size_t width,
                        size_t height) {
    return SIZED(width * height, EITHER(cuMemsetD2D8_v2, cuMemsetD2D8Async, ADDRESS(to), pitch, value, width, height));
}

/* A row gives four symbols: the blocking and the asynchronous form, each with its per-thread twin. */
#define LIST(...) __VA_ARGS__
#define FORMS(name, parameters, function, ...)                         \
    TWINS(name, _ptds, parameters, function(call, NULL, __VA_ARGS__))  \
    TWINS(name##Async, _ptsz, (LIST parameters, cudaStream_t stream), function(call, &stream, __VA_ARGS__))

FORMS(cudaMemcpy, (void *to, const void *from, size_t size, enum cudaMemcpyKind kind), copy, to, from, size, kind)
FORMS(cudaMemcpyToSymbol, (const void *symbol, const void *from, size_t size, size_t offset, enum cudaMemcpyKind kind),
      copy, (char *)symbol + offset, from, size, kind)
FORMS(cudaMemcpyFromSymbol, (void *to, const void *symbol, size_t size, size_t offset, enum cudaMemcpyKind kind),
      copy, to, (char *)symbol + offset, size, kind)
FORMS(cudaMemcpyPeer, (void *to, int to_device, const void *from, int from_device, size_t size),
      copy_peer, to, to_device, from, from_device, size)
FORMS(cudaMemcpy2D,
      (void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width, size_t height,
       enum cudaMemcpyKind kind),
      copy_2d, to, to_pitch, from, from_pitch, width, height, kind)
FORMS(cudaMemcpy3D, (const struct cudaMemcpy3DParms *p), copy_3d, p)
FORMS(cudaMemcpy3DPeer, (const struct cudaMemcpy3DPeerParms *p), copy_3d_peer, p)
FORMS(cudaMemset, (void *to, int value, size_t size), fill, to, value, size)
FORMS(cudaMemset2D, (void *to, size_t pitch, int value, size_t width, size_t height), fill_2d, to, pitch, value, width,
      height)
FORMS(cudaMemset3D, (struct cudaPitchedPtr to, int value, struct cudaExtent extent),
      fill_2d, to.ptr, to.pitch, value, extent.width, extent.height * extent.depth)

TWINS(cudaMemcpyBatchAsync, _ptsz,
      (void *const *to, const void *const *from, const size_t *sizes, size_t count,
       struct cudaMemcpyAttributes *attributes,
       size_t *starts, size_t attribute_count, cudaStream_t stream), ({
          for (size_t i = 0; sizes && i < count; i++) call->bytes += sizes[i];
          DRIVER(cuMemcpyBatchAsync_v2)((void *)to, (void *)from, (void *)sizes, count, (void *)attributes, starts,
                                        attribute_count, stream);
      }))
TWINS(cudaMemcpy3DBatchAsync, _ptsz,
      (size_t count, struct cudaMemcpy3DBatchOp *ops, unsigned long long flags, cudaStream_t stream), ({
          for (size_t i = 0; ops && i < count; i++) call->bytes += VOLUME(ops[i].extent);
          DRIVER(cuMemcpy3DBatchAsync_v2)(count, (void *)ops, flags, stream);
      }))

ENTRY(cudaMalloc, (void **start, size_t size), SIZED(size, DRIVER(cuMemAlloc_v2)((void *)start, size)))
ENTRY(cudaMallocPitch, (void **start, size_t *pitch, size_t width, size_t height),
      DRIVER(cuMemAllocPitch_v2)((void *)start, pitch, width, height, 4) ?: SIZED(*pitch * height, 0))
ENTRY(cudaMallocManaged, (void **start, size_t size, unsigned flags),
      SIZED(size, DRIVER(cuMemAllocManaged)((void *)start, size, flags)))
ENTRY(cudaFree, (void *start), start ? DRIVER(cuMemFree_v2)(ADDRESS(start)) : 0)
TWINS(cudaMallocAsync, _ptsz, (void **start, size_t size, cudaStream_t stream),
      SIZED(size, DRIVER(cuMemAllocAsync)((void *)start, size, stream)))
TWINS(cudaMallocFromPoolAsync, _ptsz, (void **start, size_t size, cudaMemPool_t pool, cudaStream_t stream),
      SIZED(size, DRIVER(cuMemAllocFromPoolAsync)((void *)start, size, pool, stream)))
TWINS(cudaFreeAsync, _ptsz, (void *start, cudaStream_t stream), DRIVER(cuMemFreeAsync)(ADDRESS(start), stream))
ENTRY(cudaMallocHost, (void **start, size_t size), SIZED(size, DRIVER(cuMemHostAlloc)(start, size, 0)))
ENTRY(cudaHostAlloc, (void **start, size_t size, unsigned flags),
      SIZED(size, DRIVER(cuMemHostAlloc)(start, size, flags)))
ENTRY(cudaFreeHost, (void *start), DRIVER(cuMemFreeHost)(start))
ENTRY(cudaHostRegister, (void *start, size_t size, unsigned flags),
      SIZED(size, DRIVER(cuMemHostRegister_v2)(start, size, flags)))
ENTRY(cudaHostUnregister, (void *start), DRIVER(cuMemHostUnregister)(start))
ENTRY(cudaMemGetInfo, (size_t *free_bytes, size_t *total_bytes), DRIVER(cuMemGetInfo_v2)(free_bytes, total_bytes))
