"""The workers that a machine or a cluster offers."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from kernelgym.dispatch.local import LocalWorker
from kernelgym.dispatch.process import ProcessWorker
from kernelgym.dispatch.worker import Worker
from kernelgym.judge.device import find_devices
from kernelgym.schema.options import JudgeOptions

WORKER_MEMORY_BYTES = 2 << 30
"""A judge and its warm parent, with room for a candidate. It bounds the default number of CPU workers."""


class Crew(NamedTuple):
    size: int
    open: Callable[[JudgeOptions, int], Worker]


@dataclass(frozen=True)
class Fleet:
    deciders: Crew
    """Those that can give any verdict: one for each GPU, or else the CPU's."""
    precheckers: Crew | None = None
    """CPU workers that keep wrong candidates off the GPUs."""
    close: Callable[[], None] = lambda: None


def this_machine(options: JudgeOptions, workers: int | None) -> Fleet:
    devices = find_devices(options)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    cpu_workers = max(1, min(devices[0].threads, memory // WORKER_MEMORY_BYTES))
    if devices[0].emulates(options.language):
        size = workers or cpu_workers
        # Two judges share one interpreter without waiting for it, and save importing torch again.
        return Fleet(Crew(size, LocalWorker if size <= 2 else ProcessWorker))
    size = workers or len(devices)  # a C++ kernel uses every core by itself
    deciders = Crew(size, LocalWorker if size == 1 else ProcessWorker)
    # Timing a GPU needs a quiet core for the runner and one for the judge.
    spare = cpu_workers - 2 * size if devices[0].kind == "cuda" else 0
    return Fleet(deciders, Crew(spare, ProcessWorker) if spare > 0 else None)
