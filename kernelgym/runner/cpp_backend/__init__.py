"""C++ kernels: built by g++ for this CPU and called through ctypes."""

from kernelgym.runner.backend import Runtime
from kernelgym.runner.cpp_backend import bounds, build
from kernelgym.runner.native import host


def warm() -> None:
    build.toolchain()
    bounds.checker()


def install(runtime: Runtime) -> None:
    host.runtime = runtime
