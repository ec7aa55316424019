import math

import torch

from kernelgym import cuda

module = cuda.RawModule(r"""
#include <cub/cub.cuh>

template <typename T, typename U>
__global__ void row_sum(const T* x, U* out, int64_t n) {
    using Reduce = cub::BlockReduce<float, 128>;
    __shared__ typename Reduce::TempStorage storage;
    float acc = 0.0f;
    for (int64_t i = threadIdx.x; i < n; i += blockDim.x) acc += (float)x[blockIdx.x * n + i];
    acc = Reduce(storage).Sum(acc);
    if (threadIdx.x == 0) out[blockIdx.x] = (U)acc;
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
