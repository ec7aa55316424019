"""Takes results out of a run's figures by adding to `revocations.jsonl`; the records stay as they are."""

import fcntl
import os
from datetime import UTC, datetime
from pathlib import Path

from kernelgym.errors import UsageError, unknown_name
from kernelgym.results.attempt import Attempt
from kernelgym.results.lines import drop_torn_line
from kernelgym.results.read import REVOCATIONS_FILE, RunResults
from kernelgym.schema.record import Verdict
from kernelgym.schema.revocation import Revocation


def correct_attempts(results: RunResults, name: str, sample: int | None, turn: int | None) -> list[Attempt]:
    """The correct results of the task `name`, revoked or not, narrowed to a sample or turn if given."""
    spellings = (name, f"aten.{name}", f"{name}.default", f"aten.{name}.default")
    task = next((task for task in spellings if task in results.by_task), None)
    if task is None:
        raise unknown_name("task", name, results.by_task)
    found = [
        attempt
        for attempt in results.by_task[task]
        if attempt.verdict is Verdict.CORRECT
        and sample in (None, attempt.key.sample)
        and turn in (None, attempt.key.turn)
    ]
    if not found:
        where = "".join(f", {what} {n}" for what, n in [("sample", sample), ("turn", turn)] if n is not None)
        raise UsageError(f"{results.path} has no correct result for {task}{where}")
    return found


def append_revocations(folder: Path, attempts: list[Attempt], reason: str, restores: bool) -> None:
    reason = reason.strip().encode(errors="replace").decode()
    if not reason:
        raise UsageError("--reason is empty; it is published with the result")
    now = datetime.now(UTC).isoformat(timespec="seconds")
    lines = [Revocation(**a.key._asdict(), reason=reason, at=now, restores=restores) for a in attempts]
    path = folder / REVOCATIONS_FILE
    try:
        with path.open("a+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            drop_torn_line(file, Revocation)
            file.write("".join(line.model_dump_json() + "\n" for line in lines).encode())
            os.fsync(file.fileno())
    except OSError as error:
        raise UsageError(f"cannot write to {path}: {error.strerror}") from None
