/* What the parts of the simulated runtime share. Driver and runtime give their common errors the same numbers. */
#pragma once
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#undef __CUDA_API_VERSION_INTERNAL
#include <cuda_runtime_api.h>

#define RESULT cudaError_t
#include "../entry.h"

/* library.c */
void *find_in_driver(const char *symbol, bool per_thread);
CUcontext context_of(int device);

/* The driver's function of this name, or its per-thread twin when the call in progress is one. */
#define DRIVER(name)                                                         \
    ({                                                                       \
        static void *found[2];                                               \
        void **known = &found[call->per_thread];                             \
        if (!*known) *known = find_in_driver(#name, call->per_thread);       \
        (__typeof__(&name))*known;                                           \
    })

#define SIZED(size_bytes, ...) (call->bytes = (size_bytes), __VA_ARGS__)
