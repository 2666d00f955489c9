/* Streams, events, capture and syncs. Nothing runs: work gets its end when queued, and callers wait for that. */
#include <stdlib.h>

#include "driver.h"

struct CUevent_st {
    uint64_t done_ns;
};

static struct CUstream_st legacy_streams[MAX_GPUS];
static __thread CUstream thread_streams[MAX_GPUS];
static uint64_t device_done_ns[MAX_GPUS];
static __thread int64_t next_duration_ns = -1;
static bool spin;

__attribute__((constructor)) static void set_up(void) {
    spin = env_number("GPUSIM_SPIN", 0);
    for (int device = 0; device < MAX_GPUS; device++) legacy_streams[device].device = device;
}

/* This thread's next launch, copy or memset takes this long on the GPU, whatever its parameters or size. */
EXPORT void gpusimSetNextDuration(int64_t duration_ns) { next_duration_ns = duration_ns; }

void wait_until(uint64_t time_ns) {
    struct timespec until = {time_ns / SECOND_NS, time_ns % SECOND_NS};
    while (time_ns && now_ns() < time_ns)
        if (!spin) clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
}

static CUstream new_stream(void) {
    CUstream stream = calloc(1, sizeof *stream);
    stream->device = current_device;
    return stream;
}

CUstream stream_of(const struct call *call, CUstream handle) {
    if (!handle) handle = call->per_thread ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
    if (handle == CU_STREAM_LEGACY) return &legacy_streams[current_device];
    if (handle != CU_STREAM_PER_THREAD) return handle;
    return thread_streams[current_device] ?: (thread_streams[current_device] = new_stream());
}

void enqueue(struct call *call, CUstream stream, struct work work) {
    if (next_duration_ns >= 0) work.duration_ns = next_duration_ns;
    next_duration_ns = -1;
    if (stream->capture) {
        call->captured = true;
        ADD(*(work.is_kernel ? &stream->capture->kernel_ns : &stream->capture->copy_ns), work.duration_ns);
        return;
    }
    if (!work.duration_ns && !work.to_gpu_bytes && !work.from_gpu_bytes) return;
    if (work.is_kernel)
        work.duration_ns = work.duration_ns * 100 / clock_pct(node_gpu(stream->device)->throttle_reasons);

    pthread_mutex_lock(&driver_lock);
    uint64_t now = now_ns(), start_ns = max_u64(now, stream->done_ns), end_ns = start_ns + work.duration_ns;
    uint64_t *place = &stream->end_ns[stream->submitted++ % QUEUE_DEPTH], room_ns = *place;
    *place = stream->done_ns = end_ns;
    device_done_ns[stream->device] = max_u64(device_done_ns[stream->device], end_ns);
    if (work.is_kernel)
        node_book_kernel(stream->device, (struct span){start_ns, end_ns}, now);
    else
        node_book_copy(stream->device, &work, start_ns, now);
    pthread_mutex_unlock(&driver_lock);
    if (room_ns > now) wait_until(room_ns);
}

CUresult wait_for_device(int device) {
    wait_until(device_done_ns[device]);
    return CUDA_SUCCESS;
}

static CUresult wait_for_stream(CUstream stream) {
    if (stream->capture) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    wait_until(stream->done_ns);
    return CUDA_SUCCESS;
}

static CUresult poll(uint64_t done_ns) { return done_ns > now_ns() ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS; }

static CUresult hold_stream(CUstream stream, uint64_t until_ns) {
    pthread_mutex_lock(&driver_lock);
    stream->done_ns = max_u64(stream->done_ns, until_ns);
    pthread_mutex_unlock(&driver_lock);
    return CUDA_SUCCESS;
}

static CUresult begin_capture(CUstream stream, CUgraph graph) {
    if (stream == &legacy_streams[stream->device]) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (stream->capture) return CUDA_ERROR_ILLEGAL_STATE;
    stream->capture = graph ?: calloc(1, sizeof *graph);
    return CUDA_SUCCESS;
}

static CUresult end_capture(CUstream stream, CUgraph *graph) {
    if (!stream->capture) return CUDA_ERROR_ILLEGAL_STATE;
    *graph = stream->capture;
    stream->capture = NULL;
    return CUDA_SUCCESS;
}

static CUresult destroy(void *handle) {
    if (handle <= (void *)CU_STREAM_PER_THREAD) return CUDA_ERROR_INVALID_HANDLE;
    free(handle);
    return CUDA_SUCCESS;
}

#define STREAM stream_of(call, stream)
#define WITH_EVENT(result) (event ? (result) : CUDA_ERROR_INVALID_HANDLE)

ENTRY(cuCtxSynchronize, (void), wait_for_device(current_device))
ENTRY(cuCtxSynchronize_v2, (CUcontext context), wait_for_device(context ? context->device : current_device))

ENTRY(cuStreamCreate, (CUstream *stream, unsigned flags), ANSWER(stream, new_stream()))
ENTRY(cuStreamCreateWithPriority, (CUstream *stream, unsigned flags, int priority), ANSWER(stream, new_stream()))
ENTRY(cuStreamDestroy_v2, (CUstream stream), destroy(stream))
TWINS(cuStreamSynchronize, _ptsz, (CUstream stream), wait_for_stream(STREAM))
TWINS(cuStreamQuery, _ptsz, (CUstream stream), poll(STREAM->done_ns))
TWINS(cuStreamWaitEvent, _ptsz, (CUstream stream, CUevent event, unsigned flags),
      WITH_EVENT(hold_stream(STREAM, event->done_ns)))

ENTRY(cuEventCreate, (CUevent *event, unsigned flags), ANSWER(event, calloc(1, sizeof **event)))
ENTRY(cuEventDestroy_v2, (CUevent event), destroy(event))
TWINS(cuEventRecord, _ptsz, (CUevent event, CUstream stream), WITH_EVENT((event->done_ns = STREAM->done_ns, 0)))
ENTRY(cuEventQuery, (CUevent event), WITH_EVENT(poll(event->done_ns)))
ENTRY(cuEventSynchronize, (CUevent event), WITH_EVENT((wait_until(event->done_ns), 0)))

TWINS(cuStreamBeginCapture, _ptsz, (CUstream stream), begin_capture(STREAM, NULL))
TWINS(cuStreamBeginCapture_v2, _ptsz, (CUstream stream, CUstreamCaptureMode mode), begin_capture(STREAM, NULL))
TWINS(cuStreamBeginCaptureToGraph, _ptsz,
      (CUstream stream, CUgraph graph, const CUgraphNode *after, const CUgraphEdgeData *edges, size_t count,
       CUstreamCaptureMode mode),
      begin_capture(STREAM, graph))
TWINS(cuStreamEndCapture, _ptsz, (CUstream stream, CUgraph *graph), end_capture(STREAM, graph))
TWINS(cuStreamIsCapturing, _ptsz, (CUstream stream, CUstreamCaptureStatus *status),
      ANSWER(status, STREAM->capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE))
ENTRY(cuGraphCreate, (CUgraph *graph, unsigned flags), ANSWER(graph, calloc(1, sizeof **graph)))
ENTRY(cuGraphDestroy, (CUgraph graph), destroy(graph))
ENTRY(cuGraphExecDestroy, (CUgraphExec graph), destroy(graph))
