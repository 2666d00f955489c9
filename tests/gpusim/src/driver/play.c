/* Plays recorded calls with their recorded timing. They are microseconds apart, which Python could not keep up. */
#include <sys/prctl.h>

#include "driver.h"

#define ARGUMENTS 11

/* scenarios/call_table.py mirrors this. */
struct recorded_call {
    uint64_t start_ns, end_ns;
    int (*function)(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t,
                    uint64_t);
    uint64_t *frees; /* where an allocation left the first argument, or NULL */
    uint64_t arguments[ARGUMENTS];
};

/* Never returns. Times count from the lap's start, so a thread that was held up catches up. */
EXPORT void gpusimPlay(const struct recorded_call *calls, uint64_t count, uint64_t lap_start_ns, uint64_t lap_ns) {
    prctl(PR_SET_TIMERSLACK, 1);
    for (;; lap_start_ns += lap_ns)
        for (const struct recorded_call *call = calls; call < calls + count; call++) {
            const uint64_t *a = call->arguments;
            reach(lap_start_ns + call->start_ns);
            uint64_t first = call->frees ? __atomic_exchange_n(call->frees, 0, __ATOMIC_RELAXED) : a[0];
            gpusimSetNextDuration(0);
            next_return_ns = lap_start_ns + call->end_ns;
            call->function(first, a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10]);
        }
}

/* Shows NVML a kernel that runs at this time. No call waits for it. */
EXPORT void gpusimBookKernel(uint64_t start_ns, uint64_t end_ns) {
    pthread_mutex_lock(&driver_lock);
    node_book_kernel(current_device, (struct span){start_ns, end_ns}, now_ns());
    pthread_mutex_unlock(&driver_lock);
}
