"""Ops that gather statistics along some axes."""

from kernelgym.generate.baseline.program import find_rule, render_program
from kernelgym.schema.task import Task

_OPS = {"_softmax": "softmax", "sum.dim_IntList": "sum", "mean.dim": "mean"}


def write_rowwise(task: Task) -> str | None:
    op = find_rule(_OPS, task)
    return op and render_program("rowwise.py.j2", task, op=op)
