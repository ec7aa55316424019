"""A suite's prompts as a Hugging Face dataset, in the columns that TRL and verl read."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from kernelgym.errors import UsageError, unknown_name
from kernelgym.generate.prompt import Prompts
from kernelgym.schema.base import Language
from kernelgym.tasks.suite import load_suite

if TYPE_CHECKING:
    from datasets import Dataset

SPLITS = ("train", "test")


def prompt_dataset(
    suite: str | os.PathLike[str] = "aten",
    *,
    split: str | None = None,
    tasks: Sequence[str] = (),
    language: Language = "triton",
    arch: str | None = None,
    prompts: str | os.PathLike[str] | None = None,
) -> "Dataset":
    """One row for each task of `split` (train, test, or both for None) that matches any of `tasks`."""
    if split not in (None, *SPLITS):
        raise unknown_name("split", str(split), SPLITS)
    try:
        from datasets import Dataset
    except ModuleNotFoundError:
        raise UsageError("exporting prompts needs the `datasets` extra: pip install '.[datasets]'") from None
    templates = Prompts(None if prompts is None else Path(prompts))
    loaded = load_suite(os.fspath(suite))
    chosen = [
        t for t in loaded.select([tasks] if isinstance(tasks, str) else tasks) if split in (None, t.split)
    ]
    return Dataset.from_list(
        [
            {
                "prompt": [{"role": "user", "content": templates.task(task, language, arch=arch)}],
                "task": task.id,
                "data_source": f"kernelgym/{loaded.name}",
                "ability": "kernels",
                "reward_model": {"style": "rule", "ground_truth": task.id},
                "extra_info": {
                    "split": task.split,
                    "index": index,
                    "language": language,
                    "family": task.family,
                },
            }
            for index, task in enumerate(chosen)
        ]
    )
