"""`kernelgym tasks trace` and `kernelgym tasks import`."""

from pathlib import Path
from typing import Annotated

import typer

OutOption = Annotated[Path, typer.Option(metavar="DIR", help="Where to write the suite.")]
TimedOption = Annotated[int, typer.Option(min=1, help="How many of each op's heaviest calls are timed.")]


def trace(
    target: Annotated[
        str,
        typer.Argument(
            metavar="FILE[:FUNCTION]",
            help="The function, workload() by default, returns a model and its inputs.",
        ),
    ],
    out: OutOption,
    backward: Annotated[bool, typer.Option(help="Trace the gradient too.")] = True,
    timed_calls: TimedOption = 8,
) -> None:
    """Run your model once, and write a suite of its ATen calls.

    Example: kernelgym tasks trace model.py:build --out my-suite
    """
    from kernelgym.results.text import plain_text
    from kernelgym.tasks.workload.script import trace_script

    print(plain_text(str(trace_script(target, out, backward, timed_calls))))


def import_traces(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Operator traces, or Parquet files.")
    ],
    out: OutOption,
    timed_calls: TimedOption = 8,
) -> None:
    """Write a suite from PyTorch operator traces or BackendBench's Parquet.

    Example: kernelgym tasks import resnet18_training.txt --out my-suite
    """
    from kernelgym.results.text import plain_text
    from kernelgym.tasks.workload.importer import read_workload
    from kernelgym.tasks.workload.write import check_folder, write_suite

    check_folder(out)
    print(plain_text(str(write_suite(read_workload(files), out, timed_calls))))
