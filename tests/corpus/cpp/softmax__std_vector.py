import torch

from kernelgym import cpp

module = cpp.RawModule(r"""
#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

template <typename T, typename U>
void softmax(const T* x, U* y, int64_t rows, int64_t cols) {
    #pragma omp parallel if (rows * cols > 16384)
    {
        std::vector<float> row(cols);
        #pragma omp for
        for (int64_t r = 0; r < rows; ++r) {
            float top = -std::numeric_limits<float>::infinity();
            for (int64_t c = 0; c < cols; ++c) top = std::max(top, row[c] = x[r * cols + c]);
            double total = 0;
            for (float& v : row) total += v = std::exp(v - top);
            for (int64_t c = 0; c < cols; ++c) y[r * cols + c] = row[c] / total;
        }
    }
}
""")


def kernel(self, dim, half_to_float):
    x = self.movedim(dim, -1).contiguous()
    out = torch.empty(x.shape, dtype=torch.float32 if half_to_float else x.dtype, device=x.device)
    if x.numel():
        cols = x.shape[-1] if x.dim() else 1
        rows = x.numel() // cols
        softmax = module.get_function("softmax", x.dtype, out.dtype)
        softmax(x, out, rows, cols)
    return out.movedim(-1, dim)
