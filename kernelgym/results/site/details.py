"""Writes the files that the site loads on demand: each task's ranked candidates, and their records."""

import json
import shlex
import zlib
from pathlib import Path
from typing import get_args

from kernelgym.results.attempt import Attempt
from kernelgym.results.boards import Standings
from kernelgym.results.ranking import RankBy, rank_candidates
from kernelgym.results.read import RunResults
from kernelgym.schema.options import JudgeOptions
from kernelgym.schema.run import RunSettings

CHUNK_BYTES = 512 << 10
CANDIDATE_FILE = "candidate.py"
_DEFAULTS = JudgeOptions()


def replay_command(settings: RunSettings, task: str) -> str:
    """The command that scores a candidate as its run did, but for `--seed`."""
    words = ["kernelgym", "score", task, CANDIDATE_FILE, "--language", settings.language]
    if settings.suite != "aten":
        words += ["--suite", settings.suite]
    if settings.arch:
        words += ["--arch", ",".join(settings.arch)]
    for dtype in settings.dtypes:
        words += ["--dtype", dtype]
    if settings.entry != _DEFAULTS.entry:
        words += ["--entry", settings.entry]
    if settings.timeout_s not in (None, _DEFAULTS.timeout_s):
        words += ["--timeout", f"{settings.timeout_s:g}"]
    if settings.memory_gb not in (None, _DEFAULTS.memory_gb):
        words += ["--memory-gb", f"{settings.memory_gb:g}"]
    if settings.effort != _DEFAULTS.effort:
        words += ["--effort", settings.effort]
    if settings.compile_baseline:
        words.append("--compile-baseline")
    return shlex.join(words)


class DetailWriter:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.checksum = 0
        """Of all that was written. It goes in the files' URLs, so that a cache cannot mix two builds."""
        self._chunk = 0
        self._lines: list[bytes] = []
        self._bytes = 0

    def write_board(self, standings: Standings) -> None:
        for number, task in enumerate(standings.board.tasks):
            self._write(f"task-{standings.board.id}-{number}", self._task(task.id, standings.runs))
        if self._lines:
            self._flush()

    def _task(self, task: str, runs: list[RunResults]) -> bytes:
        rows: dict[Attempt, dict[str, object]] = {}
        for entry, run in enumerate(runs):
            attempts = run.by_task[task]
            for attempt, line in zip(attempts, run.record_lines(attempts), strict=True):
                rows[attempt] = {"entry": entry, "record": self._add_record(line), **_summary(attempt)}

        orders: tuple[RankBy, ...] = get_args(RankBy) if any(a.energy_j for a in rows) else ("speedup",)
        positions = {attempt: position for position, attempt in enumerate(rows)}
        rankings = {
            by: [(positions[r.attempt], r.rank, r.tied, r.pareto) for r in rank_candidates(rows, by)]
            for by in orders
        }
        replay = [replay_command(run.run.settings, task) for run in runs]
        content = {"candidates": list(rows.values()), "rankings": rankings, "replay": replay}
        return json.dumps(content, separators=(",", ":")).encode()

    def _add_record(self, line: bytes) -> tuple[int, int]:
        """The record's chunk, and its place there. The reader has validated the line, so it goes in as is."""
        if self._bytes + len(line) > CHUNK_BYTES and self._lines:
            self._flush()
        self._lines.append(line)
        self._bytes += len(line)
        return self._chunk, len(self._lines) - 1

    def _flush(self) -> None:
        self._write(f"records-{self._chunk}", b"[" + b",\n".join(self._lines) + b"]")
        self._chunk, self._lines, self._bytes = self._chunk + 1, [], 0

    def _write(self, name: str, content: bytes) -> None:
        self.checksum = zlib.crc32(content, self.checksum)
        (self.folder / f"{name}.js").write_bytes(b'deliver("%s",\n%s);\n' % (name.encode(), content))


def _summary(attempt: Attempt) -> dict[str, object]:
    fields: dict[str, object] = {
        "sample": attempt.key.sample,
        "turn": attempt.key.turn,
        "outcome": attempt.outcome,
        "kind": attempt.failed_kind,
        "note": None if attempt.passed else attempt.revoked or attempt.headline,
        # As text: JavaScript rounds integers over 53 bits.
        "seed": None if attempt.seed is None else str(attempt.seed),
    }
    if attempt.passed:
        fields |= {"speedup": attempt.speedup, "energy": attempt.energy_j, "edp": attempt.edp_js}
    return {name: value for name, value in fields.items() if value is not None}
