/* This process's share of the node's state: which GPUs it has, and the memory and time that it uses on them. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "driver.h"

#define NVIDIA_MAJOR 195
#define MAX_RUNS 64

struct device {
    int gpu, slot;
    struct client *client;
    uint64_t pid_locked_tick;
    int run_count;
    struct span runs[MAX_RUNS]; /* disjoint stretches of kernel time that have not ended yet */
};

pthread_mutex_t driver_lock = PTHREAD_MUTEX_INITIALIZER;
int device_count;
static struct device devices[MAX_GPUS];
static struct state *state;
static char *state_path;
static int query_fd = -1, lock_fd = -1;

static struct state *map_state(const char *path) {
    query_fd = open(path, O_RDWR | O_CLOEXEC);
    char magic[sizeof STATE_MAGIC];
    for (off_t at = 0; pread(query_fd, magic, sizeof magic, at) == sizeof magic; at += STATE_ALIGNMENT) {
        if (memcmp(magic, STATE_MAGIC, sizeof magic)) continue;
        char *file = mmap(NULL, at + STATE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, query_fd, 0);
        return file == MAP_FAILED ? NULL : (struct state *)(file + at);
    }
    return NULL;
}

static struct state *private_state(void) {
    struct state *own = calloc(1, sizeof *own);
    own->gpu_count = MAX_GPUS;
    for (int gpu = 0; gpu < MAX_GPUS; gpu++) own->gpus[gpu].memory_bytes = 80ULL << 30;
    return own;
}

/* As CUDA_VISIBLE_DEVICES does: indices or UUID prefixes choose and order, up to the first that names nothing. */
static int select_gpus(int *gpus, int count, const char *list) {
    int chosen[MAX_GPUS], chosen_count = 0;
    char *copy = strdup(list), *rest = copy;
    for (char *word; chosen_count < count && (word = strsep(&rest, ",")) && *word;) {
        char *end;
        long index = strtol(word, &end, 10);
        if (*end)
            for (index = count - 1; index >= 0 && strncmp(state->gpus[gpus[index]].uuid, word, strlen(word));) index--;
        if (index < 0 || index >= count) break;
        chosen[chosen_count++] = gpus[index];
    }
    free(copy);
    memcpy(gpus, chosen, chosen_count * sizeof *gpus);
    return chosen_count;
}

static bool has_device_file(int gpu) {
    char path[32];
    struct stat file;
    snprintf(path, sizeof path, "/dev/nvidia%d", gpu);
    return !stat(path, &file) && S_ISCHR(file.st_mode) && major(file.st_rdev) == NVIDIA_MAJOR;
}

static void find_devices(void) {
    const char *given = getenv("GPUSIM_GPUS"), *visible = getenv("CUDA_VISIBLE_DEVICES");
    int gpus[MAX_GPUS] = {0}, count = 0;
    for (int gpu = 0; gpu < (int)state->gpu_count; gpu++)
        if (given || has_device_file(gpu)) gpus[count++] = gpu;
    count = given ? select_gpus(gpus, count, given) : count ?: 1;
    device_count = visible ? select_gpus(gpus, count, visible) : count;
    for (int device = 0; device < device_count; device++) devices[device].gpu = gpus[device];
}

static void before_fork(void) { pthread_mutex_lock(&driver_lock); }
static void after_fork(void) { pthread_mutex_unlock(&driver_lock); }

/* Unlike a real one, this driver works on in a forked child, as a new client. */
static void in_child(void) {
    if (lock_fd >= 0) close(lock_fd);
    lock_fd = -1;
    for (int device = 0; device < device_count; device++) devices[device] = (struct device){.gpu = devices[device].gpu};
    after_fork();
}

CUresult node_attach(void) {
    const char *path = getenv("GPUSIM_STATE");
    state_path = path && *path ? strdup(path) : NULL;
    if (state_path && access(state_path, W_OK) && errno == EACCES) {
        fprintf(stderr, "gpusim: may not write %s, so NVML will not see this process; run it in group 0\n", path);
        state_path = NULL;
    }
    state = state_path ? map_state(state_path) : private_state();
    if (!state) {
        fprintf(stderr, "gpusim: GPUSIM_STATE=%s is not a writable state file\n", path);
        return CUDA_ERROR_NO_DEVICE;
    }
    find_devices();
    pthread_atfork(before_fork, after_fork, in_child);
    return device_count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

struct gpu *node_gpu(int device) { return &state->gpus[devices[device].gpu]; }

static bool is_ours(int slot) {
    for (int device = 0; device < device_count; device++)
        if (devices[device].client && devices[device].slot == slot) return true;
    return false;
}

static int claim_slot(void) {
    /* A descriptor of its own: the mapping keeps query_fd's open file, and so its locks, alive in forked children. */
    if (state_path && lock_fd < 0) lock_fd = open(state_path, O_RDWR | O_CLOEXEC);
    for (int slot = 0; slot < MAX_CLIENTS; slot++) {
        struct flock lock = life_lock(slot);
        if (!is_ours(slot) && (!state_path || !fcntl(lock_fd, F_OFD_SETLK, &lock))) return slot;
    }
    fprintf(stderr, "gpusim: the node has no room for more than %d clients\n", MAX_CLIENTS);
    abort();
}

static struct client *client_of(int index, uint64_t now) {
    struct device *device = &devices[index];
    if (!device->client) {
        device->slot = claim_slot();
        device->client = &state->clients[device->slot];
        *device->client = (struct client){.taken = true, .gpu = device->gpu};
    }
    /* Closing any descriptor of the file drops a process lock, as when the workload loads NVML itself. */
    if (state_path && device->pid_locked_tick != now / TICK_NS) {
        struct flock lock = pid_lock(device->slot);
        fcntl(lock_fd, F_SETLK, &lock);
        device->pid_locked_tick = now / TICK_NS;
    }
    return device->client;
}

void node_open_device(int device) { client_of(device, now_ns()); }

uint64_t node_free_bytes(int device) {
    uint64_t used = 0, total = node_gpu(device)->memory_bytes;
    for (int slot = 0; slot < MAX_CLIENTS; slot++) {
        const struct client *client = &state->clients[slot];
        if (client->taken && (int)client->gpu == devices[device].gpu && (is_ours(slot) || client_lives(query_fd, slot)))
            used += client->memory_bytes;
    }
    return total - min_u64(used, total);
}

bool node_take_memory(int device, uint64_t size_bytes) {
    if (size_bytes > node_free_bytes(device)) return false;
    client_of(device, now_ns())->memory_bytes += size_bytes;
    return true;
}

void node_return_memory(int device, uint64_t size_bytes) {
    struct client *client = client_of(device, now_ns());
    client->memory_bytes -= min_u64(size_bytes, client->memory_bytes);
}

static struct tick *tick_of(struct client *client, uint64_t number) {
    struct tick *tick = &client->ticks[number % TICK_RING];
    if (tick->number != number) *tick = (struct tick){.number = number};
    return tick;
}

static void add_kernel_time(struct client *client, struct span span, const struct span *booked, int count,
                            uint64_t now) {
    uint64_t last = min_u64(span.end_ns / TICK_NS, now / TICK_NS + FUTURE_TICKS - 1);
    for (uint64_t number = span.start_ns / TICK_NS; number <= last; number++) {
        uint64_t added = overlap_ns(span, number);
        for (int i = 0; i < count; i++) {
            struct span both = {max_u64(span.start_ns, booked[i].start_ns), min_u64(span.end_ns, booked[i].end_ns)};
            added -= overlap_ns(both, number);
        }
        tick_of(client, number)->kernel_ns += added;
    }
}

/* Utilisation is the time in which at least one kernel runs, so what overlaps another stream's kernels counts once. */
void node_book_kernel(int index, struct span span, uint64_t now) {
    struct client *client = client_of(index, now);
    struct device *device = &devices[index];
    add_kernel_time(client, span, device->runs, device->run_count, now);
    int kept = 0;
    for (int i = 0; i < device->run_count; i++) {
        struct span run = device->runs[i];
        if (run.start_ns <= span.end_ns && span.start_ns <= run.end_ns)
            span = (struct span){min_u64(run.start_ns, span.start_ns), max_u64(run.end_ns, span.end_ns)};
        else if (run.end_ns > now && kept < MAX_RUNS - 1)
            device->runs[kept++] = run;
    }
    device->runs[kept] = span;
    device->run_count = kept + 1;
    if (span.end_ns / TICK_NS >= now / TICK_NS + FUTURE_TICKS) client->long_run = span;
}

void node_book_copy(int device, const struct work *work, uint64_t at_ns, uint64_t now) {
    struct tick *tick = tick_of(client_of(device, now), min_u64(at_ns / TICK_NS, now / TICK_NS + FUTURE_TICKS - 1));
    tick->to_gpu_bytes += work->to_gpu_bytes;
    tick->from_gpu_bytes += work->from_gpu_bytes;
}
