"""Writes the shipped suites."""

from collections.abc import Callable
from pathlib import Path

import torch

from kernelgym.errors import UsageError
from kernelgym.schema.task import Task
from kernelgym.tasks.derive.build import Sources, derive_tasks, exclusions
from kernelgym.tasks.derive.fp8_suite import fp8_tasks
from kernelgym.tasks.files import format_object, format_task
from kernelgym.tasks.suite import MANIFEST, Manifest

SMOKE = (
    "_softmax.default",
    "add.Tensor",
    "mean.dim",
    "mm.default",
    "mul.Tensor",
    "relu.default",
    "sigmoid.default",
    "sum.dim_IntList",
)


def write_suites(out: Path, sources: Sources, globs: list[str], progress: Callable[[Task], None]) -> int:
    """Writes `aten`, `smoke` and `fp8` under `out`; with globs, only the matching files of `aten`."""
    tasks = derive_tasks(sources, [*globs, *(f"aten.{glob}" for glob in globs)] or ["*"], progress)
    if not tasks:
        raise UsageError(f"no overload that can be a task matches {' or '.join(globs)}")
    if globs:
        _write(out / "aten", tasks, None)
        return len(tasks)
    version = torch.__version__.partition("+")[0]
    aten = Manifest(description="PyTorch's ATen overloads.", torch=version, excluded=exclusions(tasks))
    included = tuple(f"../aten/aten.{name}.json" for name in SMOKE)
    fp8 = fp8_tasks()
    _write(out / "aten", tasks, aten)
    _write(
        out / "smoke",
        [],
        Manifest(description="Eight simple tasks of aten, for a first run.", include=included),
    )
    _write(out / "fp8", fp8, Manifest(description="Scaled FP8 products and quantisation.", torch=version))
    return len(tasks) + len(fp8)


def _write(folder: Path, tasks: list[Task], manifest: Manifest | None) -> None:
    """With a manifest the suite is whole, so earlier builds' files for other tasks go."""
    folder.mkdir(parents=True, exist_ok=True)
    if manifest:
        for stale in folder.glob("aten.*.json"):
            stale.unlink()
        fields = {"format": manifest.format, **manifest.model_dump(exclude_defaults=True)}
        (folder / MANIFEST).write_text(format_object(fields, ("include", "excluded")))
    for task in tasks:
        (folder / f"{task.id}.json").write_text(format_task(task))
