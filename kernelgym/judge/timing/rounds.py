"""Warms up, then has the contestants take turns at the same batches until the speedup is settled."""

import math
import statistics
import time
from collections.abc import Sequence

from kernelgym.judge.timing.claims import settle
from kernelgym.judge.timing.contestant import Contestant, Lap
from kernelgym.judge.timing.settings import Dice, Settings
from kernelgym.judge.timing.stats import is_within
from kernelgym.judge.timing.workload import Workload
from kernelgym.schema.timed import Batch, Pace

LAP_S = 0.01
"""For the faster side: long beside a round trip to the runner, short beside the machine's drift."""
_LONGEST_LAP_S = 0.1
_MAX_CALLS = 1 << 14
_STEADY = 1.05
_STEADY_LAPS = 3
_WARM_UP_SHARE = 0.2
_FEWEST_ROUNDS = 3

Laps = list[list[Lap]]
"""For each contestant, a lap for each round."""


class Rounds:
    """The first contestant is eager and the second the candidate."""

    def __init__(self, contestants: Sequence[Contestant], workload: Workload, dice: Dice) -> None:
        self._contestants = contestants
        self._workload = workload
        self._dice = dice
        self._calls = 1

    def warm_up(self, budget_s: float) -> None:
        """Until the batch has found its size and everyone's last laps agree, or time is up."""
        deadline = time.monotonic() + budget_s * _WARM_UP_SHARE
        laps = self._empty()
        while True:
            self._round(laps)
            if self._grow(laps, latest=1):
                laps = self._empty()
            elif time.monotonic() > deadline or all(map(_is_steady, laps)):
                return

    def sample(self, settings: Settings, budget_s: float) -> Laps:
        deadline = time.monotonic() + budget_s * (1 - _WARM_UP_SHARE)
        laps = self._empty()
        while True:
            self._round(laps)
            done = len(laps[0])
            if done < _FEWEST_ROUNDS:
                continue
            # Stalling during the warm-up must not buy laps so short that the harness's share hides a lie.
            if self._grow(laps, latest=done):
                laps = self._empty()
            elif time.monotonic() > deadline or _is_settled(laps, settings):
                return laps

    def at_pace(self, pace: Pace, rounds: int, head_start_s: float = 0.0) -> Laps:
        laps = self._empty()
        for _ in range(rounds):
            self._round(laps, pace, head_start_s)
        return laps

    def _empty(self) -> Laps:
        return [[] for _ in self._contestants]

    def _round(self, laps: Laps, pace: Pace = "stream", head_start_s: float = 0.0) -> None:
        batch = Batch(seed=self._dice.seed(), calls=self._calls, pace=pace, head_start_s=head_start_s)
        for n in self._dice.chance().sample(range(len(laps)), len(laps)):
            laps[n].append(self._contestants[n].run(self._workload, batch))

    def _grow(self, laps: Laps, latest: int) -> bool:
        """Lengthens the batch if it is well short. The judge's clock decides, and never a claim."""
        walls = [statistics.median(lap.wall_s for lap in own[-latest:]) for own in laps]
        factor = min(LAP_S / min(walls), _LONGEST_LAP_S / max(walls))
        calls = min(math.floor(self._calls * factor), _MAX_CALLS)
        if calls < 1.5 * self._calls:
            return False
        self._calls = calls
        return True


def _is_settled(laps: Laps, settings: Settings) -> bool:
    """Looks seldom: each look costs time, and is a chance to stop on an interval that is narrow by luck."""
    is_due = len(laps[0]) % settings.min_rounds == 0
    return is_due and is_within(settle(*laps[:2]).speedup, settings.precision)


def _is_steady(laps: Sequence[Lap]) -> bool:
    walls = [lap.wall_s for lap in laps[-_STEADY_LAPS:]]
    return len(walls) == _STEADY_LAPS and max(walls) <= _STEADY * min(walls)
