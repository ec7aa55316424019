"""Small tools for Python source text."""

import ast
import builtins
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

_MODULES = {"functools", "libdevice", "math", "tl", "torch", "triton"}


def fill_template(template: str, **context: object) -> str:
    return _templates().get_template(template).render(**context).strip()


def names_in(source: str) -> set[str]:
    return {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}


def fits(snippet: str, parameters: set[str]) -> bool:
    """Whether a snippet reads every one of these parameters, and needs no other."""
    names = [node for node in ast.walk(ast.parse(snippet)) if isinstance(node, ast.Name)]
    read = {name.id for name in names if isinstance(name.ctx, ast.Load)}
    assigned = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    unknown = read - assigned - parameters - _MODULES - vars(builtins).keys()
    return parameters <= read and all(name.startswith("_") for name in unknown)


@cache
def _templates() -> Environment:
    return Environment(
        loader=PackageLoader("kernelgym.generate.baseline"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
