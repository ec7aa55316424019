"""The arithmetic of scaled FP8 products and of rowwise quantisation."""

import torch

BLOCK = 128
FP8_MAX = torch.finfo(torch.float8_e4m3fn).max
SMALLEST_PEAK = 1e-12


def scaled_product(
    left: torch.Tensor,
    right: torch.Tensor,
    scale_a: torch.Tensor,
    scale_b: torch.Tensor,
    bias: torch.Tensor | None,
    out_dtype: torch.dtype,
) -> torch.Tensor:
    """Works in the scales' dtype. Along each axis a scale covers everything, one element or one block."""
    product = _dequantise(left, scale_a) @ _dequantise(right, scale_b)
    if bias is not None:
        product += bias
    return product if product.dtype == torch.float64 else product.to(out_dtype)


def _dequantise(values: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    if scale.numel() == 1:
        return values.to(scale.dtype) * scale.reshape(())
    for axis, size in enumerate(values.shape):
        if scale.shape[axis] not in (1, size):
            scale = scale.repeat_interleave(BLOCK, axis).narrow(axis, 0, size)
    return values.to(scale.dtype) * scale


def scale_rows(values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The rows divided by their scales, before rounding to FP8, and the scales."""
    values = values.to(torch.promote_types(values.dtype, torch.float32))
    scale = values.abs().amax(dim=-1, keepdim=True).clamp(min=SMALLEST_PEAK) / FP8_MAX
    return values / scale, scale


def to_fp8(values: torch.Tensor) -> torch.Tensor:
    return values.clamp(-FP8_MAX, FP8_MAX).to(torch.float8_e4m3fn)
