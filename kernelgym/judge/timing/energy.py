"""Meters the candidate and eager with the judge's own sensor, in windows of the calls that were timed."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from kernelgym.judge.device import Device
from kernelgym.judge.timing.contestant import Contestant, Lap
from kernelgym.judge.timing.settings import Dice
from kernelgym.judge.timing.stats import trimmed_geometric_mean, trimmed_mean
from kernelgym.judge.timing.workload import Workload
from kernelgym.power import windows
from kernelgym.power.discovery import discover
from kernelgym.power.sampler import Sampler
from kernelgym.power.sensor import Gpu, Sensor, SensorError
from kernelgym.power.trace import to_csv
from kernelgym.schema.measurement import Energy
from kernelgym.schema.timed import Batch, Pace

_MOSTLY_IDLE = 0.5
_MAX_CALLS = 1 << 20
_COPIES = "input copies"


@dataclass(frozen=True)
class Side:
    """A contestant, and what timing it showed, for one call."""

    contestant: Contestant
    wall_s: float
    time_s: float
    busy_s: float


def find_sensor(device: Device) -> Sensor:
    if device.uuid is None:
        return discover().for_cpu()
    gpu: Any = torch.cuda.get_device_properties(device.index)  # torch's stubs omit the PCI fields
    address = f"{gpu.pci_domain_id:04x}:{gpu.pci_bus_id:02x}:{gpu.pci_device_id:02x}.0"
    return discover().for_gpu(Gpu(device.uuid, address))


class EnergyWindows:
    def __init__(self, workload: Workload, eager: Side, candidate: Side, dice: Dice) -> None:
        self._workload = workload
        self._sides = {"eager": eager, "candidate": candidate}
        self._dice = dice
        self._laps: dict[str, list[Lap]] = {"eager": [], "candidate": [], _COPIES: []}

    @property
    def pairs(self) -> list[tuple[Lap, Lap]]:
        """Eager's laps with the candidate's, to be checked."""
        return list(zip(self._laps["eager"], self._laps["candidate"], strict=True))

    def meter(self, sensor: Sensor, repeats: int, periods: int, own_processes: int) -> Energy:
        with Sampler(sensor) as sampler:
            works = self._works(windows.window_seconds(sampler, periods), repeats)
            metered = windows.meter(sampler, works, repeats, self._dice.chance())
        gross, above_idle = self._per_call(metered, "candidate")
        eager_gross, _ = self._per_call(metered, "eager")
        if min(*gross, *eager_gross) <= 0:
            raise SensorError(f"{sensor.name}: the device's idle power was too unsteady to subtract")
        candidate = self._sides["candidate"]
        per_call_s = statistics.median(lap.wall_per_call_s for lap in self._laps["candidate"])
        busy_share = min(candidate.busy_s / per_call_s, 1.0)
        flags = windows.disturbances(sampler, metered.windows, own_processes)
        if busy_share < _MOSTLY_IDLE:
            flags.append("the device was mostly idle, waiting for launches")
        if sensor.gpu and sensor.name.startswith("cray"):
            flags.append("the counter was matched to the GPU by PCI order, which is a guess")
        gross_j, above_idle_j = trimmed_geometric_mean(gross), trimmed_mean(above_idle)
        return Energy(
            sensor=sensor.name,
            gross_j=gross_j,
            above_idle_j=above_idle_j if above_idle_j.value > 0 else None,
            eager_gross_j=trimmed_geometric_mean(eager_gross),
            ratio=trimmed_geometric_mean(base / own for base, own in zip(eager_gross, gross, strict=True)),
            edp_js=gross_j.value * candidate.time_s,
            idle_w=windows.idle_power_w(metered),
            busy_share=busy_share,
            flags=tuple(flags),
            trace_csv=to_csv(sampler.rows()),
        )

    def _works(self, window_s: float, repeats: int) -> dict[str, Callable[[int], object]]:
        """Both sides fill the window, so one makes more calls. The other's are a secret stretch of those."""
        calls = {name: min(max(int(window_s / s.wall_s), 1), _MAX_CALLS) for name, s in self._sides.items()}
        seeds = [self._dice.seed() for _ in range(repeats)]
        origins = [self._dice.chance().randrange(1 << 30) for _ in range(repeats)]

        def work(name: str, side: str, pace: Pace = "flow") -> Callable[[int], object]:
            def run(repeat: int) -> None:
                skipped = self._dice.chance().randint(0, max(calls.values()) - calls[side])
                batch = Batch(
                    seed=seeds[repeat], first=origins[repeat] + skipped, calls=calls[side], pace=pace
                )
                self._laps[name].append(self._sides[side].contestant.run(self._workload, batch))

            return run

        works = {name: work(name, name) for name in self._sides}
        return works | ({_COPIES: work(_COPIES, "eager", "dry")} if self._workload.plan.mutated else {})

    def _per_call(self, metered: windows.Metered, name: str) -> tuple[list[float], list[float]]:
        """Gross and above-idle joules in each repeat, less what copying the inputs of an in-place op took."""
        idle_w = windows.idle_power_w(metered)
        copies_j = copies_s = 0.0
        if _COPIES in metered.windows:
            copies_j = statistics.median(self._each(metered, _COPIES, lambda w: w.above_idle_j(idle_w)))
            copies_s = statistics.median(lap.unclaimed_s / lap.batch.calls for lap in self._laps["eager"])
        gross = self._each(metered, name, lambda window: window.gross_j(idle_w))
        above_idle = self._each(metered, name, lambda window: window.above_idle_j(idle_w))
        return [j - copies_j - idle_w * copies_s for j in gross], [j - copies_j for j in above_idle]

    def _each(
        self, metered: windows.Metered, name: str, joules: Callable[[windows.Window], float]
    ) -> Sequence[float]:
        return [
            joules(w) / lap.batch.calls
            for w, lap in zip(metered.windows[name], self._laps[name], strict=True)
        ]
