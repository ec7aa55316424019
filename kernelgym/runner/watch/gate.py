"""Tells, for each thread, whether the code now running is the candidate's or the runner's own."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch


class _Gate(threading.local):
    trusted = False


_gate = _Gate()


def is_trusted() -> bool:
    return _gate.trusted


@contextmanager
def trusting(trusted: bool = True) -> Iterator[None]:
    """Our modes stay on but pass calls through, so that a nested block can withdraw the trust."""
    before, _gate.trusted = _gate.trusted, trusted
    try:
        yield
    finally:
        _gate.trusted = before


@contextmanager
def bookkeeping() -> Iterator[None]:
    """For the watch's own many small ops, which skip the modes altogether."""
    with (
        trusting(),
        torch._C.DisableTorchFunction(),
        torch._C._DisableTorchDispatch(),
        torch.inference_mode(False),
    ):
        yield
