import math

import torch

from kernelgym import cuda

module = cuda.RawModule(r"""
template <typename T, typename U>
__global__ void row_sum(const T* x, U* out, int64_t n) {
    __shared__ float partial[4];
    float acc = 0.0f;
    for (int64_t i = threadIdx.x; i < n; i += blockDim.x) acc += (float)x[blockIdx.x * n + i];
    for (int offset = 16; offset > 0; offset /= 2) acc += __shfl_down_sync(0xffffffff, acc, offset);
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = acc;
    __syncthreads();
    if (threadIdx.x < 4) {
        acc = partial[threadIdx.x];
        for (int offset = 2; offset > 0; offset /= 2) acc += __shfl_down_sync(0xffffffff, acc, offset);
        if (threadIdx.x == 0) partial[0] = acc;
    }
    __syncthreads();
    if (threadIdx.x == 0) out[blockIdx.x] = (U)partial[0];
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
