import torch

from kernelgym import cuda

module = cuda.RawModule(r"""
#include <mma.h>
using namespace nvcuda;

template <typename T>
__global__ void matmul(const T* A, const T* B, T* C, int M, int N, int K) {
    int top = blockIdx.y * 16, side = blockIdx.x * 16;
    __shared__ __align__(32) float tile[256];
    if constexpr (sizeof(T) == 2) {
        __shared__ __align__(32) T As[256], Bs[256];
        wmma::fragment<wmma::matrix_a, 16, 16, 16, T, wmma::row_major> a;
        wmma::fragment<wmma::matrix_b, 16, 16, 16, T, wmma::row_major> b;
        wmma::fragment<wmma::accumulator, 16, 16, 16, float> acc;
        wmma::fill_fragment(acc, 0.0f);
        for (int k0 = 0; k0 < K; k0 += 16) {
            for (int i = threadIdx.x; i < 256; i += 32) {
                int r = i / 16, c = i % 16;
                As[i] = top + r < M && k0 + c < K ? A[(size_t)(top + r) * K + k0 + c] : T(0.0f);
                Bs[i] = k0 + r < K && side + c < N ? B[(size_t)(k0 + r) * N + side + c] : T(0.0f);
            }
            __syncwarp();
            wmma::load_matrix_sync(a, As, 16);
            wmma::load_matrix_sync(b, Bs, 16);
            wmma::mma_sync(acc, a, b, acc);
            __syncwarp();
        }
        wmma::store_matrix_sync(tile, acc, 16, wmma::mem_row_major);
    } else {
        for (int i = threadIdx.x; i < 256; i += 32) {
            int r = top + i / 16, c = side + i % 16;
            float acc = 0.0f;
            for (int k = 0; k < K && r < M && c < N; ++k) acc += A[(size_t)r * K + k] * B[(size_t)k * N + c];
            tile[i] = acc;
        }
    }
    __syncwarp();
    for (int i = threadIdx.x; i < 256; i += 32)
        if (top + i / 16 < M && side + i % 16 < N) C[(size_t)(top + i / 16) * N + side + i % 16] = T(tile[i]);
}
""")


def kernel(self, mat2):
    (m, k), n = self.shape, mat2.shape[1]
    out = torch.empty((m, n), dtype=self.dtype, device=self.device)
    grid = ((n + 15) // 16, (m + 15) // 16)
    module.get_function("matmul", self.dtype)(grid, 32, (self.contiguous(), mat2.contiguous(), out, m, n, k))
    return out
