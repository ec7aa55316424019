"""`kernelgym tasks export`."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option


def export_prompts(
    out: Annotated[Path, Option(metavar="DIR", help="Gets train.parquet and test.parquet.")],
    suite: Annotated[str, Option(metavar="S", help="A suite's name or a folder.")] = "aten",
    tasks: Annotated[list[str] | None, Option(metavar="GLOB", help="Only these tasks. Repeatable.")] = None,
    language: Literal["triton", "cuda", "cpp"] = "triton",
    arch: Annotated[str | None, Option(metavar="TARGET", help="The GPU that the prompts name.")] = None,
    prompts: Annotated[Path | None, Option(metavar="DIR", help="Templates to use in place of ours.")] = None,
) -> None:
    """Write the prompts as Parquet, in the columns that TRL and verl read.

    \b
    kernelgym tasks export --suite aten --out data/
    """
    from kernelgym.errors import UsageError
    from kernelgym.rl.dataset import SPLITS, prompt_dataset

    rows = prompt_dataset(suite, tasks=tasks or (), language=language, arch=arch, prompts=prompts)
    splits = [info["split"] for info in rows["extra_info"]]

    from datasets import disable_progress_bars

    disable_progress_bars()
    try:
        out.mkdir(parents=True, exist_ok=True)
        for split in SPLITS:
            part, path = (
                rows.select([n for n, name in enumerate(splits) if name == split]),
                out / f"{split}.parquet",
            )
            part.to_parquet(path)
            typer.echo(f"{path}: {len(part)} prompts")
    except OSError as error:
        raise UsageError(f"cannot write to {out}: {error.strerror or error}") from None
