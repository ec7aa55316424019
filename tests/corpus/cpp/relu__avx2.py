import torch

from kernelgym import cpp

module = cpp.RawModule(r"""
#ifdef __AVX2__
#include <immintrin.h>
#endif
#include <type_traits>

template <typename T>
void relu(const T* x, T* y, int64_t n) {
    int64_t i = 0;
#ifdef __AVX2__
    if constexpr (std::is_same_v<T, float>)
        for (; i + 8 <= n; i += 8) _mm256_storeu_ps(y + i, _mm256_max_ps(_mm256_setzero_ps(), _mm256_loadu_ps(x + i)));
#endif
    for (; i < n; ++i) y[i] = x[i] < 0.0f ? T(0.0f) : x[i];
}
""")


def kernel(self):
    x = self.contiguous()
    y = torch.empty_like(x)
    module.get_function("relu", x.dtype)(x, y, x.numel())
    return y
