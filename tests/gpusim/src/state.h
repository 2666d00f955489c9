/* One node's GPUs, as workloads write them and NVML reads them.
 *
 * The state is a section of the node's own copy of libnvidia-ml.so. Workloads map that file shared, and NVML's
 * read-only mapping of itself shows the same pages, so it needs no path, variable or right inside a sandbox. */
#pragma once
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#define STATE_MAGIC "gpusim state v1"
#define STATE_BYTES 524288
#define STATE_ALIGNMENT 4096
#define GPU_NAME "Simulated GPU"
#define MAX_GPUS 32
#define MAX_CLIENTS 128
#define XID_RING 16

#define SECOND_NS 1000000000ULL
#define TICK_NS (SECOND_NS / 6) /* NVML's finest sample period */
#define PAST_TICKS 32
#define FUTURE_TICKS 64
#define TICK_RING (PAST_TICKS + FUTURE_TICKS)

/* scenarios/sim/faults.py mirrors this and the start of struct state. */
struct gpu {
    char uuid[48];
    uint64_t memory_bytes;
    uint64_t throttle_reasons;
    uint32_t mig;
    uint32_t xid_count;
    uint32_t xids[XID_RING];
    char unsupported[1024]; /* NVML function names, each between commas */
};

struct span {
    uint64_t start_ns, end_ns;
};

struct tick {
    uint64_t number, kernel_ns, to_gpu_bytes, from_gpu_bytes;
};

/* One process on one GPU. Work is booked when it is queued, so ticks reach into the future. */
struct client {
    uint32_t taken, gpu;
    uint64_t memory_bytes;
    struct span long_run; /* unbroken kernel time that ends beyond the ring */
    struct tick ticks[TICK_RING];
};

struct state {
    char magic[16];
    uint64_t gpu_count;
    struct gpu gpus[MAX_GPUS];
    struct client clients[MAX_CLIENTS];
};
_Static_assert(sizeof(struct state) <= STATE_BYTES, "the state outgrew its section");

static inline uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND_NS + now.tv_nsec;
}

static inline uint64_t min_u64(uint64_t a, uint64_t b) { return a < b ? a : b; }
static inline uint64_t max_u64(uint64_t a, uint64_t b) { return a > b ? a : b; }

static inline uint64_t overlap_ns(struct span span, uint64_t tick) {
    uint64_t start = max_u64(span.start_ns, tick * TICK_NS), end = min_u64(span.end_ns, (tick + 1) * TICK_NS);
    return end > start ? end - start : 0;
}

/* The share of the full clock that these throttle reasons leave. */
static inline unsigned clock_pct(uint64_t reasons) {
    const uint64_t power_cap = 0x4, software_thermal = 0x20, hardware = 0x8 | 0x40 | 0x80;
    return reasons & hardware ? 25 : reasons & software_thermal ? 50 : reasons & power_cap ? 80 : 100;
}

/* A client locks two bytes of the file, which the kernel releases however the process ends. The first, an open file
 * lock, says that it lives. The second, a process lock, makes the kernel give its PID in any asker's namespace. */
static inline struct flock life_lock(int slot) {
    return (struct flock){.l_type = F_WRLCK, .l_start = slot, .l_len = 1};
}

static inline struct flock pid_lock(int slot) { return life_lock(MAX_CLIENTS + slot); }

static inline bool client_lives(int state_fd, int slot) {
    struct flock lock = life_lock(slot);
    return fcntl(state_fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}
