import struct

import torch

from kernelgym import cuda

module = cuda.RawModule(r"""
#include <type_traits>

struct Layout { long long rank, size[8], a[8], b[8]; };

template <typename T>
__device__ float widen(T v) {
    if constexpr (std::is_same<T, __half>::value) return __half2float(v);
    else if constexpr (std::is_same_v<T, __nv_bfloat16>) return __bfloat162float(v);
    else return v;
}

template <typename T>
__global__ void add(const T* a, const T* b, float number, float alpha, T* out, Layout layout, long long n) {
    long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;
    if (i >= n) return;
    long long at_a = 0, at_b = 0, rest = i;
    for (int d = layout.rank - 1; d >= 0; --d) {
        long long c = rest % layout.size[d];
        rest /= layout.size[d];
        at_a += c * layout.a[d];
        at_b += c * layout.b[d];
    }
    out[i] = T(fmaf(alpha, b ? widen(b[at_b]) : number, widen(a[at_a])));
}
""")


def pad(values):
    return [*values, *[0] * (8 - len(values))]


def kernel(self, other, *, alpha=1):
    dtype = torch.result_type(self, other)
    is_tensor = isinstance(other, torch.Tensor)
    a, b = torch.broadcast_tensors(self.to(dtype), other.to(dtype) if is_tensor else self)
    out = torch.empty(a.shape, dtype=dtype, device="cuda")
    layout = struct.pack("25q", a.dim(), *pad(a.shape), *pad(a.stride()), *pad(b.stride()))
    n = out.numel()
    args = (a, b if is_tensor else None, 0 if is_tensor else other, alpha, out, layout, n)
    module.get_function("add", dtype)(((n + 255) // 256,), (256,), args)
    return out
