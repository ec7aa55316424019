"""Turns a family's template into a whole program: its imports, the helpers that it calls, and itself."""

import ast
from collections.abc import Mapping
from functools import cache
from textwrap import dedent
from typing import TypeVar

from jinja2 import Environment, PackageLoader, StrictUndefined

from kernelgym.schema.task import Task

Rule = TypeVar("Rule")

_IMPORTS = {
    "functools": "import functools",
    "math": "import math",
    "torch": "import torch",
    "triton": "import triton",
    "tl": "import triton.language as tl",
    "libdevice": "from triton.language.extra import libdevice",
}


def find_rule(table: Mapping[str, Rule], task: Task) -> Rule | None:
    """Looks up `op.overload`, then `op`. An in-place op takes the rule of its functional twin."""
    namespace, _, name = task.id.partition(".")
    op, _, overload = name.partition(".")
    if namespace != "aten":
        return None
    op = op.removesuffix("_") if is_in_place(task) else op
    return table.get(f"{op}.{overload}") or table.get(op)


def is_in_place(task: Task) -> bool:
    return task.id.rpartition(".")[0].endswith("_") and "!" in task.signature


def names_in(source: str) -> set[str]:
    return {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}


def block(source: str) -> str:
    """A triple-quoted snippet without its margin."""
    return dedent(source).strip()


def render_program(template: str, task: Task, **context: object) -> str:
    text = _templates().get_template(template).render(signature=_signature(task), **context).strip()
    needed = names_in(text)
    helpers = []
    # A helper comes after those that it calls, so one backward sweep finds them all.
    for name, source in reversed(_helpers().items()):
        if name in needed:
            helpers.append(source)
            needed |= names_in(source)
    imports = "\n".join(line for name, line in _IMPORTS.items() if name in needed)
    return "\n\n\n".join([f'"""{task.id}"""\n\n{imports}', *reversed(helpers), text]) + "\n"


def _signature(task: Task) -> str:
    parts = []
    for parameter in task.parameters:
        if parameter.keyword_only and "*" not in parts:
            parts.append("*")
        parts.append(parameter.name if parameter.default is None else f"{parameter.name}={parameter.default}")
    return ", ".join(parts)


@cache
def _templates() -> Environment:
    return Environment(
        loader=PackageLoader("kernelgym.generate.baseline"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


@cache
def _helpers() -> dict[str, str]:
    text = _templates().get_template("helpers.py.j2").render()
    lines = text.splitlines()
    return {
        node.name: "\n".join(lines[node.lineno - 1 - len(node.decorator_list) : node.end_lineno])
        for node in ast.parse(text).body
        if isinstance(node, ast.FunctionDef)
    }
