"""Shows a run's progress on stderr: a bar on a terminal, and a line now and then in a log."""

import time
from typing import Self

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

from kernelgym.evaluation.pipeline import Tally
from kernelgym.results.text import count, one_line
from kernelgym.schema.record import Verdict

LOG_EVERY_S = 30.0


class RunDisplay:
    def __init__(self, *, judging: bool) -> None:
        self._judging = judging
        self._console = Console(stderr=True)
        self._bar = Progress(
            BarColumn(bar_width=24),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TimeRemainingColumn(),
            TextColumn("{task.description}"),
            console=self._console,
            refresh_per_second=2,
            speed_estimate_period=600,
            redirect_stdout=False,
        )
        self._logged_at = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def notice(self, text: str) -> None:
        self._console.print(one_line(text), markup=False, highlight=False, emoji=False, soft_wrap=True)

    def progress(self, tally: Tally) -> None:
        done = tally.verdicts.total() if self._judging else tally.replies
        parts = [
            f"{tally.replies} replied, {tally.verdicts[Verdict.CORRECT]} correct"
            if self._judging
            else "replied"
        ]
        if tally.errors:
            parts.append(count(len(tally.errors), "error"))
        status = ", ".join(parts)
        if not self._bar.tasks:
            # Not before: opening the sandbox may have progress of its own to show.
            self._bar.add_task(status, total=tally.total, completed=done)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=done, description=status)
        if not self._console.is_terminal and time.monotonic() - self._logged_at > LOG_EVERY_S:
            self._logged_at = time.monotonic()
            self.notice(f"{done}/{tally.total} {'judged, ' * self._judging}{status}")
