"""Registers the ops of the `kernelgym` namespace: references for tasks that ATen lacks on some device."""

import contextlib

import torch

from kernelgym.tasks.fp8 import scale_rows, scaled_product, to_fp8

_library = torch.library.Library("kernelgym", "DEF")
_library.define("quantize_rowwise(Tensor self) -> (Tensor, Tensor)")
_library.define("scaled_mm_blockwise(Tensor self, Tensor mat2, Tensor scale_a, Tensor scale_b) -> Tensor")


def _quantize_rowwise(values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    scaled, scale = scale_rows(values)
    return to_fp8(scaled), scale


def _scaled_mm_blockwise(
    left: torch.Tensor, right: torch.Tensor, scale_a: torch.Tensor, scale_b: torch.Tensor
) -> torch.Tensor:
    if left.is_cuda:
        # ATen has a blockwise kernel on some GPUs only. Where it does, that is the one to beat.
        with contextlib.suppress(RuntimeError, ValueError):
            return torch._scaled_mm(left, right, scale_a, scale_b, out_dtype=torch.bfloat16)
    return scaled_product(left, right, scale_a, scale_b, None, torch.bfloat16)


_library.impl("quantize_rowwise", _quantize_rowwise, "CompositeExplicitAutograd")
_library.impl("scaled_mm_blockwise", _scaled_mm_blockwise, "CompositeExplicitAutograd")
