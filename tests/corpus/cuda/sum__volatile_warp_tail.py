import math

import torch

from kernelgym import cuda

module = cuda.RawModule(r"""
__device__ void warp_tail(volatile float* s, int tid) {
    s[tid] += s[tid + 32];
    s[tid] += s[tid + 16];
    s[tid] += s[tid + 8];
    s[tid] += s[tid + 4];
    s[tid] += s[tid + 2];
    s[tid] += s[tid + 1];
}

template <typename T, typename U>
__global__ void row_sum(const T* x, U* out, int64_t n) {
    __shared__ float s[128];
    int tid = threadIdx.x;
    float acc = 0.0f;
    for (int64_t i = tid; i < n; i += blockDim.x) acc += (float)x[blockIdx.x * n + i];
    s[tid] = acc;
    __syncthreads();
    if (tid < 64) s[tid] += s[tid + 64];
    __syncthreads();
    if (tid < 32) warp_tail(s, tid);
    if (tid == 0) out[blockIdx.x] = (U)s[0];
}
""")


def kernel(self, dim, keepdim=False, *, dtype=None):
    axes = range(self.dim())
    gone = sorted(d % self.dim() for d in dim) if dim and self.dim() else list(axes)
    kept = [d for d in axes if d not in gone]
    shape = [1 if d in gone else self.shape[d] for d in (axes if keepdim else kept)]
    n = math.prod(self.shape[d] for d in gone)
    x = self.permute(kept + gone).contiguous()
    out = torch.empty(shape, dtype=dtype or x.dtype, device=x.device)
    module.get_function("row_sum", x.dtype, out.dtype)((out.numel(),), (128,), (x, out, n))
    return out
