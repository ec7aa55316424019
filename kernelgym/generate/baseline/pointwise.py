"""Pointwise ops: one strided, broadcasting kernel around a formula."""

from kernelgym.generate.baseline.program import block, find_rule, is_in_place, render_program
from kernelgym.schema.task import Task

FORMULAS = {
    "relu": "_max(self, 0)",
    "add": "self + alpha * other",
    "mul": "self * other",
    "sigmoid": "_sigmoid(self)",
    "tanh": "libdevice.tanh(self)",
}


def write_pointwise(task: Task) -> str | None:
    formula = find_rule(FORMULAS, task)
    if formula is None:
        return None
    operands = [p.name for p in task.parameters]
    dtype = f"_common_dtype({', '.join(name for name in operands if name != 'alpha')})"
    return render_program(
        "pointwise.py.j2",
        task,
        name="elements",
        operands=operands,
        optional=[],
        options=[],
        body=f"result = {block(formula)}",
        dtype=f"_floating({dtype})" if "sigmoid" in task.id or "tanh" in task.id else dtype,
        working="_working_dtype(dtype)",
        out="self" if is_in_place(task) else "torch.empty_like(operands[0], dtype=dtype)",
    )
