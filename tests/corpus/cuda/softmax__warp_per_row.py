import torch

from kernelgym import cuda

module = cuda.RawModule(r"""
#include <float.h>
#include <math.h>

__inline__ __device__ float warp_max(float v) {
    for (int offset = 16; offset > 0; offset >>= 1) v = fmaxf(v, __shfl_xor_sync(0xffffffff, v, offset));
    return v;
}

__inline__ __device__ float warp_sum(float v) {
    for (int offset = 16; offset > 0; offset >>= 1) v += __shfl_down_sync(0xffffffff, v, offset);
    return __shfl_sync(0xffffffff, v, 0);
}

template <typename T, typename U>
__global__ void softmax(const T* x, U* y, int rows, int cols) {
    int row = blockIdx.x * blockDim.y + threadIdx.y;
    if (row >= rows) return;
    x += (size_t)row * cols;
    y += (size_t)row * cols;
    float top = -INFINITY;
    for (int c = threadIdx.x; c < cols; c += warpSize) top = fmaxf(top, (float)x[c]);
    top = warp_max(top);
    float total = 0.0f;
    for (int c = threadIdx.x; c < cols; c += warpSize) total += __expf((float)x[c] - top);
    total = warp_sum(total);
    for (int c = threadIdx.x; c < cols; c += warpSize) y[c] = (U)(__expf((float)x[c] - top) / total);
}
""")


def kernel(self, dim, half_to_float):
    x = self.movedim(dim, -1).contiguous()
    out = torch.empty(x.shape, dtype=torch.float32 if half_to_float else x.dtype, device=x.device)
    if x.numel():
        cols = x.shape[-1] if x.dim() else 1
        rows = x.numel() // cols
        softmax = module.get_function("softmax", x.dtype, out.dtype)
        softmax(((rows + 3) // 4,), (32, 4), (x, out, rows, cols))
    return out.movedim(-1, dim)
