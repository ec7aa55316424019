import math

import torch

from kernelgym import cuda

module = cuda.RawModule(r"""
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
namespace cg = cooperative_groups;

template <typename T, typename U>
__global__ void row_sum(const T* x, U* out, int64_t n) {
    __shared__ float partial[4];
    cg::thread_block block = cg::this_thread_block();
    cg::thread_block_tile<32> warp = cg::tiled_partition<32>(block);
    float acc = 0.0f;
    for (int64_t i = block.thread_rank(); i < n; i += block.size()) acc += (float)x[blockIdx.x * n + i];
    acc = cg::reduce(warp, acc, cg::plus<float>());
    if (warp.thread_rank() == 0) partial[warp.meta_group_rank()] = acc;
    block.sync();
    if (block.thread_rank() == 0) out[blockIdx.x] = (U)(partial[0] + partial[1] + partial[2] + partial[3]);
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
