"""How a candidate declares `kernel`."""

import keyword

from kernelgym.schema.task import Task


def parameter_list(task: Task) -> str:
    """What goes between the parentheses of `def kernel(...)`."""
    parts: list[str] = []
    for parameter in task.parameters:
        if parameter.keyword_only and "*" not in parts:
            parts.append("*")
        name = parameter.name + "_" * keyword.iskeyword(parameter.name)
        parts.append(name if parameter.default is None else f"{name}={parameter.default}")
    return ", ".join(parts)
