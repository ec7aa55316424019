"""`kernelgym prompt`."""

import typer

from kernelgym.cli import options


def prompt(
    task: options.TaskName,
    language: options.Language = "triton",
    suite: options.Suite = "aten",
    arch: options.PromptArch = None,
    prompts: options.Prompts = None,
) -> None:
    """Print what a model is asked for a task.

    \b
    kernelgym prompt aten.add.Tensor --language cuda
    """
    from kernelgym.generate.prompt import Prompts
    from kernelgym.tasks.suite import find_task, load_suite

    typer.echo(Prompts(prompts).task(find_task(task, load_suite(suite)), language, arch=arch), nl=False)
