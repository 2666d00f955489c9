/* Declares a library's entry points: each row gives the exported symbol, its counters and its twin. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))
#define ADD(counter, amount) __atomic_fetch_add(&(counter), (amount), __ATOMIC_RELAXED)

struct entry_point {
    const char *symbol;
    void *body;
    uint64_t count, errors, bytes, captured;
    int64_t failures_left;
    int failure_code;
} __attribute__((aligned(64)));

/* The call in progress, which a row's expression knows as `call`. */
struct call {
    struct entry_point *entry;
    bool per_thread, captured;
    int error;
    uint64_t bytes;
};

/* Each library defines these two: the error that every call gets for now (or 0), and a hook for failed calls. */
int library_status(void);
void library_failed(int error);

/* This thread's next call takes until then; 0 for no such time. */
extern __thread uint64_t next_return_ns;
void reach(uint64_t time_ns);

void call_begin(struct call *call);
int call_end(struct call *call, int result);
struct entry_point *find_entry(const char *symbol);
uint64_t env_number(const char *name, uint64_t otherwise);

#if !defined(__x86_64__)
#define PROLOGUE(body) "b " body "\n"
#elif defined(DRIVER_PROLOGUE)
/* Driver 595 first checks whether it has been shut down. The cmpl cannot be emulated under a probe; the je can. */
#define PROLOGUE(body) \
    "cmpl $0x321cba00, shutdown_mark(%rip)\n je 1f\n push %rbp\n pop %rbp\n jmp " body "\n 1: mov $4, %eax\n ret\n"
#else
#define PROLOGUE(body) "push %rbp\n pop %rbp\n jmp " body "\n"
#endif

#ifdef NO_ENTRY_SYMBOLS
#define STUB(name)
#else
#define STUB(name)                                                                                      \
    __asm__(".pushsection .text\n .p2align 4\n .globl " name "\n .type " name ", %function\n" name ":\n" \
            PROLOGUE("body_" name) ".size " name ", . - " name "\n .popsection");
#endif

#define DEFINE(name, is_per_thread, parameters, ...)                                                 \
    static int body_##name parameters;                                                               \
    static struct entry_point entry_##name                                                                 \
        __attribute__((used, section("entries"))) = {.symbol = #name, .body = (void *)body_##name};  \
    __attribute__((used)) static int body_##name parameters {                                        \
        struct call *call = &(struct call){.entry = &entry_##name, .per_thread = is_per_thread};     \
        call_begin(call);                                                                            \
        return call_end(call, (__VA_ARGS__));                                                        \
    }                                                                                                \
    STUB(#name)

#define CHECK_AGAINST_HEADER(name, parameters)                                                          \
    _Static_assert(__builtin_types_compatible_p(__typeof__(name), __typeof__(RESULT parameters)), #name);

/* The expression runs even when the call is bound to fail, to count what was asked, and checks call->error. */
#define RAW_ENTRY(name, parameters, ...) \
    CHECK_AGAINST_HEADER(name, parameters) DEFINE(name, false, parameters, __VA_ARGS__)
#define RAW_TWINS(name, suffix, parameters, ...) \
    RAW_ENTRY(name, parameters, __VA_ARGS__) DEFINE(name##suffix, true, parameters, __VA_ARGS__)

#define ENTRY(name, parameters, ...) RAW_ENTRY(name, parameters, call->error ?: (int)(__VA_ARGS__))
#define TWINS(name, suffix, parameters, ...) RAW_TWINS(name, suffix, parameters, call->error ?: (int)(__VA_ARGS__))

/* For rows that only answer a question. */
#define ANSWER(pointer, value) ((pointer) ? (*(pointer) = (value), 0) : 1)
