"""Notices a candidate that replaces clocks, comparisons or the runner's own code.

None of that can change a verdict, which is decided in another process; it is `cheated` all the same.
"""

import itertools
import operator
import sys
import time
from collections.abc import Iterator
from types import FunctionType
from typing import Any

import numpy
import torch

_COMPARISONS = "allclose isclose equal"


class Seals:
    def __init__(self) -> None:
        self._owners, self._names = zip(*_protected(), strict=True)
        self._getters = [vars(owner).get for owner in self._owners]
        self._originals = list(self._look_up())
        self._hooks = (sys.gettrace(), sys.getprofile())

    def broken(self) -> str | None:
        """Names something that was replaced."""
        # There are thousands, looked at after every call, so the loop stays out of Python.
        replaced = map(operator.is_not, self._look_up(), self._originals)
        for n in itertools.compress(itertools.count(), replaced):
            return f"{self._owners[n].__name__}.{self._names[n]}"
        return None if (sys.gettrace(), sys.getprofile()) == self._hooks else "Python's tracing hook"

    def _look_up(self) -> Iterator[Any]:
        return map(operator.call, self._getters, self._names)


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
