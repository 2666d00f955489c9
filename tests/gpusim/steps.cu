// An ordinary CUDA program, for nvcc to build. It prints "ready", then makes N steps for each line "N" of its input.

#include <cstdio>

__global__ void saxpy(float a, const float *x, float *y) {
    y[threadIdx.x] += a * x[threadIdx.x];
}

template <typename T> __global__ void fill(T *to, T value) {
    to[threadIdx.x] = value;
}

static cudaError_t step(float *on_device) {
    static float on_host[256], one = 1;
    void *arguments[] = {&on_device, &one};
    cudaMemcpy(on_device, on_host, sizeof(on_host), cudaMemcpyHostToDevice);
    saxpy<<<dim3(4, 5, 6), dim3(7, 8, 9)>>>(2, on_device, on_device);
    cudaLaunchKernel(fill<float>, 1, 256, arguments);
    return cudaDeviceSynchronize();
}

int main() {
    float *on_device = nullptr;
    cudaMalloc(&on_device, 4096);
    setlinebuf(stdout);
    puts("ready");
    for (int steps; scanf("%d", &steps) == 1;) {
        cudaError_t code = cudaSuccess;
        while (steps--)
            code = step(on_device);
        printf("{\"code\": %d}\n", code);
    }
}
