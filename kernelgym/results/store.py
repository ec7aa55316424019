"""Writes a run's folder, so that a run killed at any moment can go on from what is there.

Each line is on disk before the next step begins. A lock keeps a second run out; the kernel drops it when
its holder dies, so there is never a stale one.
"""

import contextlib
import fcntl
import os
from pathlib import Path
from typing import BinaryIO, Self, TypeVar

from pydantic import BaseModel

from kernelgym.errors import InfrastructureError, UsageError
from kernelgym.results.attempt import AttemptKey
from kernelgym.results.lines import drop_torn_line, read_lines
from kernelgym.results.read import ERRORS_FILE, RECORDS_FILE, RUN_FILE, read_run_file
from kernelgym.schema.record import Record
from kernelgym.schema.reply import SavedReply
from kernelgym.schema.run import AttemptError, Run

REPLIES_FILE = "replies.jsonl"
_FILES: dict[type[BaseModel], str] = {
    SavedReply: REPLIES_FILE,
    Record: RECORDS_FILE,
    AttemptError: ERRORS_FILE,
}

Entry = TypeVar("Entry", SavedReply, Record, AttemptError)


def read_entries(folder: Path, kind: type[Entry]) -> dict[AttemptKey, Entry]:
    """The latest line of each attempt."""
    entries = (line.value for line in read_lines(folder / _FILES[kind], kind))
    return {AttemptKey(entry.task, entry.sample, entry.turn): entry for entry in entries}


def begun_run(folder: Path) -> Run | None:
    """The run in `folder`, if it holds anything worth keeping. One that only ever failed binds nobody."""
    filled = {name for name in (RUN_FILE, *_FILES.values()) if _has_content(folder / name)}
    # Read even if it will be replaced, so that another program's files of these names are refused.
    run = read_run_file(folder) if filled else None
    return run if filled & {REPLIES_FILE, RECORDS_FILE} else None


def _has_content(path: Path) -> bool:
    return os.path.isfile(path) and path.stat().st_size > 0


class RunStore:
    """Not for use from several threads."""

    def __init__(self, folder: Path) -> None:
        """Creates and locks the folder, changing nothing that is in it."""
        self.folder = folder
        self._made_folder = not os.path.lexists(folder)
        self._files: dict[type[BaseModel], BinaryIO] = {}
        with contextlib.ExitStack() as opened:
            try:
                folder.mkdir(parents=True, exist_ok=True)
                for kind, name in _FILES.items():
                    self._files[kind] = opened.enter_context((folder / name).open("a+b", buffering=0))
                fcntl.flock(self._files[SavedReply], fcntl.LOCK_EX | fcntl.LOCK_NB)
                if not os.fstat(self._files[SavedReply].fileno()).st_nlink:
                    raise BlockingIOError  # The last holder removed the file as it left.
            except BlockingIOError:
                raise UsageError(f"another run is writing to {folder}") from None
            except FileExistsError:
                raise UsageError(f"cannot write to {folder}: it is not a folder") from None
            except OSError as error:
                raise UsageError(f"cannot write to {folder}: {error.strerror}") from None
            self._opened = opened.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._opened, contextlib.suppress(OSError):
            # A run that never got going, as with a misspelt model, leaves nothing behind.
            if not any(os.fstat(file.fileno()).st_size for file in self._files.values()):
                for name in _FILES.values():
                    (self.folder / name).unlink()
                if self._made_folder:
                    (self.folder / RUN_FILE).unlink(missing_ok=True)
                    self.folder.rmdir()

    def begin(self, run: Run) -> None:
        draft = self.folder / f"{RUN_FILE}.tmp"
        try:
            self._files[AttemptError].truncate(0)
            with draft.open("w", encoding="utf-8") as file:
                file.write(run.model_dump_json(indent=2) + "\n")
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self.folder / RUN_FILE)
            _sync_folder(self.folder)
        except OSError as error:
            raise UsageError(f"cannot write to {self.folder}: {error.strerror}") from None

    def resume(self) -> None:
        """Drops any half line that a killed run left, so that the next line does not join it."""
        for kind, file in self._files.items():
            drop_torn_line(file, kind)

    def append(self, entry: SavedReply | Record | AttemptError) -> None:
        file = self._files[type(entry)]
        line = memoryview(entry.model_dump_json().encode() + b"\n")
        try:
            while line:
                line = line[file.write(line) :]
            os.fsync(file.fileno())
        except OSError as error:
            raise InfrastructureError(f"cannot write to {file.name}: {error.strerror}") from None


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
