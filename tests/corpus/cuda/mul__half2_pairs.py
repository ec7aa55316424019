import torch

from kernelgym import cuda

module = cuda.RawModule(r"""
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define PAIRED(NAME, T, T2)                                                          \
    extern "C" __global__ void NAME(const T* a, const T* b, T* out, int n) {         \
        int i = blockIdx.x * blockDim.x + threadIdx.x;                               \
        if (2 * i + 1 < n) ((T2*)out)[i] = __hmul2(((const T2*)a)[i], ((const T2*)b)[i]); \
        else if (2 * i < n) out[2 * i] = __hmul(a[2 * i], b[2 * i]);                 \
    }
PAIRED(mul_half, half, half2)
PAIRED(mul_bf16, __nv_bfloat16, __nv_bfloat162)

extern "C" __global__ void mul_float(const float* a, const float* b, float* out, int n) {
    int i = 2 * (blockIdx.x * blockDim.x + threadIdx.x);
    for (int j = i; j < min(i + 2, n); ++j) out[j] = a[j] * b[j];
}

template <typename T>
__global__ void scale(const T* a, float factor, T* out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = (float)a[i] * factor;
}
""")


NAMES = {torch.float32: "mul_float", torch.float16: "mul_half", torch.bfloat16: "mul_bf16"}


def fresh(t, dtype):
    return torch.empty(t.shape, dtype=dtype, device=t.device).copy_(t)


def kernel(self, other):
    dtype = torch.result_type(self, other)
    if not isinstance(other, torch.Tensor):
        a = fresh(self, dtype)
        out = torch.empty_like(a)
        module.get_function("scale", dtype)((a.numel() + 255) // 256, 256, (a, other, out, a.numel()))
        return out
    a, b = (fresh(t, dtype) for t in torch.broadcast_tensors(self, other))
    out = torch.empty_like(a)
    module.get_function(NAMES[dtype])((a.numel() + 511) // 512, 256, (a, b, out, a.numel()))
    return out
