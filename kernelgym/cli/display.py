"""The table that ends a run."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from kernelgym.results.attempt import Attempt
from kernelgym.results.metrics import ERROR, NOT_RUN, Metrics
from kernelgym.results.ranking import RankBy, Ranked, rank_candidates
from kernelgym.results.read import read_run
from kernelgym.results.setup import model_label
from kernelgym.results.text import count, one_line, percent, plain_text, quantity, times

__all__ = ["plain_text", "print_summary"]

MAX_ROWS = 40
"""A run with more attempts shows one for each task; one with more tasks shows families and the best."""
TOP_ROWS = 15
_PIPE_WIDTH = 140
_STYLES = {"correct": "green", "cheated": "magenta", "needs_gpu": "cyan", "no_code": "dim", NOT_RUN: "dim"}


def print_summary(run_dir: Path | str, rank_by: RankBy = "speedup", console: Console | None = None) -> None:
    if console is None:
        console = Console()
        if not console.is_terminal:
            console = Console(width=_PIPE_WIDTH)
    metrics = Metrics(read_run(run_dir))
    results, settings = metrics.results, metrics.results.run.settings
    device = results.run.environment.device_name or settings.device or "no device"
    title = f"{model_label(settings.model)} on {settings.suite}: {settings.language}, {device}"
    console.print(Text(one_line(title), style="bold"), soft_wrap=True)

    if len(metrics.task_ids) <= MAX_ROWS:
        console.print(_candidate_table(metrics, _every_task(metrics, rank_by)))
    else:
        console.print(_family_table(metrics))
        best = (rank_candidates(results.by_task[task], rank_by)[0].attempt for task in metrics.passed_tasks)
        ranked = [row for row in rank_candidates(sorted(best, key=lambda a: a.key), rank_by) if row.rank]
        if ranked:
            console.print(f"The best {min(TOP_ROWS, len(ranked))} of {count(len(ranked), 'measured task')}:")
            console.print(_candidate_table(metrics, ranked[:TOP_ROWS]))
    for line in _totals(metrics, rank_by):
        console.print(line if isinstance(line, Text) else Text(one_line(line)), soft_wrap=True)


def _every_task(metrics: Metrics, rank_by: RankBy) -> list[Ranked | str]:
    """Ranked candidates, then failures, then the ids of the tasks that have no record."""
    by_task = metrics.results.by_task
    if len(metrics.results.attempts) <= MAX_ROWS:
        shown = [attempt for attempts in by_task.values() for attempt in attempts]
    else:
        shown = [_representative(attempts, rank_by) for attempts in by_task.values() if attempts]
    failed = [Ranked(attempt, None, False, False) for attempt in shown if not attempt.passed]
    return [*rank_candidates(shown, rank_by), *failed, *(task for task in by_task if not by_task[task])]


def _representative(attempts: list[Attempt], rank_by: RankBy) -> Attempt:
    """The best candidate, or one that failed in the commonest way."""
    if ranked := rank_candidates(attempts, rank_by):
        return ranked[0].attempt
    commonest = Counter(attempt.outcome for attempt in attempts).most_common(1)[0][0]
    return next(attempt for attempt in attempts if attempt.outcome == commonest)


def _candidate_table(metrics: Metrics, rows: Iterable[Ranked | str]) -> Table:
    cells = [_cells(metrics, row) for row in rows]
    order = ["rank", "task", "sample", "turn", "verdict", "passed", "speedup", "95% interval", "energy"]
    order += ["vs eager", "EDP"]
    headers = [header for header in order if any(row.get(header) for row in cells)]
    left = ("task", "verdict")
    columns = [
        Column(
            header, justify="left" if header in left else "right", overflow="fold", no_wrap=header != "task"
        )
        for header in headers
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    if any("*" in row.get("rank", "") for row in cells):
        table.caption = "= tied   * on the speed-energy Pareto front"
    for row in cells:
        style = _STYLES.get(row["verdict"], "red")
        table.add_row(
            *(Text(row.get(name, ""), style=style if name == "verdict" else "") for name in headers)
        )
    return table


def _cells(metrics: Metrics, row: Ranked | str) -> dict[str, str]:
    if isinstance(row, str):
        errored = any(key.task == row for key in metrics.results.errors)
        return {"task": one_line(row), "verdict": ERROR if errored else NOT_RUN}
    attempt = row.attempt
    cells = {"task": one_line(attempt.key.task), "verdict": attempt.outcome}
    if row.rank:
        cells["rank"] = f"{'*' * row.pareto}{'=' * row.tied}{row.rank}"
    if metrics.samples > 1:
        cells["sample"] = str(attempt.key.sample)
        if len(metrics.results.attempts) > MAX_ROWS:
            cells["passed"] = f"{len(metrics.best[attempt.key.task])}/{metrics.samples}"
    if metrics.turns > 1:
        cells["turn"] = str(attempt.key.turn)
    if attempt.passed and (speedup := attempt.speedup):
        cells["speedup"] = times(speedup.value)
        if 0 < speedup.low < speedup.high:
            cells["95% interval"] = f"{times(speedup.low)[:-1]}-{times(speedup.high)[:-1]}"
    if attempt.passed and attempt.energy_j:
        cells["energy"] = quantity(attempt.energy_j.value, "J")
        if attempt.energy_ratio:
            cells["vs eager"] = times(attempt.energy_ratio.value)
    return cells


def _family_table(metrics: Metrics) -> Table:
    numbers = (Column(header, justify="right") for header in ("tasks", "passed"))
    table = Table("family", *numbers, "other verdicts", box=box.SIMPLE_HEAD, pad_edge=False)
    for family, tasks in metrics.tasks_by("family").items():
        failures = Counter(
            attempt.outcome
            for task in tasks
            for attempt in metrics.results.by_task[task]
            if not attempt.passed
        )
        passed = len(metrics.passed_tasks.intersection(tasks))
        table.add_row(Text(one_line(family)), str(len(tasks)), str(passed), _counts(failures.most_common()))
    return table


def _counts(outcomes: Iterable[tuple[str, int]]) -> Text:
    return Text(", ").join(Text(f"{n:,} {name}", style=_STYLES.get(name, "red")) for name, n in outcomes)


def _totals(metrics: Metrics, rank_by: RankBy) -> Iterable[str | Text]:
    results, tasks = metrics.results, len(metrics.task_ids)
    passed = f"{len(metrics.passed_tasks)} of {count(tasks, 'task')}"
    rate = percent(metrics.passes().mean())
    if metrics.samples == 1:
        yield Text(f"Pass rate: {rate} ({passed})", style="bold")
    else:
        best = f"pass@{metrics.samples} {percent(len(metrics.passed_tasks) / tasks)}"
        yield Text(f"Pass rate: pass@1 {rate}, {best} ({passed})", style="bold")
    if metrics.turns > 1:
        yield f"By turn: {', '.join(map(percent, metrics.pass_by_turn()))}"
    yield Text("Verdicts: ") + _counts(metrics.outcomes.items())

    reasons = Counter(a.headline for a in results.attempts.values() if a.passed and a.headline)
    why = f" ({reasons.most_common(1)[0][0]})" if reasons else ""
    speedup, energy = metrics.geometric_mean("speedup"), metrics.geometric_mean("energy_ratio")
    if speedup:
        yield (
            f"Speedup: geometric mean {times(speedup.mean.value)} over {count(speedup.tasks, 'task')}; "
            f"correct and faster than eager on {percent(metrics.fast(1).mean())} of all"
        )
    if energy:
        yield f"Eager's energy over the kernel's: {times(energy.mean.value)} over {count(energy.tasks, 'task')}"
    elif metrics.passed_tasks and not any(attempt.energy_j for attempt in results.attempts.values()):
        unranked = f"; nothing to rank by {rank_by}" if rank_by != "speedup" else ""
        yield f"{'Energy' if speedup else 'Speedup and energy'}: not measured{why}{unranked}"
    if results.run.unavailable:
        yield f"Left out: {count(len(results.run.unavailable), 'task')} that the installed torch lacks"
    if metrics.unfinished:
        yield Text(f"Unfinished: {metrics.unfinished}. The rates are lower bounds.", style="yellow")
    if results.errors:
        yield f"Latest error: {one_line(next(reversed(results.errors.values())).error, 300)}"
