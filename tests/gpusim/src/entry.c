/* What every call goes through: host time, provoked errors and the counts. Each library links its own copy. */
#include "entry.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "state.h"

extern struct entry_point __start_entries[] __attribute__((visibility("hidden")));
extern struct entry_point __stop_entries[] __attribute__((visibility("hidden")));
#define EACH_ENTRY(entry) for (struct entry_point *entry = __start_entries; entry < __stop_entries; entry++)

#define WAKE_UP_NS 250000 /* a sleep may overrun by this much */

static uint64_t host_ns;
__thread uint64_t next_return_ns;

uint64_t env_number(const char *name, uint64_t otherwise) {
    const char *text = getenv(name);
    return text && *text ? strtoull(text, NULL, 0) : otherwise;
}

struct entry_point *find_entry(const char *symbol) {
    EACH_ENTRY(entry) if (!strcmp(entry->symbol, symbol)) return entry;
    return NULL;
}

void reach(uint64_t time_ns) {
    uint64_t wake_ns = time_ns - WAKE_UP_NS;
    struct timespec wake = {wake_ns / SECOND_NS, wake_ns % SECOND_NS};
    for (uint64_t now; (now = now_ns()) < time_ns;)
        if (now + WAKE_UP_NS < wake_ns) clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &wake, NULL);
}

void call_begin(struct call *call) {
    if (next_return_ns) reach(next_return_ns);
    next_return_ns = 0;
    if (host_ns)
        for (uint64_t until = now_ns() + host_ns; now_ns() < until;) {}
    struct entry_point *entry = call->entry;
    call->error = library_status();
    if (__atomic_load_n(&entry->failures_left, __ATOMIC_RELAXED) > 0 && ADD(entry->failures_left, -1) > 0)
        call->error = entry->failure_code;
}

int call_end(struct call *call, int result) {
    const int not_ready = 600;
    struct entry_point *entry = call->entry;
    ADD(entry->count, 1);
    if (result && result != not_ready) {
        ADD(entry->errors, 1);
        library_failed(result);
    } else if (call->captured) {
        ADD(entry->captured, 1);
    } else if (call->bytes) {
        ADD(entry->bytes, call->bytes);
    }
    return result;
}

/* Every call from now on first burns this much CPU. */
EXPORT void gpusimSetHostTime(uint64_t duration_ns) { host_ns = duration_ns; }

/* The next `count` calls of this symbol do nothing and return `code`. */
EXPORT int gpusimFail(const char *symbol, int code, int64_t count) {
    struct entry_point *entry = find_entry(symbol);
    if (!entry) return 1;
    entry->failure_code = code;
    __atomic_store_n(&entry->failures_left, count, __ATOMIC_RELEASE);
    return 0;
}

/* JSON, by symbol. Valid until this thread asks again. */
EXPORT const char *gpusimCalls(void) {
    static __thread char *text;
    size_t size;
    free(text);
    FILE *out = open_memstream(&text, &size);
    EACH_ENTRY(entry)
        fprintf(out, "%c\"%s\": {\"count\": %lu, \"errors\": %lu, \"bytes\": %lu, \"captured\": %lu}",
                entry == __start_entries ? '{' : ',', entry->symbol, entry->count, entry->errors, entry->bytes,
                entry->captured);
    fputc('}', out);
    fclose(out);
    return text;
}
