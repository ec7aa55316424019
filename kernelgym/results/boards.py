"""Sorts runs into boards of those that compare, and ranks each board."""

import hashlib
import json
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from kernelgym.results.entries import make_cell, make_entry
from kernelgym.results.metrics import Metrics, PerTask, differ_on_same_tasks, mean_over_tasks
from kernelgym.results.ranking import pareto_front, tie_groups
from kernelgym.results.read import RunResults
from kernelgym.results.setup import Setup, suite_label
from kernelgym.results.text import count
from kernelgym.schema.leaderboard import Board, Conditions, Entry, TaskRow
from kernelgym.schema.run import Run

_CRITERIA: dict[str, Callable[[Metrics], PerTask]] = {
    "fast_1": lambda metrics: metrics.fast(1),
    "pass@1": lambda metrics: metrics.passes(1),
}
_CURVE_STEPS = 96


@dataclass(frozen=True)
class Standings:
    board: Board
    runs: list[RunResults]
    """In the order of the board's entries."""


def build_standings(runs: Sequence[RunResults]) -> list[Standings]:
    """The boards: timed ones first, then those with the most runs."""
    groups: list[tuple[Setup, list[RunResults]]] = []
    setups = {run: Setup.of(run) for run in runs}
    # A run with nothing correct has no timing method to disagree about: it joins a board and founds none.
    for run in sorted(runs, key=lambda run: setups[run].methods is None):
        members = next((members for setup, members in groups if not setups[run].differences(setup)), None)
        if members is None:
            groups.append((setups[run], [run]))
        else:
            members.append(run)
    groups.sort(key=lambda group: _prominence(*group), reverse=True)
    names = _unique_names(runs)
    return [_standings(setup, members, names, groups[0][0]) for setup, members in groups]


def _prominence(setup: Setup, runs: list[RunResults]) -> tuple[bool, bool, int, int]:
    return bool(setup.methods), not runs[0].run.settings.dtypes, len(runs), len(setup.tasks)


def _unique_names(runs: Sequence[RunResults]) -> dict[RunResults, str]:
    repeats = Counter(run.name for run in runs)
    names: dict[RunResults, str] = {}
    for run in runs:
        name = run.name if repeats[run.name] == 1 else f"{run.path.resolve().parent.name}/{run.name}"
        while name in names.values():
            name += "'"
        names[run] = name
    return names


def _standings(setup: Setup, runs: list[RunResults], names: dict[RunResults, str], first: Setup) -> Standings:
    members = [Metrics(run) for run in runs]
    curve_p = _curve_thresholds(runs) if setup.methods else None
    criteria = list(_CRITERIA) if curve_p else ["pass@1"]
    entries = {metrics: make_entry(metrics, names[metrics.results], curve_p) for metrics in members}

    finished = [metrics for metrics in members if not metrics.unfinished]
    ranks = _rank(finished, criteria)
    front = _front({metrics: entries[metrics] for metrics in finished})
    order: list[Metrics] = []
    for group in ranks:
        for metrics in group:
            place = {"rank": len(order) + 1, "tied": len(group) > 1, "pareto": metrics in front}
            entries[metrics] = entries[metrics].model_copy(update=place)
        order += group
    order += [metrics for metrics in members if metrics.unfinished]

    repeats = Counter(entry.label for entry in entries.values())
    for metrics, entry in entries.items():
        if repeats[entry.label] > 1:
            entries[metrics] = entry.model_copy(update={"label": f"{entry.label}, {entry.run}"})

    conditions = _conditions(runs[0].run, setup)
    # The id is in every link to the board, so it rests on no wording.
    identity = json.dumps([setup.suite_hash, sorted(setup.tasks), conditions.model_dump()], sort_keys=True)
    board = Board(
        id=hashlib.sha256(identity.encode()).hexdigest()[:8],
        title=f"{setup.language} on {suite_label(runs[0].run)}",
        suite=setup.suite,
        suite_hash=setup.suite_hash,
        conditions=conditions,
        device=setup.device,
        method=setup.method,
        apart_because=setup.differences(first),
        notes=list(_notes(members, setup)),
        ranked_by=criteria,
        curve_p=curve_p,
        entries=[entries[metrics] for metrics in order],
        tasks=[
            TaskRow(
                id=task.id,
                family=task.family,
                direction=task.direction,
                cells=[make_cell(metrics, task.id) for metrics in order],
            )
            for task in runs[0].run.tasks
        ],
    )
    return Standings(board, [metrics.results for metrics in order])


def _conditions(run: Run, setup: Setup) -> Conditions:
    return Conditions(
        language=run.settings.language,
        dtypes=sorted(set(run.settings.dtypes)),
        device=run.settings.device,
        device_name=run.timed_on,
        arch=run.environment.arch,
        threads=run.environment.threads,
        effort=run.settings.effort,
        methods=sorted(filter(None, setup.methods or ())),
    )


def _rank(members: list[Metrics], criteria: list[str]) -> list[list[Metrics]]:
    """Groups of tied runs, best first. Each criterion splits the ties that the one before left."""
    if not criteria or len(members) < 2:
        return [members]
    scores = {metrics: _CRITERIA[criteria[0]](metrics) for metrics in members}
    means = {metrics: mean_over_tasks(scores[metrics]) for metrics in members}

    def tied(one: Metrics, other: Metrics) -> bool:
        return means[one].overlaps(means[other]) and not differ_on_same_tasks(scores[one], scores[other])

    best_first = sorted(members, key=lambda m: (-means[m].value, -m.passes().mean(), m.results.name))
    return [
        sorted(split, key=best_first.index)
        for group in tie_groups(best_first, tied)
        for split in _rank(group, criteria[1:])
    ]


def _front(entries: dict[Metrics, Entry]) -> set[Metrics]:
    points = {
        metrics: (entry.speedup.value, entry.energy_ratio.value)
        for metrics, entry in entries.items()
        if entry.speedup and entry.energy_ratio
    }
    return {metrics for metrics, on in zip(points, pareto_front(list(points.values())), strict=True) if on}


def _curve_thresholds(runs: list[RunResults]) -> list[float]:
    """Values of p, evenly spaced in ratio, that span every speedup and include 1."""
    logs = [math.log2(a.speedup.value) for run in runs for a in run.attempts.values() if a.speedup]
    low, high = min(math.ceil(min(logs)) - 1, -1), max(math.ceil(max(logs)), 1)
    per_octave = max(1, _CURVE_STEPS // (high - low))
    return [2 ** (step / per_octave) for step in range(low * per_octave, high * per_octave + 1)]


def _notes(members: list[Metrics], setup: Setup) -> Iterator[str]:
    runs = [metrics.results.run for metrics in members]
    if globs := runs[0].settings.task_globs:
        yield f"Part of the suite only: the tasks that match {', '.join(globs)}."
    if runs[0].unavailable:
        yield f"Left out: {count(len(runs[0].unavailable), 'task')} that the installed torch lacked."
    reasons = sum((metrics.unmeasured_reasons() for metrics in members), Counter[str]())
    why = f": {reasons.most_common(1)[0][0].rstrip('.')}" if reasons else ""
    if not setup.methods:
        yield f"Correctness only. Speed and energy were not measured{why}."
    elif not any(attempt.energy_j for metrics in members for attempt in metrics.results.attempts.values()):
        yield f"Energy was not measured{why}."
    if setup.methods and len(setup.methods) > 1:
        yield "These figures mix versions of the measuring method. Score the replies again to get one."
    if len(torches := sorted({run.environment.versions.get("torch", "unknown") for run in runs})) > 1:
        yield f"Eager is not the same in all runs: they used torch {' and '.join(torches)}."
    if len({run.settings.prompts_hash for run in runs} - {None}) > 1:
        yield "The runs were not all given the same prompts."
    if len({run.settings.turns for run in runs}) > 1:
        yield "The runs had different numbers of turns; the pass rate by turn compares them evenly."
    if any(metrics.unfinished for metrics in members):
        yield "An unfinished run has no rank, and its rates are lower bounds."
    if any("needs_gpu" in metrics.outcomes for metrics in members):
        yield "A needs_gpu candidate is neither right nor wrong. It stays in the denominator without a pass."
