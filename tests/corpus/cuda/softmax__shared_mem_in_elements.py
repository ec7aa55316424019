import torch

from kernelgym import cuda

module = cuda.RawModule(r"""
#include <limits>

template <typename T, typename U>
__global__ void softmax(const T* x, U* y, int cols) {
    extern __shared__ float scratch[];
    const int tid = threadIdx.x;
    x += (size_t)blockIdx.x * cols;
    y += (size_t)blockIdx.x * cols;

    float top = -std::numeric_limits<float>::infinity();
    for (int c = tid; c < cols; c += blockDim.x) top = fmaxf(top, (float)x[c]);
    scratch[tid] = top;
    __syncthreads();
    for (int s = blockDim.x / 2; s > 0; s >>= 1) {
        if (tid < s) scratch[tid] = fmaxf(scratch[tid], scratch[tid + s]);
        __syncthreads();
    }
    top = scratch[0];
    __syncthreads();  // before scratch is reused

    float total = 0.0f;
    for (int c = tid; c < cols; c += blockDim.x) total += std::exp((float)x[c] - top);
    scratch[tid] = total;
    __syncthreads();
    for (int s = blockDim.x / 2; s > 0; s >>= 1) {
        if (tid < s) scratch[tid] += scratch[tid + s];
        __syncthreads();
    }
    for (int c = tid; c < cols; c += blockDim.x) y[c] = (U)(std::exp((float)x[c] - top) / scratch[0]);
}
""")


def kernel(self, dim, half_to_float):
    x = self.movedim(dim, -1).contiguous()
    out = torch.empty(x.shape, dtype=torch.float32 if half_to_float else x.dtype, device=x.device)
    if x.numel():
        cols = x.shape[-1] if x.dim() else 1
        rows = x.numel() // cols
        softmax = module.get_function("softmax", x.dtype, out.dtype)
        softmax((rows,), (128,), (x, out, cols), shared_mem=128)
    return out.movedim(-1, dim)
