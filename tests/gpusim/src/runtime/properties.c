/* What a framework asks about the device and its kernels before it launches them. The limits are an A100's. */
#include "runtime.h"

static const struct cudaDeviceProp limits = {
    .major = 8, .minor = 0, .multiProcessorCount = 108, .warpSize = 32,
    .maxThreadsPerBlock = 1024, .maxThreadsPerMultiProcessor = 2048, .maxBlocksPerMultiProcessor = 32,
    .maxThreadsDim = {1024, 1024, 64}, .maxGridSize = {INT32_MAX, 65535, 65535},
    .sharedMemPerBlock = 48 << 10, .sharedMemPerBlockOptin = 163 << 10, .sharedMemPerMultiprocessor = 164 << 10,
    .regsPerBlock = 65536, .regsPerMultiprocessor = 65536, .l2CacheSize = 40 << 20, .unifiedAddressing = 1,
};

static CUresult describe(struct call *call, struct cudaDeviceProp *properties, int device) {
    return ANSWER(properties, limits) ?: DRIVER(cuDeviceGetName)(properties->name, sizeof properties->name, device)
                                      ?: DRIVER(cuDeviceTotalMem_v2)(&properties->totalGlobalMem, device);
}

static int attribute_value(enum cudaDeviceAttr attribute) {
    switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: return limits.major;
    case cudaDevAttrComputeCapabilityMinor: return limits.minor;
    case cudaDevAttrMultiProcessorCount: return limits.multiProcessorCount;
    case cudaDevAttrWarpSize: return limits.warpSize;
    case cudaDevAttrMaxThreadsPerBlock: return limits.maxThreadsPerBlock;
    case cudaDevAttrMaxThreadsPerMultiProcessor: return limits.maxThreadsPerMultiProcessor;
    case cudaDevAttrMaxGridDimX: return limits.maxGridSize[0];
    case cudaDevAttrMaxSharedMemoryPerBlock: return limits.sharedMemPerBlock;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return limits.sharedMemPerBlockOptin;
    default: return 0;
    }
}

static CUresult describe_pointer(struct call *call, struct cudaPointerAttributes *attributes, const void *pointer) {
    CUmemorytype type = 0; /* the two enumerations agree, and the runtime calls pageable memory 0 */
    DRIVER(cuPointerGetAttribute)(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (CUdeviceptr)pointer);
    return ANSWER(attributes, ((struct cudaPointerAttributes){.type = (enum cudaMemoryType)type}));
}

#define RESIDENT_BLOCKS(threads) ((threads) > 0 ? limits.maxThreadsPerMultiProcessor / (threads) : 0)

ENTRY(cudaGetDeviceProperties, (struct cudaDeviceProp *properties, int device), describe(call, properties, device))
ENTRY(cudaDeviceGetAttribute, (int *value, enum cudaDeviceAttr attribute, int device),
      ANSWER(value, attribute_value(attribute)))
ENTRY(cudaDeviceGetStreamPriorityRange, (int *least, int *greatest), ANSWER(least, 0) ?: ANSWER(greatest, -5))
ENTRY(cudaPointerGetAttributes, (struct cudaPointerAttributes *attributes, const void *pointer),
      describe_pointer(call, attributes, pointer))
ENTRY(cudaFuncGetAttributes, (struct cudaFuncAttributes *attributes, const void *function),
      ANSWER(attributes, ((struct cudaFuncAttributes){.maxThreadsPerBlock = limits.maxThreadsPerBlock, .numRegs = 32,
                                                      .ptxVersion = 80, .binaryVersion = 80})))
ENTRY(cudaFuncSetAttribute, (const void *function, enum cudaFuncAttribute attribute, int value), 0)
ENTRY(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags,
      (int *blocks, const void *function, int threads, size_t shared, unsigned flags),
      ANSWER(blocks, RESIDENT_BLOCKS(threads)))
ENTRY(cudaOccupancyMaxActiveBlocksPerMultiprocessor, (int *blocks, const void *function, int threads, size_t shared),
      ANSWER(blocks, RESIDENT_BLOCKS(threads)))
