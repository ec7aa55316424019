"""Keeps eager's float32 at float32, whatever the surrounding program has set."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

_backends: Any = torch.backends
_SWITCHES = (_backends.cuda.matmul, _backends.cudnn.conv, _backends.mkldnn.matmul, _backends.mkldnn.conv)
_lock = threading.Lock()
_users = 0
_saved: list[str] = []


@contextmanager
def ieee_float32() -> Iterator[None]:
    """Turns TF32 off, cuDNN included. The switches are global, so the last thread out restores them."""
    global _users
    with _lock:
        if not _users:
            _saved[:] = [switch.fp32_precision for switch in _SWITCHES]
            for switch in _SWITCHES:
                switch.fp32_precision = "ieee"
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                for switch, precision in zip(_SWITCHES, _saved, strict=True):
                    switch.fp32_precision = precision
