/* Readings, all worked out from what the live clients have booked. */
#include <unistd.h>

#include "nvml_sim.h"

#define IDLE_POWER_MW 60000
#define POWER_LIMIT_MW 400000
#define IDLE_SM_MHZ 210
#define MAX_SM_MHZ 1410
#define MEMORY_MHZ 1593
#define NO_INSTANCE 0xFFFFFFFF
#define THERMAL_REASONS (nvmlClocksEventReasonSwThermalSlowdown | nvmlClocksThrottleReasonHwThermalSlowdown)

static uint64_t last_whole_tick(void) { return now_ns() / TICK_NS - 1; }

static struct tick client_tick(int slot, uint64_t number) {
    const struct client *client = &node_state.clients[slot];
    struct tick tick = client->ticks[number % TICK_RING];
    if (tick.number != number) tick = (struct tick){.number = number};
    tick.kernel_ns = max_u64(tick.kernel_ns, overlap_ns(client->long_run, number));
    return tick;
}

static unsigned tick_pct(uint64_t kernel_ns) { return min_u64(100, (kernel_ns * 100 + TICK_NS / 2) / TICK_NS); }

static unsigned load_pct(nvmlDevice_t device, int tick_count) {
    uint64_t kernel_ns = 0, last = last_whole_tick();
    EACH_CLIENT(device, slot)
        for (int age = 0; age < tick_count; age++) kernel_ns += client_tick(slot, last - age).kernel_ns;
    return tick_pct(kernel_ns / tick_count);
}

static uint64_t used_bytes(nvmlDevice_t device) {
    uint64_t used = 0;
    EACH_CLIENT(device, slot) used += node_state.clients[slot].memory_bytes;
    return min_u64(used, GPU(device)->memory_bytes);
}

static bool is_idle(nvmlDevice_t device) { return !load_pct(device, 6); }

static unsigned power_mw(nvmlDevice_t device) {
    uint64_t reasons = GPU(device)->throttle_reasons;
    unsigned share_pct = reasons & nvmlClocksEventReasonSwPowerCap ? 100 : clock_pct(reasons) * 85 / 100;
    return IDLE_POWER_MW + (POWER_LIMIT_MW - IDLE_POWER_MW) / 10000 * load_pct(device, 6) * share_pct;
}

static unsigned temperature_c(nvmlDevice_t device) {
    return GPU(device)->throttle_reasons & THERMAL_REASONS ? 89 : 32 + load_pct(device, PAST_TICKS - 2) * 40 / 100;
}

static uint64_t throttle_reasons(nvmlDevice_t device) {
    return GPU(device)->throttle_reasons ?: is_idle(device) ? nvmlClocksEventReasonGpuIdle : 0;
}

QUERY(nvmlDeviceGetPowerUsage, unsigned, power_mw(device))
QUERY(nvmlDeviceGetEnforcedPowerLimit, unsigned, POWER_LIMIT_MW)
QUERY(nvmlDeviceGetPowerManagementLimit, unsigned, POWER_LIMIT_MW)
QUERY(nvmlDeviceGetPerformanceState, nvmlPstates_t, is_idle(device) ? NVML_PSTATE_8 : NVML_PSTATE_0)
QUERY(nvmlDeviceGetCurrentClocksEventReasons, unsigned long long, throttle_reasons(device))
QUERY(nvmlDeviceGetCurrentClocksThrottleReasons, unsigned long long, throttle_reasons(device))

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates) {
    CHECK(device);
    if (GPU(device)->mig) return NVML_ERROR_NOT_SUPPORTED;
    rates->gpu = load_pct(device, 1);
    rates->memory = rates->gpu / 2;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    CHECK(device);
    uint64_t total = GPU(device)->memory_bytes, used = used_bytes(device);
    *memory = (nvmlMemory_t){.total = total, .used = used, .free = total - used};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    CHECK(device);
    uint64_t total = GPU(device)->memory_bytes, used = used_bytes(device);
    *memory = (nvmlMemory_v2_t){.version = memory->version, .total = total, .used = used, .free = total - used};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor, unsigned *degrees_c) {
    CHECK(device);
    *degrees_c = temperature_c(device);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTemperatureV(nvmlDevice_t device, nvmlTemperature_t *reading) {
    return nvmlDeviceGetTemperature(device, reading->sensorType, (unsigned *)&reading->temperature);
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t clock, unsigned *mhz) {
    CHECK(device);
    unsigned busy_mhz = MAX_SM_MHZ * clock_pct(GPU(device)->throttle_reasons) / 100;
    *mhz = clock == NVML_CLOCK_MEM ? MEMORY_MHZ : is_idle(device) ? IDLE_SM_MHZ : busy_mhz;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxClockInfo(nvmlDevice_t device, nvmlClockType_t clock, unsigned *mhz) {
    CHECK(device);
    *mhz = clock == NVML_CLOCK_MEM ? MEMORY_MHZ : MAX_SM_MHZ;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPcieThroughput(nvmlDevice_t device, nvmlPcieUtilCounter_t counter, unsigned *kb_per_s) {
    CHECK(device);
    usleep(20000); /* the real call measures for this long, and its caller must afford that */
    uint64_t bytes = 0, last = last_whole_tick();
    EACH_CLIENT(device, slot) {
        struct tick tick = client_tick(slot, last);
        bytes += counter == NVML_PCIE_UTIL_RX_BYTES ? tick.to_gpu_bytes : tick.from_gpu_bytes;
    }
    *kb_per_s = bytes * (SECOND_NS / TICK_NS) / 1024;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
                                                     nvmlProcessInfo_t *processes) {
    CHECK(device);
    unsigned room = processes ? *count : 0, pid;
    *count = 0;
    EACH_CLIENT(device, slot) {
        if ((pid = visible_pid(slot)) && (*count)++ < room)
            processes[*count - 1] = (nvmlProcessInfo_t){pid, node_state.clients[slot].memory_bytes, NO_INSTANCE,
                                                        NO_INSTANCE};
    }
    return *count > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetGraphicsRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
                                                      nvmlProcessInfo_t *processes) {
    return *count = 0, check_device(device, __func__);
}

nvmlReturn_t nvmlDeviceGetMPSComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
                                                        nvmlProcessInfo_t *processes) {
    return *count = 0, check_device(device, __func__);
}

/* Samples are stamped in microseconds of the wall clock. */
static uint64_t tick_end_us(uint64_t tick) {
    static uint64_t offset_ns;
    struct timespec wall;
    clock_gettime(CLOCK_REALTIME, &wall);
    if (!offset_ns) offset_ns = wall.tv_sec * SECOND_NS + wall.tv_nsec - now_ns();
    return ((tick + 1) * TICK_NS + offset_ns) / 1000;
}

nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device, nvmlProcessUtilizationSample_t *samples,
                                             unsigned *count,
                                             unsigned long long seen_us) {
    CHECK(device);
    if (GPU(device)->mig) return NVML_ERROR_NOT_SUPPORTED;
    uint64_t last = last_whole_tick(), at_us = tick_end_us(last);
    unsigned room = samples ? *count : 0, pid;
    *count = 0;
    EACH_CLIENT(device, slot) {
        unsigned busy_pct = tick_pct(client_tick(slot, last).kernel_ns);
        if (at_us > seen_us && busy_pct && (pid = visible_pid(slot)) && (*count)++ < room)
            samples[*count - 1] = (nvmlProcessUtilizationSample_t){pid, at_us, busy_pct, busy_pct / 2, 0, 0};
    }
    return !*count ? NVML_ERROR_NOT_FOUND : *count > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}
