/* Xid events. As on a real node, none from before the registration is delivered. */
#include <stdlib.h>
#include <unistd.h>

#include "nvml_sim.h"

#define POLL_US 10000

struct nvmlEventSet_st {
    bool watched[MAX_GPUS];
    uint32_t delivered[MAX_GPUS];
};

QUERY(nvmlDeviceGetSupportedEventTypes, unsigned long long, nvmlEventTypeXidCriticalError)

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *set) { return *set = calloc(1, sizeof **set), NVML_SUCCESS; }
nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set) { return free(set), NVML_SUCCESS; }

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types, nvmlEventSet_t set) {
    CHECK(device);
    if (types != nvmlEventTypeXidCriticalError) return NVML_ERROR_NOT_SUPPORTED;
    set->watched[GPU_INDEX(device)] = true;
    set->delivered[GPU_INDEX(device)] = GPU(device)->xid_count;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *event, unsigned timeout_ms) {
    for (uint64_t deadline_ns = now_ns() + timeout_ms * 1000000ULL;; usleep(POLL_US)) {
        for (int index = 0; index < MAX_GPUS; index++) {
            const struct gpu *gpu = &node_state.gpus[index];
            if (!set->watched[index] || set->delivered[index] == __atomic_load_n(&gpu->xid_count,
                                                                                 __ATOMIC_ACQUIRE)) continue;
            uint32_t xid = gpu->xids[set->delivered[index]++ % XID_RING];
            *event = (nvmlEventData_t){(nvmlDevice_t)gpu, nvmlEventTypeXidCriticalError, xid, 0xFFFFFFFF, 0xFFFFFFFF};
            return NVML_SUCCESS;
        }
        if (now_ns() >= deadline_ns) return NVML_ERROR_TIMEOUT;
    }
}
