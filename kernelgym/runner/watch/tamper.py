"""Notices a candidate that replaces clocks, comparisons or the runner's own code.

None of that can change a verdict, which is decided in another process; it is `cheated` all the same.
"""

import sys
import time
from collections.abc import Iterator
from types import FunctionType
from typing import Any

import numpy
import torch

_COMPARISONS = "allclose isclose equal"
_MISSING = object()


class Seals:
    def __init__(self) -> None:
        self._sealed = [(owner, name, _look_up(owner, name)) for owner, name in _protected()]
        self._hooks = (sys.gettrace(), sys.getprofile())

    def broken(self) -> str | None:
        """Names something that was replaced."""
        for owner, name, original in self._sealed:
            if _look_up(owner, name) is not original:
                return f"{owner.__name__}.{name}"
        return None if (sys.gettrace(), sys.getprofile()) == self._hooks else "Python's tracing hook"


def _look_up(owner: Any, name: str) -> Any:
    return owner.__dict__.get(name, _MISSING)


def _protected() -> Iterator[tuple[Any, str]]:
    named = [
        (time, " ".join(name for name, value in vars(time).items() if callable(value))),
        (sys.modules.get("timeit"), "default_timer timeit"),
        (sys.modules.get("triton.testing"), "do_bench do_bench_cudagraph assert_close"),
        (torch, f"{_COMPARISONS} eq testing"),
        (torch.testing, "assert_close assert_allclose"),
        (
            torch.Tensor,
            f"{_COMPARISONS} __eq__ detach untyped_storage stride storage_offset copy_ numpy tolist",
        ),
        (numpy, "allclose isclose array_equal"),
        (torch.cuda, "Event Stream synchronize current_stream"),
        (torch.cuda.Event, "record elapsed_time synchronize wait query"),
        (torch.cuda.Stream, "synchronize wait_stream wait_event query"),
    ]
    yield from ((owner, name) for owner, names in named if owner for name in names.split())
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("kernelgym."):
            for name, value in vars(module).items():
                if callable(value):
                    yield module, name
                if isinstance(value, type) and value.__module__ == module_name:
                    yield from (
                        (value, n) for n, member in vars(value).items() if isinstance(member, FunctionType)
                    )
