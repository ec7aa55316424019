"""A second opinion on an op: the formula from simpler ops that PyTorch's compilers use."""

from typing import Any

from torch._decomp import decomposition_table
from torch._ops import OpOverload

from kernelgym.tasks.eager import REFUSALS, op_name, without_unspecified


def call_decomposed(op: OpOverload, named: dict[str, Any]) -> Any:
    """None if PyTorch has no decomposition for this call."""
    # The scans' decompositions build a square mask, which does not fit for a long row.
    if op not in decomposition_table or op_name(op).startswith(("cumsum", "cumprod")):
        return None
    parameters = op._schema.arguments
    args = [named.get(p.name, p.default_value) for p in parameters if not p.kwarg_only]
    kwargs = {p.name: named[p.name] for p in parameters if p.kwarg_only and p.name in named}
    try:
        result = decomposition_table[op](*args, **kwargs)
    except (*REFUSALS, AttributeError):
        return None
    return None if result is NotImplemented else without_unspecified(op, named, result)
