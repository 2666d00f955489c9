/* Counting. Totals stay in maps, so they are exact however late the agent reads them. */

#define PAGE_OF(address) ((address) & ~4095ULL)

static __always_inline void add(struct tally *tally, u64 count, u64 ns, u64 bytes) {
    __sync_fetch_and_add(&tally->count, count);
    if (!__builtin_constant_p(ns) || ns)
        __sync_fetch_and_add(&tally->ns, ns);
    if (!__builtin_constant_p(bytes) || bytes)
        __sync_fetch_and_add(&tally->bytes, bytes);
}

static __always_inline void add_total(struct process *process, struct tally_key *key, u64 count, u64 ns, u64 bytes) {
    struct tally zero = {}, *tally = totals.lookup(key);
    if (!tally) {
        totals.insert(key, &zero);
        tally = totals.lookup(key);
    }
    if (tally)
        add(tally, count, ns, bytes);
    else
        __sync_fetch_and_add(&process->lost_totals, 1);
}

static __always_inline bool try_detail(struct tally_key *key, u64 count, u64 bytes) {
    struct tally zero = {}, *tally = details.lookup(key);
    if (!tally) {
        details.insert(key, &zero);
        tally = details.lookup(key);
    }
    if (!tally)
        return false;
    add(tally, count, 0, bytes);
    return true;
}

static __always_inline void add_detail(struct process *process, struct tally_key *key, u64 count, u64 bytes) {
    if (!try_detail(key, count, bytes)) {
        key->a = key->b = 0;
        add_total(process, key, count, 0, bytes);
    }
}

/* Notes that `handle` has to do with `other`, for naming it. */
static __always_inline void relate(u16 slot, u8 kind, u64 handle, u64 other) {
    struct tally_key key = {.slot = slot, .kind = kind, .a = handle, .b = other};
    try_detail(&key, 1, 0);
}

/* The inverse of bucket_bounds_ns. It has no branch on the bits, each of which would multiply the verifier's work. */
static __always_inline u16 bucket_of(u64 ns) {
    if (ns < 8)
        return ns;
    u64 shift = 0;
#pragma unroll
    for (int step = 32; step; step /= 2) {
        u64 rest = -(ns >> shift >> 3 >> step);
        asm volatile("" : "+r"(rest));
        shift += (rest >> 63) * step;
    }
    return 8 * shift + (ns >> shift);
}

/* Keeps the addresses that the agent needs to tell direction, and pinned from pageable memory. */
static __always_inline void count_copy(struct process *process, struct tally_key *key, u8 direction, u64 src, u64 dst,
                                       u64 bytes) {
    bool unified = direction == DIRECTION_UNKNOWN;
    key->kind = TALLY_COPY;
    key->detail = direction;
    key->a = unified || direction == DIRECTION_HTOD ? PAGE_OF(src) : 0;
    key->b = unified || direction == DIRECTION_DTOH ? PAGE_OF(dst) : 0;
    add_detail(process, key, 1, bytes);
}

/* Reads the addresses of a batch's copy into `key`, and gives its size. */
static __always_inline u64 read_batched(struct tally_key *key, u8 form, struct call *call, u64 index) {
    if (form == FORM_BATCH) {
        key->a = PAGE_OF(read_word(call->src + 8 * index));
        key->b = PAGE_OF(read_word(call->dst + 8 * index));
        return read_word(call->subject + 8 * index);
    }
    /* Two operands of five words, each a type and a pointer first, then the extent. */
    u64 op[14];
    read_user(op, sizeof(op), (void *)(call->subject + sizeof(op) * index));
    key->a = PAGE_OF(op[1]);
    key->b = PAGE_OF(op[6]);
    /* Type 1 is a pointer and 2 an array, whose extent is not in bytes. */
    call->flags |= ((op[0] | op[5]) >> 1 & 1) * FLAG_UNSIZED;
    return op[10] * op[11] * op[12] * (op[0] & op[5] & 1);
}

/* Counts each copy of a batch, and leaves their sum in call->size. The verifier of Linux 6.1 walks every path through
 * every round of the loop, so `form` has to be a constant, and what can wait is done after the loop. */
static __always_inline void count_batch(struct process *process, struct tally_key *key, u8 form, struct call *call) {
    struct tally zero = {};
    u64 left_count = call->count, detailed_bytes = 0;
    key->kind = TALLY_COPY;
    key->detail = DIRECTION_UNKNOWN;
    call->size = 0;
    for (u32 i = 0; i < MAX_BATCH && i < call->count; i++) {
        u64 bytes = read_batched(key, form, call, i);
        call->size += bytes;
        details.insert(key, &zero);
        struct tally *tally = details.lookup(key);
        if (tally) {
            add(tally, 1, 0, bytes);
            left_count--;
            detailed_bytes += bytes;
        }
    }
    if (call->count > MAX_BATCH)
        call->flags |= FLAG_UNSIZED;
    key->a = key->b = 0;
    if (left_count)
        add_total(process, key, left_count, 0, call->size - detailed_bytes);
}
