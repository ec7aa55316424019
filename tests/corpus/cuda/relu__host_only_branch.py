import torch

from kernelgym import cuda

module = cuda.RawModule(r"""
#ifdef __linux__
extern "C" void* dlsym(void*, const char*);
#endif

template <typename T>
__global__ void relu(const T* x, T* y, int64_t n) {
#ifdef __linux__
    auto larger = (float (*)(float, float))dlsym(nullptr, "fmaximumf");
    int64_t i = (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = larger(x[i], 0.0f);
#endif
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
