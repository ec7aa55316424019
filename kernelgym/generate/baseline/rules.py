"""Finds a task's entry in a family's table."""

from collections.abc import Mapping
from typing import TypeVar

from kernelgym.schema.task import Task

Rule = TypeVar("Rule")


def op_name(task: Task) -> str:
    """`add` for `aten.add.Tensor`, and for its in-place twin `aten.add_.Tensor`."""
    op = task.id.split(".")[1]
    return op.removesuffix("_") if is_in_place(task) else op


def is_in_place(task: Task) -> bool:
    op = task.id.split(".")[1]
    return op.endswith("_") and not op.endswith("__")


def find_rule(table: Mapping[str, Rule], task: Task) -> Rule | None:
    """Looks up `op.overload`, then `op`."""
    if not task.id.startswith("aten."):
        return None
    op, overload = op_name(task), task.id.rpartition(".")[2]
    return table.get(f"{op}.{overload}") or table.get(op)
