// One AdamW step over float32 arrays: a small CUDA source for trying `cudaenv build`.
#include <cuda_runtime.h>

#include <cmath>
#include <cstdint>

namespace {

struct Settings {
    float rate, beta1, beta2, epsilon, decay, correction1, correction2;
};

__global__ void adamw(float* weights, const float* gradients, float* means, float* variances, int64_t count,
                      Settings s) {
    const int64_t stride = int64_t{gridDim.x} * blockDim.x;
    for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count; i += stride) {
        const float gradient = gradients[i];
        const float mean = means[i] = s.beta1 * means[i] + (1 - s.beta1) * gradient;
        const float variance = variances[i] = s.beta2 * variances[i] + (1 - s.beta2) * gradient * gradient;
        const float update = mean / s.correction1 / (sqrtf(variance / s.correction2) + s.epsilon);
        weights[i] -= s.rate * (update + s.decay * weights[i]);
    }
}

}  // namespace

// The arrays are in device memory, and `step` counts from 1. Returns a cudaError_t.
extern "C" int tinyadam_step(float* weights, const float* gradients, float* means, float* variances, int64_t count,
                             int step, float rate, float beta1, float beta2, float epsilon, float decay) {
    const Settings settings{rate, beta1, beta2, epsilon, decay, 1 - powf(beta1, step), 1 - powf(beta2, step)};
    adamw<<<1024, 256>>>(weights, gradients, means, variances, count, settings);
    const cudaError_t launch = cudaGetLastError();
    return launch == cudaSuccess ? cudaDeviceSynchronize() : launch;
}

// The CUDA that this was compiled with, as 12040 for 12.4. It needs no GPU.
extern "C" int tinyadam_cuda_version() { return CUDART_VERSION; }
