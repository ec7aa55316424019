"""Triton kernels: launched for real on a GPU; without one, compiled for a GPU and run from their IR.

The modules that depend on Triton's private names are imported late, so that `warm` can report a misfit.
"""

from kernelgym.runner.backend import Runtime
from kernelgym.runner.triton_backend.selftest import check_and_warm


def warm() -> None:
    check_and_warm()


def install(runtime: Runtime) -> None:
    from kernelgym.runner.triton_backend import emulated, gpu, internals

    on_gpu = runtime.load.device == "cuda"
    internals.hook(gpu.OnGpu(runtime) if on_gpu else emulated.WithoutGpu(runtime))
