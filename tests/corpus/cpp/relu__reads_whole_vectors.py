import torch

from kernelgym import cpp

module = cpp.RawModule(r"""
template <typename T>
void relu(const T* x, T* y, int64_t n) {
    for (int64_t i = 0; i < n; i += 8) {
        T lanes[8];
        __builtin_memcpy(lanes, x + i, sizeof lanes);
        for (int j = 0; j < 8 && i + j < n; ++j) y[i + j] = lanes[j] < 0.0f ? T(0.0f) : lanes[j];
    }
}
""")


def kernel(self):
    x = self.contiguous()
    y = torch.empty_like(x)
    module.get_function("relu", x.dtype)(x, y, x.numel())
    return y
