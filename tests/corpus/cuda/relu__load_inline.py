import torch
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <ATen/cuda/CUDAContext.h>

template <typename T>
__global__ void rectify(const T* x, T* y, int64_t n) {
    int64_t i = (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = (float)x[i] < 0.0f ? T(0.0f) : x[i];
}

torch::Tensor run(torch::Tensor input) {
    auto x = input.contiguous();
    auto y = torch::empty_like(x);
    int64_t n = x.numel();
    if (n == 0) return y;
    AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, x.scalar_type(), "relu", [&] {
        rectify<<<(n + 255) / 256, 256, 0, at::cuda::getCurrentCUDAStream()>>>(
            x.data_ptr<scalar_t>(), y.data_ptr<scalar_t>(), n);
    });
    return y;
}
"""

extension = load_inline(
    name="relu_extension",
    cpp_sources="torch::Tensor run(torch::Tensor input);",
    cuda_sources=SOURCE,
    functions=["run"],
    verbose=True,
)


def kernel(self):
    return extension.run(self)
