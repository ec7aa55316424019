"""Keeps the model and the judge busy at once, and saves what each returns as it arrives.

One thread owns all state and does all writing. Requests and evaluations run on threads of their own and
report back through a queue, as does a signal, so an interrupt can never land in the middle of a write.
"""

import queue
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol, TypeVar

from kernelgym.errors import InfrastructureError, KernelgymError, UsageError
from kernelgym.generate.extract import extract_code
from kernelgym.generate.model import Model, OutOfCredit, ProviderError, Request, RequestRejected
from kernelgym.results.attempt import AttemptKey
from kernelgym.results.store import RunStore, read_entries
from kernelgym.results.text import count, one_line
from kernelgym.schema.options import MAX_SOURCE_BYTES
from kernelgym.schema.record import Record, Result, Verdict
from kernelgym.schema.reply import Reply, SavedReply
from kernelgym.schema.run import AttemptError, RunSettings
from kernelgym.schema.task import Task

FAILING_TASKS = 5
"""When this many different tasks fail in a row, the fault is not theirs, and the run stops."""
QUIET_S = 15.0
"""After an interrupt, how long a silent provider is waited for."""
_TICK_S = 0.5

Value = TypeVar("Value")


class Judge(Protocol):
    @property
    def workers(self) -> int: ...
    def score(self, task: Task, reply: str) -> Result: ...
    def close(self) -> None: ...


@dataclass
class Tally:
    """Of the whole run, earlier sittings included."""

    total: int
    replies: int = 0
    verdicts: Counter[Verdict] = field(default_factory=Counter)
    errors: list[str] = field(default_factory=list)


class Observer(Protocol):
    def notice(self, text: str) -> None: ...
    def progress(self, tally: Tally) -> None: ...


class Pipeline:
    def __init__(
        self, model: Model, settings: RunSettings, judge: Judge | None, store: RunStore, observer: Observer
    ) -> None:
        self._model, self._settings = model, settings
        self._judge, self._store, self._observer = judge, store, observer
        # Unlike Queue's, its `put` is safe in a signal handler.
        self._events: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._to_ask: deque[Request] = deque()
        self._to_judge: deque[tuple[Request, Reply]] = deque()
        self._asking = self._judging = 0
        self._failing: dict[str, set[str]] = {"model": set(), "judge": set()}
        self._only_rejected = True
        self._judge_stopped = False
        self._interrupted_at = 0.0
        self.interrupts = 0
        self.halted_by: KernelgymError | None = None
        self.tally = Tally(0)

    def interrupt(self) -> None:
        """For a signal handler. Once waits for the replies that are being paid for; twice does not."""
        self.interrupts += 1
        self._events.put(self._wind_down)

    def run(self, episodes: Iterable[Request], concurrency: int) -> None:
        self._take_up(episodes)
        while True:
            self._start_work(concurrency)
            self._observer.progress(self.tally)
            if not self._is_waiting():
                break
            try:
                event = self._events.get(timeout=_TICK_S)
            except queue.Empty:
                continue
            event()
        if self.tally.errors and self._only_rejected and not self.tally.replies:
            self.halted_by = UsageError(self.tally.errors[-1])

    def _take_up(self, episodes: Iterable[Request]) -> None:
        """Finds how far each episode got."""
        replies = read_entries(self._store.folder, SavedReply)
        records = read_entries(self._store.folder, Record)
        errors = read_entries(self._store.folder, AttemptError)
        self.tally.replies = len(replies)
        self.tally.verdicts.update(record.verdict for record in records.values())
        waiting = []
        for first in episodes:
            self.tally.total += first.episode.turns
            request: Request | None = first
            while request and (key := _key(request)) in records:
                # Should replies.jsonl have been pruned, the record still has the program.
                said = replies[key].reply if key in replies else records[key].source or ""
                request = _following(request, said, records[key])
            if request:
                waiting.append(request)
        # What failed before goes last, so that it cannot stop the run again before the rest is done.
        for request in sorted(waiting, key=lambda request: _key(request) in errors):
            if _key(request) not in replies:
                self._to_ask.append(request)
            elif self._judge:
                self._to_judge.append((request, replies[_key(request)]))

    def _start_work(self, concurrency: int) -> None:
        if self.interrupts:
            return
        while self._to_ask and self._asking < concurrency and not self.halted_by:
            request = self._to_ask.popleft()
            self._asking += 1
            self._spawn(partial(self._model.reply, request), partial(self._on_reply, request))
        # With every device out of service, one attempt still goes, to bring back the error.
        workers = max(1, self._judge.workers) if self._judge else 0
        while self._judge and self._to_judge and self._judging < workers and not self._judge_stopped:
            request, reply = self._to_judge.popleft()
            self._judging += 1
            self._spawn(
                partial(self._record, self._judge, request, reply), partial(self._on_record, request, reply)
            )

    def _is_waiting(self) -> bool:
        if not self._events.empty():
            return True
        if not self.interrupts:
            return bool(self._asking or self._judging)
        quiet_s = time.monotonic() - max(self._interrupted_at, self._model.heard_at)
        return bool(self._asking) and self.interrupts == 1 and quiet_s < QUIET_S

    def _spawn(self, work: Callable[[], Value], report: Callable[[Value | Exception], None]) -> None:
        def run() -> None:
            try:
                outcome: Value | Exception = work()
            except Exception as error:  # Whatever it is, it is not a verdict.
                outcome = error
            self._events.put(partial(report, outcome))

        # A daemon, because a request that is blocked on the network cannot be cancelled.
        threading.Thread(target=run, daemon=True).start()

    def _record(self, judge: Judge, request: Request, reply: Reply) -> Record:
        result = judge.score(request.task, reply.reply)
        if self.interrupts:
            # The signal may have reached the candidate too, which would look like its crash.
            raise InfrastructureError("interrupted")
        source = extract_code(reply.reply, self._settings.entry)
        return Record(
            **dict(result),
            model=self._settings.model,
            sample=request.sample,
            turn=request.episode.turn,
            source=source and source[:MAX_SOURCE_BYTES],
            generation=reply.generation,
        )

    def _on_reply(self, request: Request, outcome: Reply | Exception) -> None:
        self._asking -= 1
        if isinstance(outcome, Exception):
            self._on_model_failure(request, outcome)
            return
        self._store.append(SavedReply(**{**dict(outcome), **_key(request)._asdict()}))
        self.tally.replies += 1
        self._failing["model"].clear()
        if self._judge:
            self._to_judge.append((request, outcome))

    def _on_model_failure(self, request: Request, error: Exception) -> None:
        rejected = isinstance(error, RequestRejected)
        self._only_rejected &= rejected
        if isinstance(error, UsageError):
            self.halted_by = self.halted_by or error
            return
        self._note_error(request, error)
        if isinstance(error, OutOfCredit):
            self.halted_by = self.halted_by or error
        # Once one request has been answered the settings are good, and a rejection is about its own prompt.
        elif isinstance(error, ProviderError) and not (rejected and self.tally.replies):
            self._count_failure("model", request)

    def _on_record(self, request: Request, reply: Reply, outcome: Record | Exception) -> None:
        self._judging -= 1
        if isinstance(outcome, Exception):
            if not self.interrupts:
                self._note_error(request, outcome)
                self._judge_stopped |= self._count_failure("judge", request)
            return
        self._store.append(outcome)
        self.tally.verdicts[outcome.verdict] += 1
        self._failing["judge"].clear()
        try:
            if following := _following(request, reply.reply, outcome):
                self._to_ask.appendleft(following)
        except UsageError as error:  # From the user's template. The replies on their way are still saved.
            self.halted_by = self.halted_by or error

    def _note_error(self, request: Request, error: Exception) -> None:
        text = one_line(str(error) if isinstance(error, KernelgymError) else repr(error), 1000)
        self._store.append(AttemptError(**_key(request)._asdict(), error=text))
        self.tally.errors.append(text)

    def _count_failure(self, stage: str, request: Request) -> bool:
        """Whether the stage is given up on."""
        self._failing[stage].add(request.task.id)
        if len(self._failing[stage]) < FAILING_TASKS:
            return False
        reason = f"the {stage} failed on {FAILING_TASKS} tasks in a row: {self.tally.errors[-1]}"
        self.halted_by = self.halted_by or InfrastructureError(reason)
        return True

    def _wind_down(self) -> None:
        if self._interrupted_at:
            return
        self._interrupted_at = time.monotonic()
        if self._asking:
            self._observer.notice(
                f"Waiting for {count(self._asking, 'request')} in flight; Ctrl-C again to quit"
            )
        if self._judge:
            self._judge.close()


def _key(request: Request) -> AttemptKey:
    return AttemptKey(request.task.id, request.sample, request.episode.turn)


def _following(request: Request, reply: str, result: Result) -> Request | None:
    episode = request.episode.after(reply, result)
    return Request(request.task, request.sample, episode) if episode else None
