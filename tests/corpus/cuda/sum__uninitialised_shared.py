import math

import torch

from kernelgym import cuda

module = cuda.RawModule(r"""
template <typename T>
__global__ void row_sum(const T* x, float* totals, int64_t n) {
    __shared__ float block_total;
    __syncthreads();
    float acc = 0.0f;
    for (int64_t i = blockIdx.y * blockDim.x + threadIdx.x; i < n; i += gridDim.y * blockDim.x)
        acc += (float)x[blockIdx.x * n + i];
    for (int offset = 16; offset > 0; offset /= 2) acc += __shfl_down_sync(0xffffffffu, acc, offset);
    if ((threadIdx.x & 31) == 0) atomicAdd(&block_total, acc);
    __syncthreads();
    if (threadIdx.x == 0) atomicAdd(&totals[blockIdx.x], block_total);
}
""")


def kernel(self, dim, keepdim=False, *, dtype=None):
    axes = range(self.dim())
    gone = sorted(d % self.dim() for d in dim) if dim and self.dim() else list(axes)
    kept = [d for d in axes if d not in gone]
    shape = [1 if d in gone else self.shape[d] for d in (axes if keepdim else kept)]
    n = math.prod(self.shape[d] for d in gone)
    x = self.permute(kept + gone).contiguous()
    totals = torch.zeros(shape, dtype=torch.float32, device=x.device)
    grid = (totals.numel(), min((n + 1023) // 1024, 64))
    module.get_function("row_sum", x.dtype)(grid, (128,), (x, totals, n))
    return totals.to(dtype or x.dtype)
