"""The runner's stopwatches. Each adds up the spans between `start` and `stop`."""

from time import perf_counter

import torch

_FASTEST_CLOCK_HZ = 3e9


class HostStopwatch:
    """On a GPU, a span runs from an idle device until the caller's stream is done."""

    def __init__(self, device: str) -> None:
        self._on_gpu = device == "cuda"
        self._started = self._total = 0.0

    def start(self) -> None:
        if self._on_gpu:
            torch.cuda.synchronize()
        self._started = perf_counter()

    def stop(self) -> None:
        if self._on_gpu:
            # Not the whole device: work on a stream that was never joined must not get into the receipts.
            torch.cuda.current_stream().synchronize()
        self._total += perf_counter() - self._started

    def seconds(self) -> float:
        wait_for("cuda" if self._on_gpu else "cpu")
        return self._total


class EventStopwatch:
    """CUDA events on the caller's stream. It never waits before `seconds`, so the queue stays full."""

    def __init__(self, hold_up_s: float = 0.0) -> None:
        self._hold_up_cycles = int(hold_up_s * _FASTEST_CLOCK_HZ)
        self._events: list[torch.cuda.Event] = []

    def start(self) -> None:
        if self._hold_up_cycles:
            torch.cuda._sleep(self._hold_up_cycles)
        self.stop()

    def stop(self) -> None:
        self._events.append(torch.cuda.Event(enable_timing=True))
        self._events[-1].record()

    def seconds(self) -> float:
        wait_for("cuda")
        spans = zip(self._events[::2], self._events[1::2], strict=True)
        return sum(start.elapsed_time(stop) for start, stop in spans) / 1000


def device_stopwatch(device: str, hold_up_s: float = 0.0) -> HostStopwatch | EventStopwatch:
    """`hold_up_s` keeps a GPU busy before each span, so that the host gets ahead of it."""
    return EventStopwatch(hold_up_s) if device == "cuda" else HostStopwatch(device)


def wait_for(device: str) -> None:
    if device == "cuda":
        torch.cuda.synchronize()
