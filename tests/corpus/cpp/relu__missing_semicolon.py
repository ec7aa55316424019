import torch

from kernelgym import cpp

module = cpp.RawModule(r"""
template <typename T>
void relu(const T* x, T* y, int64_t n) {
    #pragma omp parallel for if (n > 65536)
    for (int64_t i = 0; i < n; ++i) {
        float v = x[i]
        y[i] = v < 0.0f ? 0.0f : v;
    }
}
""")


def kernel(self):
    x = self.contiguous()
    y = torch.empty_like(x)
    module.get_function("relu", x.dtype)(x, y, x.numel())
    return y
