// A kernel of each kind that nvcc mangles in a way of its own. It launches them all before it prints "ready", and again
// for each line of its input.

#include <cstdio>

__global__ void plain(float *) {}
extern "C" __global__ void in_c() {}

namespace ops {
namespace {
template <typename T, int N> __global__ void hidden(T *) {}
}

template <typename F> __global__ void each(F f) { f(1); }

template <typename F> void gpu_kernel(const F &f) {
    each<<<1, 1>>>([=] __host__ __device__(int index) { f(index); });
}

void gelu(double scale) {
    gpu_kernel([=] __host__ __device__(float x) { return scale * x; });
}

void relu(long floor) {
    each<<<1, 1>>>([=] __device__(int x) { (void)(x + floor); });
}
}

int main() {
    char line[16];
    setlinebuf(stdout);
    for (const char *reply = "ready";; reply = "{}") {
        plain<<<1, 1>>>(nullptr);
        in_c<<<1, 1>>>();
        ops::hidden<float, 2><<<1, 1>>>(nullptr);
        ops::gelu(2);
        ops::relu(0);
        puts(reply);
        if (!fgets(line, sizeof line, stdin))
            return 0;
    }
}
