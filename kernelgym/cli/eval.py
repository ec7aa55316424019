"""`kernelgym eval`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Option

from kernelgym.cli import options

if TYPE_CHECKING:
    from kernelgym.evaluation.plan import Plan
    from kernelgym.evaluation.run import Outcome

INTERRUPTED = 130


def eval_command(
    model: Annotated[str, Option(metavar="X", help="baseline, openai:NAME, anthropic:NAME or dir:PATH.")],
    suite: Annotated[
        str | None, Option(metavar="S", help="A suite's name (smoke, aten) or a folder.")
    ] = None,
    tasks: options.Tasks = None,
    language: Annotated[Literal["triton", "cuda", "cpp"] | None, Option(help="[default: triton]")] = None,
    samples: Annotated[int | None, Option(metavar="K", help="Replies for each task. [default: 1]")] = None,
    turns: Annotated[
        int | None,
        Option(metavar="N", help="Turns for each sample, with feedback between them. [default: 1]"),
    ] = None,
    out: Annotated[
        Path | None,
        Option(
            metavar="DIR", help="The run's folder; a run already there resumes. [default: new, in results/]"
        ),
    ] = None,
    base_url: Annotated[str | None, Option(metavar="URL", help="A server of your own, such as vLLM.")] = None,
    temperature: Annotated[float | None, Option(metavar="T", help="[default: the provider's]")] = None,
    max_tokens: Annotated[int | None, Option(metavar="N", help="For each reply, reasoning included.")] = None,
    reasoning_effort: Annotated[str | None, Option(metavar="E", help="Such as low, medium or high.")] = None,
    concurrency: Annotated[int, Option(metavar="N", help="Requests in flight.")] = 8,
    prompts: options.Prompts = None,
    sandbox: options.Sandbox = "auto",
    device: options.Device = "auto",
    arch: options.Arch = None,
    ray: options.Ray = None,
    workers: options.Workers = None,
    precheck: options.Precheck = True,
    entry: options.Entry = None,
    dtype: options.Dtypes = None,
    timeout: options.Timeout = None,
    memory_gb: options.MemoryGb = None,
    effort: options.Effort = "thorough",
    compile_baseline: options.CompileBaseline = False,
    rank_by: options.RankBy = "speedup",
    dry_run: Annotated[bool, Option("--dry-run", help="Print how many requests the run would make.")] = False,
    generate_only: Annotated[
        bool, Option("--generate-only", help="Save replies, to score with dir:.")
    ] = False,
) -> None:
    """Ask a model for kernels, judge them, and rank them.

    \b
    kernelgym eval --model baseline --suite smoke
    kernelgym eval --model openai:NAME --base-url http://localhost:8000/v1 --suite aten --out results/mine
    """
    from kernelgym.cli.progress import RunDisplay
    from kernelgym.evaluation.identity import default_folder
    from kernelgym.evaluation.plan import Asked, make_plan
    from kernelgym.evaluation.run import count_requests, evaluate
    from kernelgym.generate.providers.base import Sampling
    from kernelgym.schema.options import parse_options

    asked = Asked(
        model=model,
        suite=suite,
        task_globs=tuple(tasks or ()),
        language=language,
        samples=samples,
        turns=turns,
        base_url=base_url,
        sampling=Sampling(temperature, max_tokens, reasoning_effort),
        prompts=prompts,
        judge=parse_options(
            sandbox=sandbox,
            device=device,
            arch=arch,
            timeout_s=timeout,
            memory_gb=memory_gb,
            effort=effort,
            compile_baseline=compile_baseline,
            entry=entry,
            dtypes=dtype,
        ),
        concurrency=concurrency,
        workers=workers,
        ray=ray,
        precheck=precheck,
        generate_only=generate_only,
    )
    with RunDisplay(judging=not generate_only) as display:
        plan = make_plan(asked, display.notice)
        folder = out or default_folder(plan.settings)
        if dry_run:
            _print_requests(plan, count_requests(plan, asked, folder))
            return
        outcome = evaluate(plan, asked, folder, display)
    if outcome.tally.verdicts and not outcome.interrupted:
        from kernelgym.cli.display import print_summary

        print_summary(folder, rank_by)
    _conclude(outcome, folder, generate_only=generate_only)


def _print_requests(plan: "Plan", requests: int) -> None:
    from kernelgym.results.text import count

    settings, prompts = plan.settings, plan.first_prompts()
    total = len(plan.tasks) * settings.samples * settings.turns
    factors = [
        count(len(plan.tasks), "task"),
        count(settings.samples, "sample"),
        count(settings.turns, "turn"),
    ]
    less = f", less {total - requests} already dealt with" if requests < total else ""
    typer.echo(f"{requests} request{'s' * (requests != 1)} to {plan.name}: {' x '.join(factors)}{less}")
    if plan.name.is_api:
        typer.echo(
            f"A first prompt has {sum(map(len, prompts.values())) // len(prompts)} characters on average."
        )


def _conclude(outcome: "Outcome", folder: Path, *, generate_only: bool) -> None:
    from kernelgym.errors import InfrastructureError
    from kernelgym.results.text import count

    tally = outcome.tally
    resume = f"To go on, run the same command with --out {folder}"
    if outcome.interrupted:
        typer.echo(f"kernelgym: interrupted. {resume}", err=True)
        raise typer.Exit(INTERRUPTED)
    if error := outcome.halted_by:
        raise type(error)(f"{str(error).rstrip('.')}. {resume}") if tally.replies else error
    if tally.errors:
        failed = count(len(tally.errors), "attempt")
        raise InfrastructureError(f"{failed} failed, the last with: {tally.errors[-1].rstrip('.')}. {resume}")
    if generate_only:
        typer.echo(f"Replies saved: {tally.replies}. Score them with: kernelgym eval --model dir:{folder}")
    else:
        typer.echo(f"Records: {folder}")
