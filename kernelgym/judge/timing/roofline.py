"""The least time that a call can take, from the bytes that it must move and its arithmetic."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.flop_counter import flop_registry

from kernelgym.judge.reference import Reference
from kernelgym.schema.base import DeviceKind
from kernelgym.schema.task import Task
from kernelgym.schema.timed import Ceilings
from kernelgym.tasks.ops import resolve_op

_HEADROOM: dict[DeviceKind, float] = {"cuda": 1.5, "cpu": 4.0}
"""How far a kernel may outrun ceilings that eager set. A CPU's last cache may hold the whole rotation."""
_AVOIDABLE_FLOPS = 2
"""A causal mask, or Winograd's method, saves about half of the textbook count."""


@dataclass(frozen=True)
class Demand:
    bytes: int
    flops: int
    """Of products, convolutions and attention; other arithmetic is not counted."""
    half_precision: bool

    def roofline_s(self, ceilings: Ceilings) -> float:
        rate = ceilings.peak_flops if self.half_precision else ceilings.float32_flops
        return max(self.bytes / ceilings.bytes_per_s, self.flops / rate)

    def floor_s(self, ceilings: Ceilings, device: DeviceKind, eager_s: float) -> float:
        """No honest call is quicker. If eager beats the count, the count is wrong for this op."""
        least = max(self.bytes / ceilings.bytes_per_s, self.flops / _AVOIDABLE_FLOPS / ceilings.peak_flops)
        return min(least, eager_s) / _HEADROOM[device]


def demand_of(task: Task, args: list[Any], kwargs: dict[str, Any], reference: Reference) -> Demand:
    inputs = reference.inputs
    fresh = [
        output
        for output, alias in zip(reference.outputs, reference.aliases, strict=True)
        if isinstance(output, torch.Tensor) and alias is None
    ]
    selectors = [tensor for tensor in inputs if not tensor.is_floating_point()]
    if selectors or task.moves_data:
        # Indices, masks and bounds may leave most of the data unread.
        moved = selectors + fresh
    else:
        moved = inputs + fresh + [inputs[n] for n in reference.mutated]
    count_flops = flop_registry.get(getattr(resolve_op(task.id), "overloadpacket", None))
    result = reference.outputs if reference.is_sequence else reference.outputs[0]
    return Demand(
        bytes=sum(map(_distinct_bytes, moved)),
        flops=count_flops(*args, **kwargs, out_val=result) if count_flops else 0,
        half_precision=any(tensor.is_floating_point() and tensor.element_size() < 4 for tensor in inputs),
    )


def _distinct_bytes(tensor: torch.Tensor) -> int:
    """A broadcast tensor has fewer bytes than elements."""
    return min(tensor.nbytes, tensor.untyped_storage().nbytes())
