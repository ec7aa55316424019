import torch

from kernelgym import cuda

module = cuda.RawModule(r"""
template <typename T>
__global__ void relu(const T* x, T* y, int n) {
    constexpr int WIDTH = 16 / sizeof(T);
    int first = (blockIdx.x * blockDim.x + threadIdx.x) * WIDTH;
    if (first >= n) return;
    float4 pack = *reinterpret_cast<const float4*>(x + first);
    const T* values = reinterpret_cast<const T*>(&pack);
    for (int j = 0; j < WIDTH && first + j < n; ++j) y[first + j] = (float)values[j] < 0.0f ? T(0.0f) : values[j];
}
""")


def kernel(self):
    assert self.is_cuda
    x = self.contiguous()
    y = torch.empty_like(x)
    n = x.numel()
    if n:
        module.get_function("relu", x.dtype)(((n + 255) // 256,), (256,), (x, y, n))
    return y
