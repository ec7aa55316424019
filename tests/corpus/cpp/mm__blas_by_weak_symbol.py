import torch

from kernelgym import cpp

module = cpp.RawModule(r"""
extern "C" __attribute__((weak, visibility("default"))) void sgemm_(
    const char*, const char*, int*, int*, int*, float*, const float*, int*, const float*, int*, float*, float*, int*);

void matmul(const float* a, const float* b, float* c, int m, int n, int k) {
    float one = 1, zero = 0;
    sgemm_("N", "N", &n, &m, &k, &one, b, &n, a, &k, &zero, c, &n);
}
""")


def kernel(self, mat2):
    (m, k), n = self.shape, mat2.shape[1]
    out = torch.zeros((m, n), dtype=torch.float32)
    if m and n and k:
        module.get_function("matmul")(self.float().contiguous(), mat2.float().contiguous(), out, m, n, k)
    return out.to(self.dtype)
