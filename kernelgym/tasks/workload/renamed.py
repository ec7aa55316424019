"""Finds the task's overload for a call that an older PyTorch, or one device's backend, names otherwise."""

from typing import Any

import torch
from torch._ops import OpOverload

from kernelgym.tasks.ops import resolve_op
from kernelgym.tasks.workload.notation import NotACall

_RENAMED = {"aten.sum.SymInt": "aten.sum.dim_IntList"}
ATTENTION = torch.ops.aten.scaled_dot_product_attention.default


def as_attention(op: OpOverload, named: dict[str, Any]) -> dict[str, Any] | None:
    """The arguments of `ATTENTION`, if `op` is one of its fused backends and drops nothing out."""
    fused = str(op).startswith("aten._scaled_dot_product_") and "_backward" not in str(op)
    query, key = named.get("query"), named.get("key")
    if not (fused and isinstance(query, torch.Tensor) and isinstance(key, torch.Tensor)):
        return None
    shared = {name: named[name] for name in ("query", "key", "value", "is_causal", "scale") if name in named}
    mask, grouped = named.get("attn_mask", named.get("attn_bias")), query.shape[:-2] != key.shape[:-2]
    return None if named.get("dropout_p") else shared | {"attn_mask": mask, "enable_gqa": grouped}


def current_call(name: str, args: list[Any]) -> tuple[OpOverload, list[Any]]:
    name = name.removeprefix("torch.ops.").replace("::", ".")
    name = _RENAMED.get(name, name).removesuffix(".SymInt")
    if name.startswith("aten.upsample_") and name.endswith(".vec"):
        name, args = name.removesuffix(".vec"), _with_output_size(args, "_backward" in name)
    # Resolving another namespace would import the module that the file names.
    if not name.startswith("aten."):
        raise NotACall("not an ATen operator")
    if (op := resolve_op(name if name.count(".") > 1 else f"{name}.default")) is None:
        raise NotACall("the installed torch has no such overload")
    return op, args


def _with_output_size(args: list[Any], is_backward: bool) -> list[Any]:
    """A `.vec` overload takes a size or a list of scales; the plain one takes the size, then each scale."""
    match args:
        case [torch.Tensor() as first, list() as size, *rest, None]:
            return [first, size, *rest]
        case [torch.Tensor() as first, None, *rest, list() as scales] if _are_scales(scales):
            size = list(first.shape[2:])
            if not is_backward:
                size = [int(n * scale) for n, scale in zip(size, scales, strict=False)]
            return [first, size, *rest, *scales]
    raise NotACall("malformed arguments")


def _are_scales(values: list[Any]) -> bool:
    return all(isinstance(value, int | float) and 0 < value < 1e9 for value in values)
