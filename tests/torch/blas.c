/* The float32 part of cuBLAS that a training step needs. The real library cannot run on a stand-in driver, since it has
 * a runtime of its own inside. Like the real one, this launches straight through the driver and has no launch stubs. */
#include <cuda.h>
#include <stddef.h>

#define EXPORT __attribute__((visibility("default")))
#define IGNORED(name) EXPORT int name(void) { return 0; }
#define CREATES(name) EXPORT int name(void **created) { return *created = &anything, 0; }
#define MULTIPLIES(name) EXPORT int name(void) { return multiply(stream); }

static char anything;
static __thread CUstream stream;

static int multiply(CUstream on) {
    static CUfunction function;
    CUmodule module;
    if (!function && !cuModuleLoadData(&module, "")) cuModuleGetFunction(&function, module, "gpusim_sgemm_128x64");
    const int execution_failed = 13;
    return cuLaunchKernel(function, 8, 8, 1, 128, 1, 1, 0, on, NULL, NULL) ? execution_failed : 0;
}

EXPORT int cublasSetStream_v2(void *handle, CUstream chosen) { return stream = chosen, 0; }
EXPORT int cublasGetMathMode(void *handle, int *mode) { return *mode = 0; }
EXPORT int cublasGetPointerMode_v2(void *handle, int *mode) { return *mode = 0; }

EXPORT int cublasLtMatmulAlgoGetHeuristic(void *handle, void *operation, void *a, void *b, void *c, void *d,
                                          void *preference, int wanted, void *results, int *found) {
    return *found = 1, 0;
}

EXPORT int cublasLtMatmul(void *handle, void *operation, void *alpha, void *a, void *a_layout, void *b, void *b_layout,
                          void *beta, void *c, void *c_layout, void *d, void *d_layout, void *algorithm,
                          void *workspace, size_t workspace_bytes, CUstream on) {
    return multiply(on);
}

MULTIPLIES(cublasSgemm_v2)
MULTIPLIES(cublasSgemv_v2)
MULTIPLIES(cublasSgemmStridedBatched)
MULTIPLIES(cublasGemmEx)
MULTIPLIES(cublasGemmStridedBatchedEx)

CREATES(cublasCreate_v2)
CREATES(cublasLtCreate)
CREATES(cublasLtMatmulDescCreate)
CREATES(cublasLtMatmulPreferenceCreate)
CREATES(cublasLtMatrixLayoutCreate)

IGNORED(cublasDestroy_v2)
IGNORED(cublasSetMathMode)
IGNORED(cublasSetPointerMode_v2)
IGNORED(cublasSetSmCountTarget)
IGNORED(cublasSetWorkspace_v2)
IGNORED(cublasLtDestroy)
IGNORED(cublasLtMatmulDescDestroy)
IGNORED(cublasLtMatmulDescSetAttribute)
IGNORED(cublasLtMatmulPreferenceDestroy)
IGNORED(cublasLtMatmulPreferenceSetAttribute)
IGNORED(cublasLtMatrixLayoutDestroy)
IGNORED(cublasLtMatrixLayoutSetAttribute)
