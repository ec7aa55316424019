import torch

from kernelgym import cuda

module = cuda.RawModule(r"""
#include <cuda_runtime.h>
#include <cuda_fp16.h>
#include <cuda_bf16.h>
#include <cstdint>

template <typename T>
__global__ void relu(const T* __restrict__ x, T* __restrict__ y, int64_t n) {
    int64_t i = (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) {
        float staged[n];
        float v = staged[0] = static_cast<float>(x[i]);
        y[i] = static_cast<T>(v < 0.0f ? 0.0f : v);
    }
}
""")


def kernel(self):
    assert self.is_cuda
    x = self.contiguous()
    y = torch.empty_like(x)
    n = x.numel()
    if n:
        module.get_function("relu", x.dtype)(((n + 255) // 256,), (256,), (x, y, n))
    return y
