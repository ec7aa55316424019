"""One run's row on a leaderboard."""

from collections import Counter

from kernelgym.results.metrics import Figure, Metrics, PerTask, mean_over_tasks
from kernelgym.results.ranking import representative
from kernelgym.results.setup import model_label
from kernelgym.schema.leaderboard import Cell, Entry, Mean, RevokedResult
from kernelgym.schema.measurement import Estimate
from kernelgym.schema.run import Run

FAST_P = (0.5, 0.8, 1, 1.5, 2)
_K = (1, 2, 3, 4, 5, 8, 10, 16, 20, 32, 50, 64, 100)


def make_entry(metrics: Metrics, name: str, curve_p: list[float] | None) -> Entry:
    """The entry as yet unranked. `curve_p` is None on a board without speed figures."""
    run, attempts = metrics.results.run, metrics.results.attempts.values()
    ks = [*(k for k in _K if k < metrics.samples), metrics.samples]
    fast = {f"{p:g}": {k: _rate(metrics.fast(p, k)) for k in ks} for p in FAST_P} if curve_p else None
    passes = dict(zip(metrics.task_ids, metrics.passes(), strict=True))
    return Entry(
        run=name,
        model=run.settings.model,
        label=model_label(run.settings.model),
        unfinished=metrics.unfinished,
        samples=metrics.samples,
        turns=metrics.turns,
        tasks_passed=len(metrics.passed_tasks),
        pass_at_k={k: _rate(metrics.passes(k)) for k in ks},
        fast_p_at_k=fast,
        fast_p_curve=metrics.fast_curve(curve_p) if curve_p else None,
        speedup=_mean(metrics, "speedup"),
        energy_ratio=_mean(metrics, "energy_ratio"),
        cheated=_rate(metrics.cheats()),
        pass_by_turn=metrics.pass_by_turn(),
        pass_by_family={
            family: sum(passes[task] for task in tasks) / len(tasks)
            for family, tasks in metrics.tasks_by("family").items()
        },
        input_tokens=metrics.tokens("input_tokens"),
        output_tokens=metrics.tokens("output_tokens"),
        outcomes=metrics.outcomes,
        failed_kinds=dict(
            Counter(a.failed_kind for a in attempts if a.failed and a.failed_kind).most_common()
        ),
        revoked=[
            RevokedResult(**a.key._asdict(), reason=a.revoked) for a in attempts if a.revoked is not None
        ],
        started=run.started,
        details=run.environment.versions | published_settings(run),
    )


def make_cell(metrics: Metrics, task: str) -> Cell:
    attempts = metrics.results.by_task[task]
    if not attempts:
        return Cell(outcome=metrics.why_missing(task), passed=0)
    shown = representative(attempts)
    if not shown.passed:
        return Cell(outcome=shown.outcome, passed=0)
    return Cell(
        outcome=shown.outcome,
        passed=len(metrics.best[task]),
        speedup=shown.speedup.value if shown.speedup else None,
        energy_ratio=shown.energy_ratio.value if shown.energy_ratio else None,
    )


def published_settings(run: Run) -> dict[str, str]:
    """The settings that shape results. The base URL stays out: it can name a private host or hold a key."""
    settings = run.settings
    values = {
        "platform": run.environment.platform or None,
        "sandbox": settings.sandbox,
        "timeout": settings.timeout_s and f"{settings.timeout_s:g} s",
        "memory limit": settings.memory_gb and f"{settings.memory_gb:g} GiB",
        "prompts": settings.prompts_hash and settings.prompts_hash[:12],
        "replies from": settings.replies_from,
        "temperature": settings.temperature,
        "max tokens": settings.max_tokens,
        "reasoning effort": settings.reasoning_effort,
    }
    return {name: str(value) for name, value in values.items() if value is not None}


def _rate(scores: PerTask) -> Estimate:
    return Estimate(**mean_over_tasks(scores)._asdict())


def _mean(metrics: Metrics, figure: Figure) -> Mean | None:
    found = metrics.geometric_mean(figure)
    return None if found is None else Mean(**found.mean._asdict(), tasks=found.tasks)
