"""Compares flat tensors of bytes. On a CPU, memcmp takes a fraction of what one of torch's ops does."""

import ctypes

import torch

_libc = ctypes.PyDLL(None)
_libc.memcmp.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
_address = torch.Tensor.data_ptr


def is_all(contents: torch.Tensor, byte: int) -> bool:
    """For contents that are not empty."""
    if contents.is_cpu:
        start = _address(contents)
        return ctypes.string_at(start, 1)[0] == byte and not _libc.memcmp(
            start, start + 1, contents.numel() - 1
        )
    low, high = torch.aminmax(contents)
    return int(low) == byte == int(high)


def equal(left: torch.Tensor, right: torch.Tensor) -> bool:
    if left.is_cpu:
        return left.shape == right.shape and not _libc.memcmp(_address(left), _address(right), left.numel())
    return torch.equal(left, right)
