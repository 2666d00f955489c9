/* From registers to a `struct call`, as the function's row in functions.py directs. */

#if defined(__TARGET_ARCH_arm64)
struct pt_regs {
    u64 regs[31], sp, pc, pstate;
};
#define RESULT(ctx) ((ctx)->regs[0])
#else
struct pt_regs {
    u64 r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di, orig_ax, ip, cs, flags, sp, ss;
};
#define RESULT(ctx) ((ctx)->ax)
#endif

/* By their usual names, BCC looks these helpers up in /proc/kallsyms, which it parses again for each call. */
static long (*read_user)(void *to, u32 size, const void *from) = (void *)BPF_FUNC_probe_read_user;
static long (*read_user_string)(void *to, u32 size, const void *from) = (void *)BPF_FUNC_probe_read_user_str;

#define WORD(at) (thread->words[(at) & (WORDS - 1)])
#define HALF(at) (((u32 *)thread->words)[(at) & (2 * WORDS - 1)])

#define PER_THREAD_STREAM 2
#define RUNTIME_KIND_DEFAULT 4
#define MEMORY_HOST 1
#define MEMORY_UNIFIED 4
#define NCCL_ELEMENT_BYTES 0x112842884411ULL /* a nibble for each ncclDataType_t */

static __always_inline u64 read_word(u64 address) {
    u64 word = 0;
    read_user(&word, sizeof(word), (void *)address);
    return word;
}

/* Fills thread->words, and gives the return address. */
static __always_inline u64 load_words(struct pt_regs *ctx, struct function *function, struct thread *thread) {
    u64 *arguments = &thread->words[ARGUMENTS_AT];
    u64 caller, stack_bytes = (function->stack_words & 7) * 8;
#if defined(__TARGET_ARCH_arm64)
    caller = ctx->regs[30];
#pragma unroll
    for (int i = 0; i < 8; i++)
        arguments[i] = ctx->regs[i];
    read_user(&arguments[8], stack_bytes, (void *)ctx->sp);
#else
    /* The return address lies just below the seventh argument, so one read takes both. */
    read_user(&arguments[5], stack_bytes + 8, (void *)ctx->sp);
    caller = arguments[5];
    arguments[0] = ctx->di;
    arguments[1] = ctx->si;
    arguments[2] = ctx->dx;
    arguments[3] = ctx->cx;
    arguments[4] = ctx->r8;
    arguments[5] = ctx->r9;
#endif
    if (function->struct_words)
        read_user(&thread->words[STRUCT_AT], (function->struct_words & 31) * 8,
                            (void *)WORD(function->struct_at));
    thread->words[ONE_AT] = 1;
    return caller;
}

static __always_inline void read_copy(struct function *function, struct thread *thread, struct call *call) {
    call->src = WORD(function->src_at);
    call->dst = WORD(function->dst_at);
    if (function->kind_at) {
        u32 kind = WORD(function->kind_at);
        call->direction = kind < RUNTIME_KIND_DEFAULT ? kind : DIRECTION_UNKNOWN;
    } else if (function->src_type_at) {
        /* Each memory type is followed by a host pointer and a device pointer; the type says which one counts. */
        u32 from = WORD(function->src_type_at), to = WORD(function->dst_type_at);
        call->src = WORD(function->src_type_at + (from == MEMORY_HOST ? 1 : 2));
        call->dst = WORD(function->dst_type_at + (to == MEMORY_HOST ? 1 : 2));
        if (from != MEMORY_UNIFIED && to != MEMORY_UNIFIED)
            call->direction = (from != MEMORY_HOST) * 2 + (to != MEMORY_HOST);
    }
    if (WORD(function->src_array_at) | WORD(function->dst_array_at)) {
        /* The width is then in elements, whose size only the array knows. */
        call->size = 0;
        call->flags |= FLAG_UNSIZED;
    }
}

static __always_inline void read_call(struct pt_regs *ctx, u64 cookie, struct function *function,
                                      struct thread *thread, struct call *call) {
    call->caller = load_words(ctx, function, thread);
    call->api = function->api;
    call->direction = function->direction;
    call->flags = 0;
    call->subject = WORD(function->subject_at);
    call->out = WORD(function->out_at);
    call->count = WORD(function->count_at);
    call->size = WORD(function->size_at[0]) * WORD(function->size_at[1]) * WORD(function->size_at[2]) *
                 function->unit_bytes;
    if (function->nccl_type_at)
        call->size *= (NCCL_ELEMENT_BYTES >> (WORD(function->nccl_type_at) & 15) * 4) & 15;
    call->stream = WORD(function->stream_at);
    if (!call->stream && (cookie & COOKIE_PER_THREAD))
        call->stream = PER_THREAD_STREAM;
#pragma unroll
    for (int i = 0; i < 3; i++) {
        call->grid[i] = HALF(function->grid_at + i * function->dim_step);
        call->block[i] = HALF(function->block_at + i * function->dim_step);
    }
    if (function->operation == OPERATION_COPY)
        read_copy(function, thread, call);
}
