"""Which elements of a timed call's outputs the judge sees. Both sides work them out from a seed."""

import random
from collections.abc import Iterable, Sequence

import torch

from kernelgym.tensors.codec import MAX_DIMS

RECEIPT_ELEMENTS = 16
SLICE_ELEMENTS = 1 << 16


class Receipt:
    """A few elements of every output of a batch, which show that each call was made before the clock stopped.

    They lie on a straight line through the tensor, so one view takes them whatever its strides.
    """

    def __init__(self, seed: int) -> None:
        chance = random.Random(f"receipt {seed}")
        self._shares = [(chance.random(), chance.random()) for _ in range(MAX_DIMS)]
        self._lines: dict[tuple[torch.Size, tuple[int, ...]], tuple[int, int]] = {}

    def of(self, tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.numel():
            return tensor.new_zeros(RECEIPT_ELEMENTS)
        layout = tensor.shape, tensor.stride()
        if layout not in self._lines:
            self._lines[layout] = self._line(*layout)
        first, step = self._lines[layout]
        return tensor.as_strided((RECEIPT_ELEMENTS,), (step,), tensor.storage_offset() + first)

    def positions(self, shape: torch.Size) -> torch.Tensor:
        """Where those elements are in the flattened tensor."""
        first, step = self._line(shape, torch.empty(shape, device="meta").stride())
        return first + step * torch.arange(RECEIPT_ELEMENTS)

    def _line(self, shape: Sequence[int], strides: Sequence[int]) -> tuple[int, int]:
        first = step = 0
        for size, stride, (start_share, slope_share) in zip(shape, strides, self._shares, strict=False):
            steepest = (size - 1) // (RECEIPT_ELEMENTS - 1)
            slope = min(steepest, 1 + int(slope_share * steepest))
            first += int(start_share * (size - slope * (RECEIPT_ELEMENTS - 1))) * stride
            step += slope * stride
        return first, step


def slice_positions(numel: int, seed: int) -> torch.Tensor:
    """All of a small tensor. Of a large one, both ends, where tails go wrong, and a scatter between."""
    with torch.device("cpu"):  # a candidate may have set another default
        if numel <= SLICE_ELEMENTS:
            return torch.arange(numel)
        end, generator = SLICE_ELEMENTS // 16, torch.Generator().manual_seed(seed)
        scatter = torch.randint(numel, (SLICE_ELEMENTS - 2 * end,), generator=generator).sort().values
        return torch.cat([torch.arange(end), scatter, torch.arange(numel - end, numel)])


def to_bytes(tensors: Iterable[torch.Tensor]) -> bytes:
    return b"".join(t.detach().cpu().view(torch.uint8).numpy().tobytes() for t in tensors if t.numel())


def from_bytes(payload: bytearray, layout: Sequence[tuple[torch.dtype, int]]) -> list[torch.Tensor] | None:
    """Flat tensors of those dtypes and lengths, or None if the payload is another size."""
    sizes = [dtype.itemsize * length for dtype, length in layout]
    if len(payload) != sum(sizes):
        return None
    whole = torch.frombuffer(payload, dtype=torch.uint8) if payload else torch.empty(0, dtype=torch.uint8)
    return [
        raw.clone().view(dtype) if length else torch.empty(0, dtype=dtype)
        for raw, (dtype, length) in zip(whole.split(sizes), layout, strict=True)
    ]
