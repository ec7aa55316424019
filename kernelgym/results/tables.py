"""A leaderboard as Markdown and as CSV."""

import csv
import io

from kernelgym.results.attempt import REVOKED
from kernelgym.results.metrics import OUTCOMES
from kernelgym.results.text import UNMEASURED, count, csv_text, markdown_table, markdown_text, percent, times
from kernelgym.schema.leaderboard import Board, Entry, Leaderboard, Mean
from kernelgym.schema.measurement import Estimate


def ranking_table(board: Board) -> tuple[list[str], list[list[str]]]:
    """A board's header and rows as plain text, without the columns that no run has."""
    rows = [_cells(entry) for entry in board.entries]
    header = [name for name in rows[0] if name == "Rank" or any(row[name] is not None for row in rows)]
    return header, [[row[name] or UNMEASURED for name in header] for row in rows]


def to_markdown(leaderboard: Leaderboard) -> str:
    blocks = [f"# {markdown_text(leaderboard.title)}"]
    for board in leaderboard.boards:
        facts = [count(len(board.tasks), "task"), f"suite version {board.suite_hash[:12]}", board.device]
        blocks.append(f"## {markdown_text(board.title)}")
        blocks.append(" · ".join(map(markdown_text, [*facts, board.method])))
        if board.apart_because:
            reasons = "; ".join(map(markdown_text, board.apart_because))
            blocks.append(f"Not ranked with the first table: {reasons}.")
        header, rows = ranking_table(board)
        blocks.append(markdown_table(header, [list(map(markdown_text, row)) for row in rows]))
        legend = f"Ranked by {', then '.join(board.ranked_by)}; = marks a tie. Ranges are 95% intervals."
        revoked = [
            f"Revoked: {markdown_text(entry.label)} on {markdown_text(result.task)} "
            f"(sample {result.sample}, turn {result.turn}): {markdown_text(result.reason)}"
            for entry in board.entries
            for result in entry.revoked
        ]
        blocks.append("\n".join(f"- {note}" for note in [legend, *map(markdown_text, board.notes), *revoked]))
    return "\n\n".join(blocks) + "\n"


def to_csv(leaderboard: Leaderboard) -> str:
    """One row a run. A figure that was not measured is an empty cell."""
    rows = [_csv_row(board, entry) for board in leaderboard.boards for entry in board.entries]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]))
    writer.writeheader()
    for row in rows:
        writer.writerow({name: csv_text(v) if isinstance(v, str) else v for name, v in row.items()})
    return text.getvalue()


def _cells(entry: Entry) -> dict[str, str | None]:
    fast, k = entry.fast_p_at_k and entry.fast_p_at_k["1"], entry.samples
    tokens = [n for n in (entry.input_tokens, entry.output_tokens) if n is not None]
    status = [f"unfinished: {entry.unfinished}"] if entry.unfinished else []
    status += [
        f"{entry.outcomes[name]:,} {name}" for name in ("needs_gpu", REVOKED) if name in entry.outcomes
    ]
    return {
        "Rank": f"{'=' * entry.tied}{entry.rank}" if entry.rank else None,
        "Model": entry.label,
        "Samples": str(entry.samples),
        "Turns": str(entry.turns),
        "fast_1": _rate(fast[1]) if fast else None,
        "pass@1": _rate(entry.pass_at_k[1]),
        "fast_1@k": f"{percent(fast[k].value)} (k={k})" if fast and k > 1 else None,
        "pass@k": f"{percent(entry.pass_at_k[k].value)} (k={k})" if k > 1 else None,
        "Speedup": _mean(entry.speedup),
        "Energy ratio": _mean(entry.energy_ratio),
        "Cheated": percent(entry.cheated.value),
        "Tokens": f"{sum(tokens):,}" if tokens else None,
        "Status": "; ".join(status) or None,
    }


def _rate(rate: Estimate) -> str:
    spread = f" ({percent(rate.low)} to {percent(rate.high)})" if rate.low < rate.high else ""
    return percent(rate.value) + spread


def _mean(mean: Mean | None) -> str | None:
    if mean is None:
        return None
    return f"{times(mean.value)} ({times(mean.low)} to {times(mean.high)}, {count(mean.tasks, 'task')})"


def _csv_row(board: Board, entry: Entry) -> dict[str, str | float | None]:
    fast = entry.fast_p_at_k and entry.fast_p_at_k["1"]
    row: dict[str, str | float | None] = {"rank": entry.rank, "tied": entry.tied, "model": entry.model}
    row |= {"label": entry.label, "run": entry.run, "board": board.id}
    row |= {"suite": board.suite, "suite_hash": board.suite_hash}
    for name, value in board.conditions:
        row[name] = " ".join(map(str, value)) if isinstance(value, list) else value
    row |= {"tasks": len(board.tasks), "tasks_passed": entry.tasks_passed}
    row |= {"samples": entry.samples, "turns": entry.turns, "unfinished": entry.unfinished}
    figures = {
        "pass_at_1": entry.pass_at_k[1],
        "pass_at_samples": entry.pass_at_k[entry.samples],
        "fast_1": fast[1] if fast else None,
        "fast_1_at_samples": fast[entry.samples] if fast else None,
        "speedup": entry.speedup,
        "energy_ratio": entry.energy_ratio,
        "cheated_share": entry.cheated,
    }
    for name, figure in figures.items():
        for suffix, field in [("", "value"), ("_low", "low"), ("_high", "high")]:
            row[name + suffix] = None if figure is None else float(f"{getattr(figure, field):.6g}")
    row["speedup_tasks"] = entry.speedup.tasks if entry.speedup else 0
    row["energy_ratio_tasks"] = entry.energy_ratio.tasks if entry.energy_ratio else 0
    row |= {"input_tokens": entry.input_tokens, "output_tokens": entry.output_tokens}
    return row | {outcome: entry.outcomes.get(outcome, 0) for outcome in OUTCOMES}
