"""Polls one sensor from a thread, keeping its trace and the moments at which it updates."""

import statistics
import threading
import time
from collections import deque
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

from kernelgym.power.sensor import Sensor, SensorError, Status
from kernelgym.power.trace import Row

POLL_S = 0.004
_ROW_S = 0.05
_STUCK_S = 3.0


@dataclass(frozen=True)
class Update:
    """The sensor's energy, latched at some moment between two polls. Times are `time.monotonic()`."""

    after: float
    before: float
    energy_j: float

    @property
    def time(self) -> float:
        return (self.after + self.before) / 2


class Sampler:
    """A context manager. A failure of the sensor ends the sampling, and is raised by the next wait."""

    def __init__(self, sensor: Sensor) -> None:
        self.sensor = sensor
        self.statuses: list[Status] = []
        self._rows: list[Row] = []
        self._updates: deque[Update] = deque(maxlen=32)
        self._error: SensorError | None = None
        self._changed = threading.Condition()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="kernelgym-sampler", daemon=True)
        self._started = time.monotonic()

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join(_STUCK_S)  # A query to a lost GPU may never return.

    def mark(self, event: str) -> None:
        self._rows.append(Row(time.monotonic() - self._started, event=event))

    def rows(self) -> list[Row]:
        return sorted(self._rows, key=lambda row: row.time_s)

    def period_s(self) -> float:
        """The time between updates, as observed. It waits for a few."""
        if not self.sensor.has_counter:
            return self.sensor.period_s  # Equal readings of power hide the updates.
        while len(self._updates) < 4:
            self.update_after(time.monotonic())
        with self._changed:
            return statistics.median(b.time - a.time for a, b in pairwise(self._updates))

    def update_after(self, moment: float) -> Update:
        """Waits for an update that was certainly latched after `moment`."""
        with self._changed:
            arrived = self._changed.wait_for(
                lambda: self._error or (self._updates and self._updates[-1].after >= moment),
                max(0.0, moment - time.monotonic()) + 2 * self.sensor.period_s + _STUCK_S,
            )
            if self._error:
                raise self._error
            if not arrived:
                raise SensorError(f"{self.sensor.name}: the reading has not advanced in {_STUCK_S:g} s")
            return self._updates[-1]

    def _run(self) -> None:
        try:
            if self.sensor.has_counter:
                self._follow_counter()
            else:
                self._integrate_power()
        except SensorError as error:
            with self._changed:
                self._error = error
                self._changed.notify_all()

    def _follow_counter(self) -> None:
        asked = time.monotonic()
        first_j = last_j = self.sensor.energy_j()
        recorded = None
        while not self._stopping.wait(POLL_S):
            previously_asked, asked = asked, time.monotonic()
            energy_j = self.sensor.energy_j()
            if energy_j < last_j:
                raise SensorError(f"{self.sensor.name}: the energy counter went backwards")
            if energy_j == last_j:
                continue
            last_j = energy_j
            update = Update(previously_asked, time.monotonic(), energy_j - first_j)
            self._publish(update)
            if recorded is None or update.time - recorded.time >= _ROW_S:
                mean_w = recorded and (update.energy_j - recorded.energy_j) / (update.time - recorded.time)
                self._record(update, self.sensor.status(), mean_w)
                recorded = update

    def _integrate_power(self) -> None:
        last = Update(self._started, self._started, 0.0)
        recorded = None
        while not self._stopping.wait(self.sensor.period_s / 5):
            status, now = self.sensor.status(), time.monotonic()
            if not status.power_w:
                raise SensorError(f"{self.sensor.name}: it reports no power")
            last = Update(now, now, last.energy_j + status.power_w * (now - last.time))
            self._publish(last)
            if recorded is None or now - recorded.time >= _ROW_S:
                self._record(last, status, None)
                recorded = last

    def _publish(self, update: Update) -> None:
        with self._changed:
            self._updates.append(update)
            self._changed.notify_all()

    def _record(self, update: Update, status: Status, mean_w: float | None) -> None:
        self.statuses.append(status)
        self._rows.append(
            Row(
                update.time - self._started,
                update.energy_j,
                mean_w if status.power_w is None else status.power_w,
                status.core_mhz,
                status.memory_mhz,
                status.temperature_c,
            )
        )
