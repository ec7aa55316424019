"""Turns a forward op's call into the calls that autograd makes for its gradient."""

from typing import Any

import torch
from torch._ops import OpOverload

from kernelgym.schema.task import Derived, Input, Named, TensorSpec
from kernelgym.tasks.derive import probe
from kernelgym.tasks.derive.catalog import Entry, backward_note
from kernelgym.tasks.derive.domains import is_float, numel, specs_in
from kernelgym.tasks.derive.record import Args, DispatchListener, describe_call
from kernelgym.tasks.eager import FLOAT32_OUTPUTS, REFUSALS, op_name
from kernelgym.tensors.codec import flatten


def differentiable(entry: Entry, args: Args) -> list[str]:
    names = [name for name, spec in specs_in(args) if is_float(spec) and not name.startswith("running_")]
    return names[:1] if entry.family == "loss" else names


def backward_calls(
    op: OpOverload, args: Args, wanted: list[str], meta: bool = False
) -> dict[OpOverload, Args]:
    """The catalogued backward ops that run when the gradients of `wanted` are asked for."""
    named = probe.on_meta(args) if meta else probe.draw(args)
    calls: dict[OpOverload, dict[str, Any]] = {}
    try:
        leaves = [named[name].requires_grad_() for name in wanted]
        outputs = flatten(op(**named))
        with DispatchListener(lambda seen, values: calls.__setitem__(seen, values)):
            torch.autograd.grad(outputs[0], leaves, torch.empty_like(outputs[0]), allow_unused=True)
    except (*REFUSALS, AttributeError):
        return {}
    return {
        seen: _linked(op, args, named, outputs, seen, values)
        for seen, values in calls.items()
        if backward_note(seen) is not None
    }


def _linked(
    op: OpOverload,
    args: Args,
    named: dict[str, Any],
    outputs: list[Any],
    backward: OpOverload,
    values: dict[str, Any],
) -> Args:
    """Describes the backward call, with each saved tensor as the forward input or output that it is."""

    def same(left: Any, right: Any) -> bool:
        tensors = isinstance(left, torch.Tensor) and isinstance(right, torch.Tensor)
        return tensors and left.untyped_storage() is right.untyped_storage() and left.shape == right.shape

    described = describe_call(backward, values, torch.float32)
    forward_args: dict[str, Any] = dict(args)
    for name, value in values.items():
        if source := next((source for source in named if same(named[source], value)), None):
            described[name], forward_args[source] = args[source], Input(input=name)
    for name, value in values.items():
        part = next((part for part, output in enumerate(outputs) if same(output, value)), None)
        spec = described.get(name)
        if part is not None and isinstance(spec, TensorSpec):
            described[name] = TensorSpec(
                shape=spec.shape,
                dtype="float32" if part in FLOAT32_OUTPUTS.get(op_name(op), ()) else spec.dtype,
                derived=Derived(op=str(op), args=forward_args, output=part) if numel(spec) else None,
            )
    if "input_dtype" in described:
        described["input_dtype"] = Named(torch="dtype")
    return described
