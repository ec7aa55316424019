"""The options that several commands take, so that each is spelt and explained once."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

Runs = Annotated[list[Path], Argument(metavar="RUN...", help="A run's folder, or a folder of runs.")]
TaskName = Annotated[str, Argument(metavar="TASK", help="Such as aten.add.Tensor, or relu.")]

Suite = Annotated[str, Option(metavar="S", help="A suite's name (aten, smoke, fp8) or a folder.")]
Tasks = Annotated[
    list[str] | None,
    Option(metavar="GLOB", help="A name, a glob, or tags such as family=norm,split=train. Repeatable."),
]
Language = Annotated[Literal["triton", "cuda", "cpp"], Option(help="Of the kernels.")]
Prompts = Annotated[Path | None, Option(metavar="DIR", help="Templates to use in place of ours.")]
PromptArch = Annotated[str | None, Option(metavar="TARGET", help="The GPU to name. [default: sm_90]")]
JsonLines = Annotated[bool, Option("--json", help="Print one JSON object a line.")]
RankBy = Annotated[Literal["speedup", "energy", "edp"], Option(help="What makes a correct kernel the best.")]

Sandbox = Annotated[Literal["auto", "docker", "local"], Option(help="auto prefers Docker.")]
Device = Annotated[Literal["auto", "cpu", "cuda"], Option(help="auto prefers a GPU.")]
Arch = Annotated[
    list[str] | None,
    Option(metavar="TARGET", help="Such as sm_90. Repeatable. Without a GPU, the first decides the verdict."),
]
Timeout = Annotated[float | None, Option(metavar="SECONDS", help="For a candidate's own code. [default: 30]")]
MemoryGb = Annotated[float | None, Option(metavar="GIB", help="Host memory for a candidate. [default: 8]")]
Effort = Annotated[Literal["quick", "thorough"], Option(help="How long to measure for.")]
CompileBaseline = Annotated[bool, Option("--compile-baseline", help="Also time torch.compile.")]
Entry = Annotated[str | None, Option(metavar="NAME", help="The function to call. [default: kernel]")]
Dtypes = Annotated[list[str] | None, Option(metavar="D", help="Judge only in this dtype. Repeatable.")]

Ray = Annotated[str | None, Option(metavar="ADDRESS", help="Judge on this Ray cluster.")]
Workers = Annotated[int | None, Option(metavar="N", help="Evaluations at once. [default: every GPU or core]")]
Precheck = Annotated[bool, Option(help="Check on a CPU before spending a GPU.")]
