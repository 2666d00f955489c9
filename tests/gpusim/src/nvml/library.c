/* Start-up, the node's state, and what does not change about a GPU. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "nvml_sim.h"

#define TEXT(macro) QUOTED(macro)
#define QUOTED(text) #text

__asm__(".pushsection .gpusim, \"a\"\n .balign " TEXT(STATE_ALIGNMENT) "\n .globl node_state\n .hidden node_state\n"
        "node_state: .asciz \"" STATE_MAGIC "\"\n .zero " TEXT(STATE_BYTES) " - 16\n .popsection");

static int own_fd = -1, users;

/* The path that we were loaded by may be a descriptor that the caller is about to close. */
__attribute__((constructor)) static void open_own_file(void) {
    Dl_info self;
    if (dladdr(&own_fd, &self)) own_fd = open(self.dli_fname, O_RDONLY | O_CLOEXEC);
}

bool is_client_of(nvmlDevice_t device, int slot) {
    const struct client *client = &node_state.clients[slot];
    return client->taken && client->gpu == GPU_INDEX(device) && client_lives(own_fd, slot);
}

/* 0 for a process outside the caller's PID namespace. */
unsigned visible_pid(int slot) {
    struct flock lock = pid_lock(slot);
    return !fcntl(own_fd, F_OFD_GETLK, &lock) && lock.l_type != F_UNLCK && lock.l_pid > 0 ? lock.l_pid : 0;
}

nvmlReturn_t check_device(nvmlDevice_t device, const char *function) {
    if (!users) return NVML_ERROR_UNINITIALIZED;
    if (GPU(device) < node_state.gpus || GPU(device) >= node_state.gpus + node_state.gpu_count)
        return NVML_ERROR_INVALID_ARGUMENT;
    char unversioned[96];
    snprintf(unversioned, sizeof unversioned, ",%.*s,", (int)strcspn(function, "_"), function);
    return strstr(GPU(device)->unsupported, unversioned) ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}

static nvmlReturn_t give_text(char *buffer, unsigned size, const char *text) {
    return (unsigned)snprintf(buffer, size, "%s", text) < size ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

nvmlReturn_t nvmlInitWithFlags(unsigned flags) {
    if (own_fd < 0 || !node_state.gpu_count) return NVML_ERROR_DRIVER_NOT_LOADED;
    users++;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlInit_v2(void) { return nvmlInitWithFlags(0); }
nvmlReturn_t nvmlShutdown(void) { return users ? (users--, NVML_SUCCESS) : NVML_ERROR_UNINITIALIZED; }
const char *nvmlErrorString(nvmlReturn_t result) { return result ? "Simulated NVML error" : "Success"; }

nvmlReturn_t nvmlSystemGetDriverVersion(char *text, unsigned size) { return give_text(text, size, DRIVER_VERSION); }
nvmlReturn_t nvmlSystemGetNVMLVersion(char *text, unsigned size) { return give_text(text, size, "13." DRIVER_VERSION); }
nvmlReturn_t nvmlSystemGetCudaDriverVersion(int *version) { return *version = 13000, NVML_SUCCESS; }
nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int *version) { return nvmlSystemGetCudaDriverVersion(version); }

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) {
    *count = node_state.gpu_count;
    return users ? NVML_SUCCESS : NVML_ERROR_UNINITIALIZED;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
    *device = index < MAX_GPUS ? (nvmlDevice_t)&node_state.gpus[index] : NULL;
    return check_device(*device, __func__);
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device) {
    for (unsigned index = 0; index < node_state.gpu_count; index++)
        if (!strcmp(node_state.gpus[index].uuid, uuid)) return nvmlDeviceGetHandleByIndex_v2(index, device);
    return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *text, unsigned size) {
    return check_device(device, __func__) ?: give_text(text, size, GPU_NAME);
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *text, unsigned size) {
    return check_device(device, __func__) ?: give_text(text, size, GPU(device)->uuid);
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *current, unsigned *pending) {
    CHECK(device);
    *current = *pending = GPU(device)->mig;
    return NVML_SUCCESS;
}

QUERY(nvmlDeviceGetIndex, unsigned, GPU_INDEX(device))
QUERY(nvmlDeviceGetMinorNumber, unsigned, GPU_INDEX(device))
