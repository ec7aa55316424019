import math

import torch

from kernelgym import cpp

module = cpp.RawModule(r"""
#include <omp.h>
#include <thread>

template <typename T, typename U>
void row_sum(const T* x, U* out, int64_t rows, int64_t n) {
    auto add_rows = [=](int64_t first, int64_t last) {
        for (int64_t r = first; r < last; ++r) {
            double acc = 0;
            for (int64_t i = 0; i < n; ++i) acc += x[r * n + i];
            out[r] = acc;
        }
    };
    int64_t split = omp_get_max_threads() > 1 ? rows / 2 : 0;
    std::thread helper(add_rows, 0, split);
    add_rows(split, rows);
    helper.join();
}
""")


def kernel(self, dim, keepdim=False, *, dtype=None):
    axes = range(self.dim())
    gone = sorted(d % self.dim() for d in dim) if dim and self.dim() else list(axes)
    kept = [d for d in axes if d not in gone]
    shape = [1 if d in gone else self.shape[d] for d in (axes if keepdim else kept)]
    n = math.prod(self.shape[d] for d in gone)
    x = self.permute(kept + gone).contiguous()
    out = torch.empty(shape, dtype=dtype or x.dtype)
    module.get_function("row_sum", x.dtype, out.dtype)(x, out, out.numel(), n)
    return out
