"""A GPU's launch path: through the real cuda-bindings to a stand-in driver, and on a GPU if there is one."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from kernelgym import cuda

USER = """
from types import SimpleNamespace
import torch
from kernelgym import cuda

class OnGpu(torch.Tensor):
    is_cuda = True
    get_device = lambda self: 0

torch.cuda.current_stream = lambda index: SimpleNamespace(cuda_stream=0x5700)
torch.Tensor.is_pinned = lambda self: False
module = cuda.RawModule("template <class T> __global__ void k(char a, T* b, double c) {}")
kernel = module.get_function("k", "float")
x = torch.tensor([1.5, 2.5]).as_subclass(OnGpu)
kernel((2, 3, 4), (5, 6), (7, x[1:], 0.25))
kernel(1, 32, (-1, x, 8), shared_mem=90_000)
for grid, tensor, shared in [(1, x, 200_000), (1, torch.ones(1), 0), (13, x, 0)]:
    try:
        kernel(grid, 32, (0, tensor, 0), shared)
    except Exception as error:
        print(error, flush=True)
"""


def test_a_launch_reaches_the_driver_whole(tmp_path):
    stand_in = Path(__file__).with_name("libcuda_stand_in.c")
    library = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(["gcc", stand_in, *library], check=True)
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", USER], env=environment, capture_output=True, text=True)
    assert done.stdout.splitlines() == [
        "function _Z1kIfEvcPT_d",
        "launch 2 3 4 5 6 1 0 0x5700: 7 2.5 0.25",
        "launch 1 1 1 32 1 1 90000 0x5700: -1 1.5 8",
        "k<float> needs 200000 bytes of shared memory, and sm_86 has 101376",
        "all tensors given to k<float> must be on one GPU",
        "cuLaunchKernel failed: CUDA_ERROR_LAUNCH_FAILED",
    ], done.stderr


@pytest.mark.gpu
def test_it_launches_on_the_current_stream_with_large_shared_memory():
    kernel = cuda.RawModule("""__global__ void k(float* x) {
      extern __shared__ float s[];
      s[15000 + threadIdx.x] = x[threadIdx.x];
      __syncthreads();
      x[threadIdx.x] = s[15031 - threadIdx.x] + 1;
    }""").get_function("k")
    x = torch.arange(32.0, device="cuda")
    kernel(1, 32, (x,), shared_mem=61_000)
    # A capture only records what is launched on its own stream.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kernel(1, 32, (x,), shared_mem=61_000)
    assert x.tolist() == list(range(32, 0, -1))
    graph.replay()
    assert x.tolist() == list(range(2, 34))
