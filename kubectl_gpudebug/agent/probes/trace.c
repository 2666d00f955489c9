/* The same programs serve every traced function. A probe's cookie says which function it sits on, in which process. */

#define NCCL_IN_PROGRESS 7
#define GAP_NS 1000000

#define COOKIE_FUNCTION(cookie) ((u16)(cookie))
#define COOKIE_SLOT(cookie) ((u16)((cookie) >> 16))
#define COOKIE_COST_NS(cookie) ((u16)((cookie) >> 32))
#define SATURATE(value, most) ((value) < (most) ? (value) : (most))

static __always_inline struct thread *current_thread(u32 slot, struct process *process, bool create) {
    struct thread_key key = {.slot = slot, .kernel_tid = bpf_get_current_pid_tgid()};
    struct thread *thread = threads.lookup(&key);
    if (thread || !create)
        return thread;
    /* The kernel filters by address space, which a vfork child shares. This filters by process. */
    struct bpf_pidns_info ids = {};
    if (bpf_get_ns_current_pid_tgid(process->namespace_device, process->namespace_inode, &ids, sizeof(ids)) ||
        ids.tgid != process->pid)
        return NULL;
    u32 zero = 0;
    struct thread *blank = blank_thread.lookup(&zero);
    if (!blank)
        return NULL;
    threads.insert(&key, blank);
    thread = threads.lookup(&key);
    if (thread)
        thread->tid = ids.pid;
    else
        __sync_fetch_and_add(&process->lost_totals, 1);
    return thread;
}

static __always_inline struct call *call_at(struct thread *thread, u8 layer) {
    u64 index = layer;
    asm volatile("" : "+r"(index));
    return index <= LAYER_NCCL ? &thread->in[index] : NULL;
}

/* A call whose probes were detached before it returned is still in the map, so its window has to be the present one. */
static __always_inline bool in_flight(struct process *process, struct call *call) {
    return call->cookie && call->window == (call->cookie & COOKIE_WATCH_ONLY ? process->watch_window : process->window);
}

static __always_inline struct capture_key capture_of(u16 slot, struct process *process, struct thread *thread,
                                                     struct call *call) {
    struct capture_key key = {.slot = slot, .window = process->window, .stream = call->stream};
    if (call->stream == PER_THREAD_STREAM)
        key.tid = thread->tid;
    return key;
}

static __always_inline void note_lookup(u16 slot, u8 form, struct call *call) {
    u64 handle = read_word(call->out);
    if (form == FORM_ALIAS) {
        relate(slot, TALLY_ALIAS, handle, call->subject);
        return;
    }
    struct lookup *lookup = lookups.ringbuf_reserve(sizeof(struct lookup));
    if (!lookup)
        return;
    lookup->slot = slot;
    lookup->handle = handle;
    lookup->name[0] = 0;
    read_user_string(lookup->name, sizeof(lookup->name), (void *)call->subject);
    lookups.ringbuf_submit(lookup, BPF_RB_NO_WAKEUP);
}

static __always_inline void send_event(struct process *process, struct thread *thread, struct call *call,
                                       u64 duration_ns, u32 code) {
    u64 gap_us = thread->gap_ns / 1000;
    thread->gap_ns = 0;
    struct event *event = events.ringbuf_reserve(sizeof(struct event));
    if (!event) {
        __sync_fetch_and_add(&process->dropped_events, 1);
        process->events_whole = 0;
        return;
    }
    *event = (struct event){
        .start_ns = call->start_ns,
        .duration_ns = duration_ns,
        .subject = call->subject,
        .stream = call->stream,
        .tid = thread->tid,
        .gap_us = gap_us,
        .sequence = process->sequence,
        .grid_x = call->grid[0],
        .grid_y = call->grid[1],
        .grid_z = call->grid[2],
        .block_x = call->block[0],
        .block_y = call->block[1],
        .block_z = call->block[2],
        .api = call->api,
        .process = process->id,
        .code = code,
        .direction = call->direction,
        .flags = (call->flags & (FLAG_CAPTURED | FLAG_UNTIMED | FLAG_RETURN_SKIPPED)) |
                 (~process->events_whole & FLAG_AFTER_PAUSE),
    };
    process->events_whole = FLAG_AFTER_PAUSE;
    /* Waking the agent costs the target ten times what the probe does, so the agent drains on a timer. */
    events.ringbuf_submit(event, BPF_RB_NO_WAKEUP);
}

/* `launch_at_entry` is a constant, so that the compiler drops all that such a call does not need. */
static __always_inline void count_call(u16 slot, struct process *process, struct function *function,
                                       struct thread *thread, struct call *call, u64 duration_ns, u32 code,
                                       bool launch_at_entry) {
    u8 operation = launch_at_entry ? OPERATION_LAUNCH : function->operation;
    if (operation == OPERATION_CAPTURE) {
        struct capture_key capture = capture_of(slot, process, thread, call);
        u8 yes = 1;
        if (function->form == FORM_END) {
            captures.delete(&capture);
        } else if (!code) {
            captures.update(&capture, &yes);
            process->capturing = 1;
        }
    } else if (process->capturing && function->stream_at && operation != OPERATION_SYNC) {
        struct capture_key capture = capture_of(slot, process, thread, call);
        if (captures.lookup(&capture))
            call->flags |= FLAG_CAPTURED;
    }
    if (code)
        call->flags |= FLAG_FAILED;

    struct tally_key key = {.slot = slot, .flags = call->flags};
    if (operation == OPERATION_LAUNCH) {
        key.kind = TALLY_KERNEL;
        key.api = call->api;
        key.a = call->subject;
        key.b = PAGE_OF(call->caller);
        add_detail(process, &key, 1, 0);
    } else if (operation != OPERATION_GRAPH) {
        if (function->form == FORM_BATCH)
            count_batch(process, &key, FORM_BATCH, call);
        else if (function->form == FORM_BATCH_3D)
            count_batch(process, &key, FORM_BATCH_3D, call);
        else if (operation == OPERATION_COPY)
            count_copy(process, &key, call->direction, call->src, call->dst, call->size);
        call->subject = call->size;
    }
    key = (struct tally_key){
        .slot = slot, .api = call->api, .kind = TALLY_CALL, .flags = call->flags, .detail = bucket_of(duration_ns),
        .a = code};
    /* With no duration and no code, the kernel's tally says it all. */
    if (!launch_at_entry)
        add_total(process, &key, 1, duration_ns, call->size);
    thread->calls++;
    __sync_fetch_and_add(&process->sequence, 1);
    if (SINGLE_CALLS)
        send_event(process, thread, call, duration_ns, code);
}

/* A gap is time in which no thread of the process is in a traced call. */
static __always_inline void end_gap(struct process *process, struct thread *thread, u64 now_ns) {
    u64 since_ns = process->last_return_ns;
    if (process->in_flight > 0 || !since_ns || now_ns <= since_ns)
        return;
    process->last_return_ns = 0;
    thread->gap_ns = now_ns - since_ns;
    if (thread->gap_ns >= GAP_NS) {
        __sync_fetch_and_add(&process->gap_count, 1);
        __sync_fetch_and_add(&process->gap_ns, thread->gap_ns);
    }
}

/* A driver call made inside a runtime call does the same work, and its handle is that call's kernel. */
static __always_inline void pair_with_runtime(u16 slot, struct process *process, struct function *function,
                                              struct thread *thread, struct call *call) {
    struct call *outer = &thread->in[LAYER_RUNTIME];
    if (!in_flight(process, outer) || function->operation == OPERATION_OTHER)
        return;
    outer->reached_driver = 1;
    if (function->operation == OPERATION_LAUNCH && outer->grid[0] && outer->grid[0] == call->grid[0]) {
        relate(slot, TALLY_ALIAS, call->subject, outer->subject);
        relate(slot, TALLY_CALLER, call->subject, PAGE_OF(outer->caller));
    }
}

static __always_inline void charge(struct process *process, struct thread *thread, u64 cookie, u64 cost_ns) {
    thread->cost_ns += cost_ns;
    process->cost_ns += cost_ns;
    process->launch_cost_ns += cookie & COOKIE_LAUNCH ? cost_ns : 0;
}

static __always_inline void leave_flight(struct process *process, struct call *call) {
    if (call->open)
        __sync_fetch_and_add(&process->in_flight, -1);
    if (call->open_launch)
        __sync_fetch_and_add(&process->launches_in_flight, -1);
}

static __always_inline void begin(struct pt_regs *ctx, u64 cookie, bool may_skip_return) {
    u32 slot = COOKIE_SLOT(cookie), index = COOKIE_FUNCTION(cookie);
    struct process *process = processes.lookup(&slot);
    struct function *function = functions.lookup(&index);
    if (!process || !function)
        return;
    struct thread *thread = current_thread(slot, process, true);
    struct call *call = thread ? call_at(thread, function->layer) : NULL;
    if (!call)
        return;
    charge(process, thread, cookie, COOKIE_COST_NS(cookie));
    u32 window = cookie & COOKIE_WATCH_ONLY ? process->watch_window : process->window;
    if (!window)
        return;

    /* Of two nested calls in one layer the inner one counts, and it takes over the outer one's place. */
    if (in_flight(process, call))
        leave_flight(process, call);
    call->open = call->open_launch = 0;
    read_call(ctx, cookie, function, thread, call);
    if (function->layer == LAYER_DRIVER)
        pair_with_runtime(slot, process, function, thread, call);
    call->reached_driver = 0;
    call->window = window;
    call->start_ns = bpf_ktime_get_ns();
    call->cookie = cookie;
    if ((cookie & COOKIE_WATCH_ONLY) || function->operation == OPERATION_OTHER)
        return;
    end_gap(process, thread, call->start_ns);
    if (may_skip_return && (cookie & COOKIE_LAUNCH) && process->skip_returns) {
        call->cookie = 0;
        call->flags |= FLAG_UNTIMED | FLAG_RETURN_SKIPPED;
        process->last_return_ns = call->start_ns;
        process->skipped_returns++;
        thread->skipped_returns++;
        count_call(slot, process, function, thread, call, 0, 0, true);
        return;
    }
    call->open = 1;
    __sync_fetch_and_add(&process->in_flight, 1);
    if (cookie & COOKIE_LAUNCH) {
        call->open_launch = 1;
        __sync_fetch_and_add(&process->launches_in_flight, 1);
    }
}

static __always_inline void finish(u64 cookie, u32 code) {
    u32 slot = COOKIE_SLOT(cookie), index = COOKIE_FUNCTION(cookie);
    struct process *process = processes.lookup(&slot);
    struct function *function = functions.lookup(&index);
    if (!process || !function)
        return;
    struct thread *thread = current_thread(slot, process, false);
    struct call *call = thread ? call_at(thread, function->layer) : NULL;
    if (!call)
        return;
    if (!(cookie & COOKIE_ENTRY_ONLY))
        charge(process, thread, cookie, process->return_cost_ns);
    if (call->cookie != cookie)
        return;
    bool current = in_flight(process, call);
    call->cookie = 0;
    if (!current)
        return;

    u64 now_ns = cookie & COOKIE_ENTRY_ONLY ? call->start_ns : bpf_ktime_get_ns();
    u64 duration_ns = now_ns - call->start_ns;
    if (cookie & COOKIE_ENTRY_ONLY)
        call->flags |= FLAG_UNTIMED;
    if (function->layer == LAYER_NCCL && code == NCCL_IN_PROGRESS)
        code = 0;
    if (call->open)
        process->last_return_ns = now_ns;
    leave_flight(process, call);

    if (function->operation == OPERATION_OTHER) {
        if (!code)
            note_lookup(slot, function->form, call);
    } else if (cookie & COOKIE_WATCH_ONLY) {
        /* Copying nothing and freeing NULL need no driver call. */
        bool empty = function->operation == OPERATION_FREE ? !call->subject : function->unit_bytes && !call->size;
        struct tally_key key = {.slot = slot, .api = call->api, .kind = TALLY_BYPASS};
        if (!code && !call->reached_driver && !empty)
            add_total(process, &key, 1, 0, 0);
    } else if (!call->reached_driver) {
        /* A collective's time is counted in the launch that it makes. */
        if (function->layer != LAYER_NCCL)
            thread->spent_ns[(SPENT_BY_OPERATION >> (function->operation & 15) * 2) & 3] += duration_ns;
        count_call(slot, process, function, thread, call, duration_ns, SATURATE(code, 0xffff), false);
    }
}

int on_entry(struct pt_regs *ctx) {
    begin(ctx, bpf_get_attach_cookie(ctx), true);
    return 0;
}

int on_return(struct pt_regs *ctx) {
    finish(bpf_get_attach_cookie(ctx), RESULT(ctx));
    return 0;
}

#ifdef WITH_ENTRY_ALONE
/* For a target that must have no return probe. */
int on_entry_alone(struct pt_regs *ctx) {
    u64 cookie = bpf_get_attach_cookie(ctx);
    begin(ctx, cookie, false);
    finish(cookie, 0);
    return 0;
}
#endif
