"""The runner's stopwatches. Each adds up the spans between `start` and `stop`.

On a GPU, `stop` waits for the caller's stream and not for the device: work on a stream that was never joined
must not get into the receipts.
"""

from time import perf_counter

import torch

_FASTEST_CLOCK_HZ = 3e9


class HostStopwatch:
    def __init__(self, device: str) -> None:
        self._on_gpu = device == "cuda"
        self._started = self._total = 0.0

    def start(self) -> None:
        if self._on_gpu:
            torch.cuda.synchronize()
        self._started = perf_counter()

    def stop(self) -> None:
        if self._on_gpu:
            torch.cuda.current_stream().synchronize()
        self._total += perf_counter() - self._started

    def seconds(self) -> float:
        if self._on_gpu:
            torch.cuda.synchronize()
        return self._total


class EventStopwatch:
    """CUDA events on the caller's stream.

    If it `waits` at both ends of a span, the runner's own work never hides behind a kernel. It then costs
    every kernel the same, which is what lets the judge subtract it. `hold_up_s` keeps the device busy before
    each span, so that the host gets ahead of it.
    """

    def __init__(self, waits: bool = True, hold_up_s: float = 0.0) -> None:
        self._waits = waits
        self._hold_up_cycles = int(hold_up_s * _FASTEST_CLOCK_HZ)
        self._spans: list[tuple[torch.cuda.Event, torch.cuda.Event]] = []

    def start(self) -> None:
        self._spans.append((torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)))
        if self._waits:
            torch.cuda.synchronize()
        if self._hold_up_cycles:
            torch.cuda._sleep(self._hold_up_cycles)
        self._spans[-1][0].record()

    def stop(self) -> None:
        end = self._spans[-1][1]
        end.record()
        if self._waits:
            end.synchronize()

    def seconds(self) -> float:
        torch.cuda.synchronize()
        return sum(start.elapsed_time(end) for start, end in self._spans) / 1000


Stopwatch = HostStopwatch | EventStopwatch
