"""The combinations of dtypes that a task's cases put a kernel through."""

from kernelgym.schema.task import Case, Named, Task, TensorSpec


def verified_signatures(task: Task) -> set[str]:
    return {_signature(task, case, dtype) for case in task.cases for dtype in case.dtypes or task.dtypes}


def _signature(task: Task, case: Case, dtype: str) -> str:
    """As `_signature` in package/route.py.txt spells a call: `other=number self=float32`."""
    words, has_fraction, has_floats = set(), False, False
    for parameter in task.parameters:
        given = case.args.get(parameter.name)
        for value in given if isinstance(given, list) else [given]:
            if isinstance(value, Named) and value.torch in ("inf", "-inf", "nan"):
                value = float(value.torch)
            if isinstance(value, TensorSpec):
                words.add(f"{parameter.name}={value.dtype or dtype}")
                has_floats |= "float" in (value.dtype or dtype)
            elif isinstance(value, Named):
                words.add(f"{parameter.name}={dtype if value.torch == 'dtype' else value.torch}")
            elif value is not None and parameter.type.startswith("Tensor"):
                words.add(f"{parameter.name}=number")
            has_fraction |= isinstance(value, float)
    if has_fraction and not has_floats:
        words.add("promoted")
    return " ".join(sorted(words))
