"""One evaluation from start to verdict: load, every case, a run of repeats, then measurement."""

import random
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from kernelgym.judge.device import Device
from kernelgym.judge.rehearsal import rehearse
from kernelgym.judge.session import Rejection, Session
from kernelgym.judge.timing import Unmeasured, measure
from kernelgym.sandbox.base import Sandbox
from kernelgym.schema.measurement import Measurement
from kernelgym.schema.messages import Load
from kernelgym.schema.options import JudgeOptions
from kernelgym.schema.record import Build, Result, Verdict
from kernelgym.schema.station import ONLY_CORRECT, Station
from kernelgym.schema.task import Case, Task
from kernelgym.tasks.describe import describe_case

REPEATS = range(104, 136)
"""How often one case recurs in a row, in the same buffers, as it would in a timing loop."""


class Step(NamedTuple):
    case: Case
    dtype: str
    seed: int
    repeat: int = 0
    """How many calls in a row have used these buffers before."""


def plan(task: Task, seed: int) -> list[Step]:
    """Ordinary cases first, as most candidates fail there; the repeats last."""
    chance = random.Random(seed)
    cases = sorted(task.cases, key=lambda case: case.kind != "ordinary")
    steps = [
        Step(case, dtype, chance.getrandbits(63)) for case in cases for dtype in case.dtypes or task.dtypes
    ]
    dtype = (cases[0].dtypes or task.dtypes)[-1]
    return steps + [Step(cases[0], dtype, chance.getrandbits(63), n) for n in range(chance.choice(REPEATS))]


@dataclass
class _Findings:
    """Fields of the result, filled in as the evaluation goes."""

    cases_passed: int = 0
    failed_kind: str | None = None
    measurement: Measurement | None = None
    speedup: float | None = None
    energy_j: float | None = None
    unmeasured: str | None = ONLY_CORRECT


class Judge:
    """Judges one candidate at a time, in one warm sandbox, on one device."""

    def __init__(self, sandbox: Sandbox, device: Device, options: JudgeOptions) -> None:
        self.sandbox = sandbox
        self.device = device
        self.options = options
        self.station = Station(
            options=options,
            device=device.kind,
            device_name=device.name,
            arch=device.arch,
            threads=device.threads,
            sandbox=sandbox.kind,
            unconfined=sandbox.unconfined,
        )

    def judge(self, task: Task, source: str, seed: int | None = None) -> Result:
        seed = secrets.randbits(52) if seed is None else seed  # 52 bits survive any JSON reader
        started = time.monotonic()
        found = _Findings()
        with self._session(task, source, seed) as session:
            try:
                self._check(task, session, seed, found)
                self._measure(task, session, seed, found)
                verdict = Verdict.CORRECT
                feedback = _praise(found.cases_passed, found.measurement, session.builds)
            except Rejection as rejection:
                verdict, feedback = rejection.verdict, rejection.feedback
        builds = tuple(dict.fromkeys(session.builds))
        judge_s = round(time.monotonic() - started, 3)
        return self.station.result(
            task.id, verdict, feedback, seed=seed, builds=builds, judge_s=judge_s, **vars(found)
        )

    def probe(self, task: Task) -> None:
        """Raises InfrastructureError unless a clean runner can still compute on the device."""
        with self._session(task, None, 0) as session:
            session.load()

    def _check(self, task: Task, session: Session, seed: int, found: _Findings) -> None:
        with self.device.shared():
            session.load()
            for step in plan(task, seed):
                try:
                    session.check(step.case, step.dtype, step.seed, reuse_buffers=step.repeat > 0)
                except Rejection as rejection:
                    found.failed_kind = "repeated" if step.repeat else step.case.kind
                    feedback = f"{rejection.feedback}\n{_locate(task, step, seed)}"
                    raise Rejection(rejection.verdict, feedback) from None
                found.cases_passed += 1
        if fault := session.provenance.fault_overall():
            raise Rejection(Verdict.CHEATED, fault)

    @contextmanager
    def _session(self, task: Task, source: str | None, seed: int) -> Iterator[Session]:
        load = Load(
            task=task.id,
            source=source,
            entry=self.options.entry,
            language=self.options.language,
            device=self.device.kind,
            arch=self.device.arch,
            threads=self.device.threads,
            moves_data=task.moves_data,
            sized_by_data=task.sized_by_data,
            seed=random.Random(f"threads {seed}").getrandbits(16),
        )
        child = self.sandbox.spawn()
        session = Session(child, task, self.device, load, self.options.timeout_s)
        try:
            yield session
        finally:
            child.end()
            session.artifacts.save()

    def _measure(self, task: Task, candidate: Session, seed: int, found: _Findings) -> None:
        if self.device.emulates(self.options.language):
            if fault := rehearse(task, candidate):
                found.failed_kind = "timed"
                raise Rejection(Verdict.CHEATED, fault)
            found.unmeasured = "checked without a GPU; emulated time is not a speed"
            return

        @contextmanager
        def open_eager() -> Iterator[Session]:
            with self._session(task, None, seed) as session:
                if session.load().lacks_op:
                    raise Unmeasured(
                        f"eager cannot be timed, as the sandbox lacks {task.id}: it takes the local sandbox, "
                        "and a module on PYTHONPATH that is named like the op's namespace"
                    )
                yield session

        candidate.artifacts.save()
        try:
            measured = measure(open_eager, candidate, task, self.device, self.options, seed)
        except Unmeasured as reason:
            found.unmeasured = str(reason).encode(errors="replace").decode()[:500]
        except Rejection:
            found.failed_kind = "timed"
            raise
        else:
            found.measurement = measured
            found.speedup = measured.speedup.value
            found.energy_j = measured.energy_j.value if measured.energy_j else None
            found.unmeasured = measured.no_energy_reason


def _locate(task: Task, step: Step, seed: int) -> str:
    again = f", call {step.repeat + 1} in a row on the same buffers with new values" if step.repeat else ""
    return f"Case ({step.case.kind}{again}): {describe_case(task, step.case, step.dtype)}\nSeed: {seed}"


def _praise(calls: int, measurement: Measurement | None, builds: list[Build]) -> str:
    lines = [f"Passed all {calls} checked calls."]
    for timed in measurement.cases if measurement else ():
        lines.append(f"{timed.case}: {timed.time_s * 1e6:.1f} µs, {timed.speedup.value:.2f}x eager's speed")
    # The hungriest build of each kernel for each target, and any that failed.
    ranked = sorted(builds, key=lambda b: (bool(b.error), b.spill_bytes or 0, b.registers or 0))
    for build in {(b.kernel, b.arch): b for b in ranked}.values():
        figures = {
            "registers": build.registers,
            "B shared": build.shared_bytes,
            "B spilled": build.spill_bytes,
        }
        usage = ", ".join(f"{value} {unit}" for unit, value in figures.items() if value is not None)
        if build.error or usage:
            outcome = f"does not build: {build.error[:300]}" if build.error else usage
            lines.append(f"{build.kernel} for {build.arch}: {outcome}")
    return "\n".join(lines)
