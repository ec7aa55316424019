"""`kernelgym prompt`."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option


def prompt(
    task: Annotated[str, Argument(metavar="TASK", help="Such as aten.add.Tensor, or relu.")],
    language: Annotated[Literal["triton", "cuda", "cpp"], Option(help="Of the kernel.")] = "triton",
    suite: Annotated[str, Option(metavar="S", help="A suite's name or a folder.")] = "aten",
    arch: Annotated[str | None, Option(metavar="TARGET", help="The GPU to name. [default: sm_90]")] = None,
    prompts: Annotated[Path | None, Option(metavar="DIR", help="Templates to use in place of ours.")] = None,
) -> None:
    """Print what a model is asked for a task.

    \b
    kernelgym prompt aten.add.Tensor --language cuda
    """
    from kernelgym.generate.prompt import Prompts
    from kernelgym.tasks.suite import find_task, load_suite

    typer.echo(Prompts(prompts).task(find_task(task, load_suite(suite)), language, arch=arch), nl=False)
