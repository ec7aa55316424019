"""Finds a task's overload in the installed torch."""

import contextlib
import importlib

import torch
from torch._ops import OpOverload


def resolve_op(task_id: str) -> OpOverload | None:
    """None when this installation lacks the op.

    An op that is not yet registered is looked for again after importing the module that is named like its
    namespace, as `torchvision` registers `torchvision.nms.default`.
    """
    namespace = task_id.partition(".")[0]
    if (op := _registered(task_id)) is not None or namespace == "aten":
        return op
    with contextlib.suppress(ImportError):
        importlib.import_module("kernelgym.tasks.library" if namespace == "kernelgym" else namespace)
    return _registered(task_id)


def _registered(task_id: str) -> OpOverload | None:
    found = torch.ops
    for name in task_id.split("."):
        found = getattr(found, name, None)  # type: ignore[assignment]
    return found if isinstance(found, OpOverload) else None
