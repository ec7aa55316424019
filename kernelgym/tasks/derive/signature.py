"""What follows from an op's schema and name alone."""

import hashlib
import re

from torch._ops import OpOverload

from kernelgym.schema.task import Parameter


def parameters_of(op: OpOverload) -> tuple[Parameter, ...]:
    listed = str(op._schema).partition("(")[2]
    return tuple(
        Parameter(
            name=argument.name,
            type=re.findall(rf"(\S+) {argument.name}[=,)]", listed)[0],
            default=repr(argument.default_value) if argument.has_default_value() else None,
            keyword_only=argument.kwarg_only,
        )
        for argument in op._schema.arguments
    )


def split_of(name: str) -> str:
    """An operator's overloads, in-place twin and gradient share a side. A fifth are for testing."""
    stem = re.sub(r"_(dense_)?(backward|forward)(_data)?$", "", name.strip("_"))
    return "test" if hashlib.sha256(stem.encode()).digest()[0] % 5 == 0 else "train"
