"""Answers that differ from eager's and are right too: other positions of equal values, and other orders."""

from typing import Any

import torch

from kernelgym.judge.reference import Reference
from kernelgym.tasks.fp8 import scale_rows, to_fp8

PICKS_ONE = ("max", "min", "median", "nanmedian", "kthvalue")
PICKS_MANY = ("sort", "topk")
SCANS = ("cummax", "cummin")
QUOTIENT_ERROR = 2.0**-20
"""Covers multiplying by a reciprocal, or a GPU's approximate division, before rounding to FP8."""


def in_eager_order(reference: Reference, parts: list[Any]) -> list[Any]:
    """Sorts an answer whose order is free, as that of `topk(sorted=False)` is."""
    named = reference.named
    if reference.task.id != "aten.topk.default" or named.get("sorted", True):
        return parts
    dim = named.get("dim", -1)
    values, order = parts[0].sort(dim=dim, descending=named.get("largest", True))
    return [values, parts[1].gather(dim, order)]


def also_right(reference: Reference, part: int, answer: torch.Tensor, whole: bool) -> torch.Tensor | None:
    """Marks the elements of `answer` that are right whatever eager gave; None if the op has one answer.

    Unless `whole`, only some elements are the candidate's, so repeats among them prove nothing.
    """
    namespace, name, _ = reference.task.id.split(".")
    named = reference.named
    if (namespace, name, part) == ("kernelgym", "quantize_rowwise", 0):
        scaled = scale_rows(named["self"])[0]
        low, high = (to_fp8(scaled * (1 + error)).float() for error in (-QUOTIENT_ERROR, QUOTIENT_ERROR))
        return (answer.float() == low) | (answer.float() == high)
    if namespace != "aten" or part != 1 or not answer.numel() or not named.get("self", answer).dim():
        return None
    if "max_pool" in name:
        return _within_windows(name, named, answer) & _holds_pooled(named["self"], answer, reference, name)
    if name not in (*PICKS_ONE, *PICKS_MANY, *SCANS) or named.get("stable"):
        return None
    source, dim = named["self"], named.get("dim", -1)
    values, index = reference.native[0], answer
    if index.dim() < source.dim():
        values, index = values.unsqueeze(dim), index.unsqueeze(dim)
    right = _holds(source, dim, index, values)
    if name in SCANS:
        right &= index <= _coordinates(index, dim)
    if name in PICKS_MANY and whole:
        slots = index.clamp(0, source.shape[dim] - 1)
        uses = torch.zeros_like(source, dtype=torch.int32).scatter_add_(
            dim, slots, torch.ones_like(slots).int()
        )
        right &= uses.gather(dim, slots) == 1
    return right


def _holds(source: torch.Tensor, dim: int, index: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    slots = index.clamp(0, source.shape[dim] - 1)
    found = source.gather(dim, slots)
    return (slots == index) & ((found == values) | (found.isnan() & values.isnan()))


def _pooled_axes(name: str) -> int:
    return 3 if "3d" in name else 2


def _holds_pooled(source: torch.Tensor, index: torch.Tensor, reference: Reference, name: str) -> torch.Tensor:
    planes = (t.flatten(-_pooled_axes(name)) for t in (source, index, reference.native[0]))
    return _holds(next(planes), -1, *planes).reshape(index.shape)


def _within_windows(name: str, named: dict[str, Any], index: torch.Tensor) -> torch.Tensor:
    def setting(key: str, axis: int, default: int) -> int:
        given = named.get(key) or default
        return given if isinstance(given, int) else given[axis % len(given)]

    inside, rest = torch.ones_like(index, dtype=torch.bool), index
    for axis in range(-1, -1 - _pooled_axes(name), -1):
        size, count, window = named["self"].shape[axis], index.shape[axis], _coordinates(index, axis)
        place, rest = rest % size, rest // size
        if name.startswith("adaptive"):
            inside &= (place >= window * size // count) & (place * count < (window + 1) * size)
        else:
            extent, dilation = setting("kernel_size", axis, 1), setting("dilation", axis, 1)
            offset = place - window * setting("stride", axis, extent) + setting("padding", axis, 0)
            inside &= (offset >= 0) & (offset < extent * dilation) & (offset % dilation == 0)
    return inside


def _coordinates(tensor: torch.Tensor, dim: int) -> torch.Tensor:
    shape = [1] * tensor.dim()
    shape[dim] = -1
    return torch.arange(tensor.shape[dim], device=tensor.device).view(shape)
