/* What the parts of the simulated NVML share. */
#pragma once
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#pragma GCC visibility push(default)
#include <nvml.h>
#pragma GCC visibility pop

#include "../state.h"

/* Defined in assembly, so that the compiler cannot take the initial zeros for constants. */
extern const struct state node_state __attribute__((visibility("hidden")));

#define GPU(device) ((const struct gpu *)(device))
#define GPU_INDEX(device) ((unsigned)(GPU(device) - node_state.gpus))

/* library.c */
nvmlReturn_t check_device(nvmlDevice_t device, const char *function);
bool is_client_of(nvmlDevice_t device, int slot);
unsigned visible_pid(int slot);

#define CHECK(device)                                          \
    do {                                                       \
        nvmlReturn_t refusal = check_device(device, __func__); \
        if (refusal) return refusal;                           \
    } while (0)

#define EACH_CLIENT(device, slot) \
    for (int slot = 0; slot < MAX_CLIENTS; slot++) \
        if (is_client_of(device, slot))

/* Defines a function that stores one value. */
#define QUERY(name, type, value)                           \
    nvmlReturn_t name(nvmlDevice_t device, type *result) { \
        CHECK(device);                                     \
        if (!result) return NVML_ERROR_INVALID_ARGUMENT;   \
        *result = (value);                                 \
        return NVML_SUCCESS;                               \
    }
