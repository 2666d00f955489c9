/* The host functions that nvcc leaves for three kernels. Up to CUDA 12, a runtime launch is given their addresses. */
#define HOST_STUB(function, symbol)                                     \
    __attribute__((visibility("default"))) const char *function(void) __asm__(symbol); \
    const char *function(void) { return symbol; }

HOST_STUB(vector_add, "_Z10vector_addPKfS0_Pfi")
HOST_STUB(scale, "_Z5scalePffi")
HOST_STUB(reduce_sum, "_Z10reduce_sumIfLi256EEvPKT_PS0_i")
