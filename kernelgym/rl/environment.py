"""A reset/step loop over one task, in which the judge's feedback is the next observation."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from kernelgym.errors import UsageError
from kernelgym.generate.episode import Episode, Message
from kernelgym.schema.base import Frozen
from kernelgym.schema.record import Result

EPISODE_FORMAT = 1


class Turn(Frozen):
    """One line of an episode's log."""

    format: int = EPISODE_FORMAT
    reply: str
    result: Result


class Step(NamedTuple):
    messages: list[Message]
    """The conversation to show the model next; empty once the episode is done."""
    reward: float | None
    done: bool
    result: Result


class Environment:
    """Made by `Gym.episode`. With a log, every turn is saved as it ends and `reset` goes on from there."""

    def __init__(
        self,
        task_id: str,
        first: Episode,
        score: Callable[[str], Result],
        reward: Callable[[Result], float | None],
        log: Path | None,
    ) -> None:
        self._task_id = task_id
        self._first = first
        self._score = score
        self._reward = reward
        self._log = log
        self._episode: Episode | None = None
        self.turns: list[Turn] = []

    def reset(self) -> list[Message]:
        """The conversation to show the model; empty if the log already holds the whole episode."""
        self._episode, self.turns = self._first, []
        for turn in self._logged_turns():
            self._advance(turn)
        return self._messages()

    def step(self, reply: str) -> Step:
        if self._episode is None:
            raise UsageError("the episode has ended or not begun: call reset() first")
        turn = Turn(reply=reply.encode(errors="replace").decode(), result=self._score(reply))
        if self._log:
            with self._log.open("ab") as stream:
                stream.write(turn.model_dump_json().encode() + b"\n")
                stream.flush()
                os.fsync(stream.fileno())
        self._advance(turn)
        return Step(self._messages(), self._reward(turn.result), self._episode is None, turn.result)

    def _advance(self, turn: Turn) -> None:
        self.turns.append(turn)
        self._episode = self._episode and self._episode.after(turn.reply, turn.result)

    def _messages(self) -> list[Message]:
        return [message.copy() for message in self._episode.messages] if self._episode else []

    def _logged_turns(self) -> list[Turn]:
        if self._log is None:
            return []
        try:
            with self._log.open("a+b") as stream:
                stream.seek(0)
                *lines, torn = stream.read().split(b"\n")
                turns = [self._parse(number, line) for number, line in enumerate(lines, 1) if line.strip()]
                if torn and not b'{"format":'.startswith(torn[:10]):
                    raise UsageError(f"{self._log} is not an episode's log")
                stream.truncate(stream.tell() - len(torn))  # a turn that a kill cut short is taken again
        except OSError as error:
            raise UsageError(f"cannot keep a log in {self._log}: {error.strerror}") from None
        return turns

    def _parse(self, number: int, line: bytes) -> Turn:
        try:
            turn = Turn.model_validate_json(line)
        except ValidationError as error:
            raise UsageError(f"{self._log}:{number}: not a turn: {error.errors()[0]['msg']}") from None
        if turn.format > EPISODE_FORMAT:
            raise UsageError(f"{self._log}:{number}: format {turn.format} needs a newer kernelgym")
        if turn.result.task != self._task_id:
            raise UsageError(f"{self._log}:{number}: a turn of {turn.result.task}, not of {self._task_id}")
        return turn
