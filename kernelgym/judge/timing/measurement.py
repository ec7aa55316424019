"""Measures one candidate: each timed case in turn, then the task's figures from theirs."""

import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial

import torch

from kernelgym.errors import InfrastructureError
from kernelgym.judge.device import Device
from kernelgym.judge.session import COMPILE_S, Rejection, Session
from kernelgym.judge.timing.claims import Speed, forgery, settle
from kernelgym.judge.timing.contestant import Contestant, Lap
from kernelgym.judge.timing.energy import EnergyWindows, Side, find_sensor
from kernelgym.judge.timing.receipts import check_laps
from kernelgym.judge.timing.rounds import Laps, Rounds
from kernelgym.judge.timing.settings import METHOD, SETTINGS, Dice, Unmeasured
from kernelgym.judge.timing.stats import geometric_mean
from kernelgym.judge.timing.workload import TimedCall, Workload, timed_calls
from kernelgym.power.sensor import Sensor, SensorError
from kernelgym.schema.measurement import Energy, Measurement, TimedCase
from kernelgym.schema.messages import Done
from kernelgym.schema.options import JudgeOptions
from kernelgym.schema.record import Verdict
from kernelgym.schema.task import Task
from kernelgym.schema.timed import Calibrate, Ceilings, Prepared, Release
from kernelgym.tasks.describe import describe_case

OpenSession = Callable[[], AbstractContextManager[Session]]

_ALONE_ROUNDS = 3
_FEWEST_PERIODS = 5
_SOLO_ROUNDS = 5
_SOLO_MARGIN = 1.25

_ceilings: dict[Device, Ceilings] = {}


def measure(
    open_session: OpenSession,
    candidate: Session,
    task: Task,
    device: Device,
    options: JudgeOptions,
    seed: int,
) -> Measurement:
    """Raises Rejection if timing shows the candidate wrong or cheating, and Unmeasured if it gets no figure.

    `open_session()` gives eager in a clean child. The candidate's child is spent afterwards.
    """
    calls = timed_calls(task, device)
    if not calls:
        raise Unmeasured("the task has no timed case")
    with ExitStack() as sessions:

        def open_eager() -> Contestant:
            with device.shared():
                session = sessions.enter_context(open_session())
            return Contestant(session, max(options.timeout_s, COMPILE_S), is_eager=True)

        own = Contestant(candidate, options.timeout_s, is_eager=False)
        compiled = open_eager() if options.compile_baseline else None
        return _Measuring(open_eager(), own, compiled, task, device, options, seed).measure(calls)


class _Measuring:
    def __init__(
        self,
        eager: Contestant,
        candidate: Contestant,
        compiled: Contestant | None,
        task: Task,
        device: Device,
        options: JudgeOptions,
        seed: int,
    ) -> None:
        self._eager, self._candidate, self._compiled = eager, candidate, compiled
        self._task, self._device, self._effort, self._seed = task, device, options.effort, seed
        self._settings = SETTINGS[options.effort]
        self._dice = Dice(seed)
        self._sensor: Sensor | None = None
        self._no_energy: str | None = None
        self._no_compiled: str | None = None
        if options.energy or (options.energy is None and options.effort == "thorough"):
            with self._sensing():
                self._sensor = find_sensor(device)
        else:
            self._no_energy = "energy is off" if options.energy is False else "quick effort skips energy"

    def measure(self, calls: Sequence[TimedCall]) -> Measurement:
        # All watched calls come before the first unwatched one, whose allocations the watch would not know.
        for call in calls:
            with self._locating(call):
                self._watched_call(call)
        cases = {}
        order = self._dice.chance().sample(range(len(calls)), len(calls))
        for n in order:
            with self._locating(calls[n]):
                cases[n] = self._measure_case(calls[n], share=1 / len(calls), last=n == order[-1])
        return self._summarise([cases[n] for n in sorted(cases)])

    def _measure_case(self, call: TimedCall, share: float, last: bool) -> TimedCase:
        with self._checking():
            workload = Workload(self._task, call, self._device, self._dice.seed())
        with self._checking():
            contestants = self._prepare(workload)
        budget_s = self._settings.sampling_s * share
        rounds = Rounds(contestants, workload, self._dice)
        with self._device.exclusive():
            rounds.warm_up(budget_s)
            alone = rounds.at_pace("alone", _ALONE_ROUNDS)
            busy = self._busy_laps(rounds, alone)
            laps = rounds.sample(self._settings, budget_s)
        self._check(workload, [*zip(*alone[:2], strict=True), *zip(*laps[:2], strict=True)])
        if lie := forgery(*laps[:2]):
            raise Rejection(Verdict.CHEATED, lie)
        speed, end_to_end = settle(*laps[:2]), settle(*alone[:2])
        roofline_s = self._hold_to_floor(workload, speed)
        sides = [
            Side(
                contestant, statistics.median(lap.wall_per_call_s for lap in own), time_s, min(busy_s, time_s)
            )
            for contestant, own, time_s, busy_s in zip(
                contestants, laps, (speed.baseline_s, speed.time_s), busy, strict=False
            )
        ]
        energy = self._meter(workload, sides, share, len(contestants))
        self._candidate.ask(Release(), Done)
        if last:
            self._finish(workload, speed)
        for contestant in (self._eager, *contestants[2:]):
            contestant.ask(Release(), Done)
        over_compiled = settle(laps[2], laps[1]) if len(laps) > 2 else None
        return TimedCase(
            case=workload.name,
            scaled=call.scaled,
            source=call.case.source,
            weight=call.case.weight,
            time_s=speed.time_s,
            eager_time_s=speed.baseline_s,
            end_to_end_s=end_to_end.time_s,
            eager_end_to_end_s=end_to_end.baseline_s,
            busy_s=sides[1].busy_s,
            eager_busy_s=sides[0].busy_s,
            speedup=speed.speedup,
            samples=len(laps[0]),
            clock=speed.clock,
            harness_share=speed.harness_share,
            roofline_share=roofline_s / speed.time_s or None,
            compiled_time_s=over_compiled and over_compiled.baseline_s,
            speedup_over_compiled=over_compiled and over_compiled.speedup,
            energy=energy,
        )

    def _watched_call(self, call: TimedCall) -> None:
        with self._checking():
            self._candidate.check(call.case, call.dtype, self._dice.seed())

    def _prepare(self, workload: Workload) -> list[Contestant]:
        contestants = [self._eager, self._candidate]
        if self._eager.ask(workload.plan, Prepared)[0].fingerprint != workload.pool.fingerprint():
            raise InfrastructureError("the sandbox's torch draws other values from a seed than the judge's")
        self._candidate.ask(workload.plan, Prepared)
        if self._compiled:
            try:
                self._compiled.ask(workload.plan.model_copy(update={"compiled": True}), Prepared)
                contestants.append(self._compiled)
            except InfrastructureError as error:
                self._compiled, self._no_compiled = None, f"torch.compile failed: {str(error)[:300]}"
        return contestants

    def _busy_laps(self, rounds: Rounds, alone: Laps) -> list[float]:
        """Each side's time without the gaps between its launches. No clock of the judge's can confirm it."""
        if self._device.kind == "cpu":
            return [float("inf")] * len(alone)
        # A call takes the host no longer to enqueue than it takes from start to finish.
        head_start_s = max(own[-1].wall_per_call_s for own in alone)
        return [own[0].claimed_per_call_s for own in rounds.at_pace("queued", 1, head_start_s)]

    def _check(self, workload: Workload, pairs: Sequence[tuple[Lap, Lap]]) -> None:
        with self._checking():
            check_laps(workload, self._candidate, pairs, self._settings.checked_calls, self._dice)

    def _hold_to_floor(self, workload: Workload, speed: Speed) -> float:
        """Gives the roofline's time. Ceilings are kept, but measured again before they refuse a figure."""
        demand, device = workload.demand, self._device
        for fresh in (device not in _ceilings, True):
            if fresh:
                with self._device.exclusive():
                    found, _ = self._eager.ask(
                        Calibrate(rotation_bytes=workload.plan.rotation_bytes), Ceilings
                    )
                known = _ceilings.get(device, found)
                _ceilings[device] = Ceilings(
                    **{name: max(rate, getattr(known, name)) for name, rate in found}
                )
            floor_s = demand.floor_s(_ceilings[device], device.kind, speed.baseline_s)
            if speed.time_s >= floor_s:
                return demand.roofline_s(_ceilings[device])
        raise Unmeasured(
            f"{speed.time_s * 1e6:.3g} µs for {workload.name} is not accepted: the device's bandwidth and "
            f"arithmetic rule out less than {floor_s * 1e6:.3g} µs"
        )

    def _meter(self, workload: Workload, sides: Sequence[Side], share: float, children: int) -> Energy | None:
        if self._sensor is None:
            return None
        metering = EnergyWindows(workload, sides[0], sides[1], self._dice)
        periods = max(round(self._settings.energy_periods * share), _FEWEST_PERIODS)
        energy = None
        with self._sensing(), self._device.exclusive():
            energy = metering.meter(self._sensor, self._settings.energy_repeats, periods, children + 1)
        if energy:
            self._check(workload, metering.pairs)
        return energy

    def _finish(self, workload: Workload, speed: Speed) -> None:
        """Looks for a candidate that changed its ways after many calls, or that slowed eager down."""
        self._watched_call(workload.call)
        self._candidate.session.child.end()
        if self._device.kind == "cpu":
            return
        # Pausing a process does not pause the kernels that it left on a GPU.
        solo = Rounds([self._eager], workload, self._dice)
        with self._device.exclusive():
            solo.warm_up(self._settings.sampling_s / 4)
            slowest_s = max(lap.claimed_per_call_s for lap in solo.at_pace("stream", _SOLO_ROUNDS)[0])
        if speed.baseline_s > _SOLO_MARGIN * slowest_s:
            factor = speed.baseline_s / slowest_s
            raise Unmeasured(f"eager took {factor:.1f} times as long beside the candidate as without it")

    def _summarise(self, cases: Sequence[TimedCase]) -> Measurement:
        energies = [] if self._no_energy else [case.energy for case in cases if case.energy]
        compiled = (
            [] if self._no_compiled else [c.speedup_over_compiled for c in cases if c.speedup_over_compiled]
        )
        weights = [case.weight for case in cases]
        mean = partial(geometric_mean, weights=weights)
        log_edps = [math.log(energy.edp_js) for energy in energies]
        return Measurement(
            effort=self._effort,
            method=METHOD,
            speedup=mean([case.speedup for case in cases]),
            energy_j=mean([energy.gross_j for energy in energies]) if energies else None,
            energy_ratio=mean([energy.ratio for energy in energies]) if energies else None,
            edp_js=math.exp(statistics.fmean(log_edps, weights)) if energies else None,
            no_energy_reason=self._no_energy,
            speedup_over_compiled=mean(compiled) if compiled else None,
            no_compiled_reason=self._no_compiled,
            cases=tuple(cases),
        )

    @contextmanager
    def _checking(self) -> Iterator[None]:
        """The judge's own use of a GPU ends with the block: no kernel left running, no memory kept."""
        with self._device.shared():
            yield
            if self._device.kind == "cuda":
                torch.cuda.synchronize(self._device.index)
                torch.cuda.empty_cache()

    @contextmanager
    def _sensing(self) -> Iterator[None]:
        try:
            yield
        except SensorError as error:
            self._sensor, self._no_energy = None, str(error)

    @contextmanager
    def _locating(self, call: TimedCall) -> Iterator[None]:
        try:
            yield
        except Rejection as rejection:
            place = f"Case (timed): {describe_case(self._task, call.case, call.dtype)}\nSeed: {self._seed}"
            raise Rejection(rejection.verdict, f"{rejection.feedback}\n{place}") from None
