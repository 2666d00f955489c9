/* What the probes share with the agent. layout.py mirrors these structures and defines the constants. */

struct function {  /* How to read one function's arguments. Positions index thread.words. */
    u16 api;
    u8 layer, operation, form, direction;
    u8 stack_words, struct_at, struct_words;
    u8 subject_at, stream_at, out_at, count_at;
    u8 size_at[3], unit_bytes, nccl_type_at;
    u8 src_at, dst_at, kind_at, src_type_at, dst_type_at, src_array_at, dst_array_at;
    u8 grid_at, block_at, dim_step;  /* in halves of a word */
};

struct process {
    /* Written by the agent. */
    u64 namespace_device, namespace_inode;
    u32 pid, id;
    u32 window;        /* changes whenever counting starts again; 0 while it is off */
    u32 watch_window; /* the same for the runtime probes that only watch */
    u32 skip_returns; /* launches count at entry, so that their return probes can go */
    u32 return_cost_ns;
    /* Written by the probes. */
    s64 in_flight, launches_in_flight;
    u64 last_return_ns, gap_count, gap_ns, dropped_events, lost_totals;
    u64 cost_ns, launch_cost_ns; /* of all probes, and the part of those on launches; also while counting is off */
    u64 skipped_returns;
    u32 sequence, capturing, events_whole, unused;
};

struct call {
    u64 cookie; /* 0 when no call is in flight */
    u64 start_ns, subject, size, stream, src, dst, caller, out, count;
    u32 window, grid[3], block[3];
    u16 api;
    u8 direction, flags, reached_driver;
    u8 open, open_launch; /* counted in process.in_flight, and in process.launches_in_flight */
    u8 unused[5];
};

struct thread_key {
    u32 slot, kernel_tid;
};

struct thread {
    u32 tid, unused;
    u64 calls, skipped_returns, cost_ns, spent_ns[4], gap_ns;
    struct call in[3]; /* by layer, since NCCL and the runtime call the driver */
    u64 words[WORDS];  /* constants, the arguments, then the structure that one of them points at */
};

struct tally_key {
    u16 slot, api;
    u8 kind, flags;
    u16 detail;
    u64 a, b;
};

struct tally {
    u64 count, ns, bytes;
};

struct event {
    u64 start_ns, duration_ns, subject, stream;
    u32 tid, gap_us, sequence, grid_x;
    u16 grid_y, grid_z, block_x, block_y, block_z, api, process, code;
    u8 direction, flags, unused[6];
};

struct lookup {
    u64 slot, handle;
    char name[NAME_BYTES];
};

struct capture_key {
    u32 slot, window;
    u64 stream, tid;
};

BPF_ARRAY(functions, struct function, MAX_FUNCTIONS);
BPF_ARRAY(blank_thread, struct thread, 1);
BPF_F_TABLE("array", u32, struct process, processes, MAX_PROCESSES, BPF_F_MMAPABLE);
BPF_HASH(threads, struct thread_key, struct thread, MAX_THREADS);
BPF_TABLE("lru_hash", struct capture_key, u8, captures, 1024);
/* `totals` has few distinct keys. `details` is keyed by handles and addresses, so a target can fill it: what does not
 * fit there is counted in `totals` without them. */
BPF_HASH(totals, struct tally_key, struct tally, MAX_TALLIES);
BPF_HASH(details, struct tally_key, struct tally, MAX_TALLIES);
BPF_RINGBUF_OUTPUT(events, EVENT_PAGES);
BPF_RINGBUF_OUTPUT(lookups, LOOKUP_PAGES);
