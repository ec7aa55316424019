"""Matrix products."""

from kernelgym.generate.baseline.program import find_rule, render_program
from kernelgym.schema.task import Task

_PLAIN: dict[str, list[str]] = {"operands": [], "numbers": []}


def write_product(task: Task) -> str | None:
    product = find_rule({"mm.default": _PLAIN, "bmm.default": _PLAIN}, task)
    return render_program("product.py.j2", task, product=product) if product else None
