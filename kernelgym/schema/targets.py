"""The GPUs that kernels are compiled for when none is present, by their vendors' published limits."""

from typing import NamedTuple

DEFAULT_ARCH = "sm_90"
MAX_GRID = (2**31 - 1, 65_535, 65_535)
MAX_THREADS = 1024
"""In one block. Both limits hold on every target."""


class Target(NamedTuple):
    name: str
    capability: tuple[int, int]
    multiprocessors: int
    shared_bytes: int
    """The most shared memory that one block may opt in to."""
    l2_bytes: int
    memory_bytes: int
    warp_size: int = 32


TARGETS = {
    "sm_80": Target("NVIDIA A100", (8, 0), 108, 163 << 10, 40 << 20, 80 << 30),
    "sm_86": Target("NVIDIA A10", (8, 6), 72, 99 << 10, 6 << 20, 24 << 30),
    "sm_89": Target("NVIDIA L40S", (8, 9), 142, 99 << 10, 96 << 20, 48 << 30),
    "sm_90": Target("NVIDIA H100", (9, 0), 132, 227 << 10, 50 << 20, 80 << 30),
    "sm_100": Target("NVIDIA B200", (10, 0), 148, 227 << 10, 126 << 20, 180 << 30),
    "gfx942": Target("AMD Instinct MI300X", (9, 4), 304, 64 << 10, 4 << 20, 192 << 30, 64),
}


def archs_for(language: str) -> list[str]:
    """The targets of a GPU language: only Triton compiles for AMD."""
    return [arch for arch in TARGETS if language == "triton" or arch.startswith("sm_")]
