"""Task names as people type them: `torch.ops.aten.add.Tensor`, `aten::add.Tensor`, `relu`."""

from collections.abc import Collection

from kernelgym.errors import UsageError


def match_name(name: str, task_ids: Collection[str]) -> str | None:
    """The one id that `name` stands for, if any. Several are a UsageError that lists them."""
    typed = normal_spelling(name)
    for spelling in (typed, f"{typed}.default"):
        exact = [task_id for task_id in task_ids if spelling in (task_id, unqualified(task_id))]
        if len(exact) == 1:
            return exact[0]
    overloads = [i for i in task_ids if typed in (i.rpartition(".")[0], unqualified(i).partition(".")[0])]
    if len(overloads) > 1:
        raise UsageError(f"task {name!r} is ambiguous: choose one of {', '.join(overloads)}")
    return next(iter(overloads), None)


def normal_spelling(name: str) -> str:
    return name.strip().removeprefix("torch.").removeprefix("ops.").replace("::", ".")


def unqualified(task_id: str) -> str:
    return task_id.partition(".")[2]
