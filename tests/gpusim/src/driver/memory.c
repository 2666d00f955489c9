/* Allocations, laid out in the address space as a real driver's are, since a tracer infers directions from that. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "driver.h"

#define DEVICE_RANGE_BYTES (256ULL << 30)
#define ALIGNMENT 512
#define ALIGNED(size) (((size) + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT)

enum kind { ON_DEVICE, MANAGED, HOST_PINNED, HOST_REGISTERED };

struct region {
    CUdeviceptr start;
    uint64_t size_bytes;
    enum kind kind;
    int device;
};

static struct region *regions; /* sorted by start */
static size_t region_count;
static CUdeviceptr reservation;

static CUdeviceptr map(uint64_t size_bytes, int protection, int sharing) {
    void *start = mmap(NULL, size_bytes, protection, sharing | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return start == MAP_FAILED ? 0 : (CUdeviceptr)start;
}

static size_t first_ending_after(CUdeviceptr address) {
    size_t low = 0, high = region_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (regions[middle].start + regions[middle].size_bytes > address)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static struct region *region_at(CUdeviceptr address) {
    size_t i = first_ending_after(address);
    return i < region_count && regions[i].start <= address ? &regions[i] : NULL;
}

static void insert(struct region region) {
    size_t i = first_ending_after(region.start);
    regions = realloc(regions, (region_count + 1) * sizeof *regions);
    memmove(regions + i + 1, regions + i, (region_count++ - i) * sizeof *regions);
    regions[i] = region;
}

static CUdeviceptr find_room(int device, uint64_t size_bytes) {
    if (!reservation && !(reservation = map(device_count * DEVICE_RANGE_BYTES, PROT_NONE, MAP_PRIVATE))) return 0;
    CUdeviceptr start = reservation + device * DEVICE_RANGE_BYTES, limit = start + DEVICE_RANGE_BYTES;
    for (size_t i = first_ending_after(start); i < region_count && regions[i].start < start + size_bytes; i++)
        start = ALIGNED(regions[i].start + regions[i].size_bytes);
    return start + size_bytes <= limit ? start : 0;
}

enum place place_of(CUdeviceptr address, int *device) {
    pthread_mutex_lock(&driver_lock);
    const struct region *region = region_at(address);
    enum place place = !region ? PAGEABLE : region->kind <= MANAGED ? DEVICE : PINNED;
    if (region && device) *device = region->device;
    pthread_mutex_unlock(&driver_lock);
    return place;
}

static CUresult describe(void *answer, CUpointer_attribute attribute, CUdeviceptr address) {
    enum place place = place_of(address, NULL);
    if (attribute != CU_POINTER_ATTRIBUTE_MEMORY_TYPE || place == PAGEABLE) return CUDA_ERROR_INVALID_VALUE;
    return ANSWER((CUmemorytype *)answer, place == DEVICE ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST);
}

static CUresult allocate(struct call *call, enum kind kind, void *result, uint64_t size_bytes) {
    if (!result || !size_bytes) return CUDA_ERROR_INVALID_VALUE;
    CUdeviceptr start = 0;
    pthread_mutex_lock(&driver_lock);
    if (kind == HOST_PINNED) {
        start = map(size_bytes, PROT_READ | PROT_WRITE, MAP_SHARED); /* shown as /dev/zero (deleted) */
    } else if (node_take_memory(current_device, size_bytes)) {
        start = kind == MANAGED ? map(size_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE) : find_room(current_device,
                                                                                                   size_bytes);
        if (!start) node_return_memory(current_device, size_bytes);
    }
    if (start) insert((struct region){start, size_bytes, kind, current_device});
    pthread_mutex_unlock(&driver_lock);
    if (!start) return CUDA_ERROR_OUT_OF_MEMORY;
    memcpy(result, &start, sizeof start);
    call->bytes = size_bytes;
    return CUDA_SUCCESS;
}

static CUresult release(enum kind kind, CUdeviceptr start) {
    pthread_mutex_lock(&driver_lock);
    struct region *region = region_at(start);
    bool found = region && region->start == start && (region->kind == MANAGED ? ON_DEVICE : region->kind) == kind;
    if (found) {
        if (kind == ON_DEVICE) node_return_memory(region->device, region->size_bytes);
        if (region->kind == MANAGED || kind == HOST_PINNED) munmap((void *)start, region->size_bytes);
        memmove(region, region + 1, (regions + --region_count - region) * sizeof *region);
    }
    pthread_mutex_unlock(&driver_lock);
    if (found) return CUDA_SUCCESS;
    return kind == HOST_REGISTERED ? CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED : CUDA_ERROR_INVALID_VALUE;
}

static CUresult register_host(struct call *call, CUdeviceptr start, uint64_t size_bytes) {
    if (!start || !size_bytes) return CUDA_ERROR_INVALID_VALUE;
    pthread_mutex_lock(&driver_lock);
    size_t next = first_ending_after(start);
    bool overlaps = next < region_count && regions[next].start < start + size_bytes;
    if (!overlaps) insert((struct region){start, size_bytes, HOST_REGISTERED, current_device});
    pthread_mutex_unlock(&driver_lock);
    call->bytes = size_bytes;
    return overlaps ? CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED : CUDA_SUCCESS;
}

static CUresult report_memory(size_t *free_bytes, size_t *total_bytes) {
    return ANSWER(free_bytes, node_free_bytes(current_device)) ?: ANSWER(total_bytes,
                                                                         node_gpu(current_device)->memory_bytes);
}

ENTRY(cuMemAlloc_v2, (CUdeviceptr *start, size_t size), allocate(call, ON_DEVICE, start, size))
ENTRY(cuMemAllocPitch_v2, (CUdeviceptr *start, size_t *pitch, size_t width, size_t height, unsigned element_bytes),
      ANSWER(pitch, ALIGNED(width)) ?: allocate(call, ON_DEVICE, start, *pitch * height))
ENTRY(cuMemAllocManaged, (CUdeviceptr *start, size_t size, unsigned flags), allocate(call, MANAGED, start, size))
ENTRY(cuMemFree_v2, (CUdeviceptr start), start ? wait_for_device(current_device) ?: release(ON_DEVICE, start) : 0)

TWINS(cuMemAllocAsync, _ptsz, (CUdeviceptr *start, size_t size, CUstream stream),
      allocate(call, ON_DEVICE, start, size))
TWINS(cuMemAllocFromPoolAsync, _ptsz, (CUdeviceptr *start, size_t size, CUmemoryPool pool, CUstream stream),
      allocate(call, ON_DEVICE, start, size))
TWINS(cuMemFreeAsync, _ptsz, (CUdeviceptr start, CUstream stream), release(ON_DEVICE, start))

/* The handle is the address, so a workload can copy to it without mapping it. */
ENTRY(cuMemCreate, (CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *properties,
                    unsigned long long flags),
      allocate(call, ON_DEVICE, handle, size))
ENTRY(cuMemRelease, (CUmemGenericAllocationHandle handle), release(ON_DEVICE, handle))

ENTRY(cuMemAllocHost_v2, (void **start, size_t size), allocate(call, HOST_PINNED, start, size))
ENTRY(cuMemHostAlloc, (void **start, size_t size, unsigned flags), allocate(call, HOST_PINNED, start, size))
ENTRY(cuMemFreeHost, (void *start), release(HOST_PINNED, (CUdeviceptr)start))
ENTRY(cuMemHostRegister_v2, (void *start, size_t size, unsigned flags), register_host(call, (CUdeviceptr)start, size))
ENTRY(cuMemHostUnregister, (void *start), release(HOST_REGISTERED, (CUdeviceptr)start))

ENTRY(cuMemGetInfo_v2, (size_t *free_bytes, size_t *total_bytes), report_memory(free_bytes, total_bytes))
ENTRY(cuPointerGetAttribute, (void *answer, CUpointer_attribute attribute, CUdeviceptr address),
      describe(answer, attribute, address))
