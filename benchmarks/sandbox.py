"""Prints what a sandbox costs: `python benchmarks/sandbox.py [local] [docker]`."""

import statistics
import sys
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

from kernelgym.sandbox.choose import open_sandbox

CHILDREN = 50


def measure(kind: Any) -> None:
    seconds: dict[str, list[float]] = {}

    def timed(name: str, action: Callable[[], Any]) -> Any:
        started = time.perf_counter()
        outcome = action()
        seconds.setdefault(name, []).append(time.perf_counter() - started)
        return outcome

    with closing(timed("open", lambda: open_sandbox(kind, "triton"))) as sandbox:
        for _ in range(CHILDREN):
            time.sleep(0.1)  # An evaluation's worth, in which the next child is forked.
            child = timed("spawn", sandbox.spawn)
            time.sleep(0.1)
            timed("pause", child.pause)
            timed("resume", child.resume)
            timed("end", child.end)
        for _ in range(CHILDREN):
            timed("spawn and end, back to back", lambda: sandbox.spawn().end())
        timed("close", sandbox.close)
    for name, values in seconds.items():
        print(f"{kind:<7}{name:<28}{statistics.median(values) * 1e3:9.2f} ms (median of {len(values)})")


if __name__ == "__main__":
    for name in sys.argv[1:] or ["local"]:
        measure(name)
