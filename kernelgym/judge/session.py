"""The judge's end of one child: requests, deadlines, and turning whatever goes wrong into a verdict."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from kernelgym.cache import MAX_BUNDLE_BYTES
from kernelgym.errors import InfrastructureError
from kernelgym.judge.answer import find_fault
from kernelgym.judge.artifacts import Artifacts
from kernelgym.judge.device import Device
from kernelgym.judge.provenance import Provenance
from kernelgym.judge.reference import Reference
from kernelgym.sandbox.base import Child, Ending
from kernelgym.schema.messages import (
    MAX_BUILDS,
    Call,
    Done,
    Failure,
    Load,
    Loaded,
    Phase,
    PhaseChange,
    Returned,
)
from kernelgym.schema.record import Build, Verdict
from kernelgym.schema.task import Case, Task
from kernelgym.tensors.codec import pack, tensors_in, unpack
from kernelgym.tensors.draw import draw_inputs
from kernelgym.wire import PeerClosed, WireError

Reply = TypeVar("Reply", bound=BaseModel)

COMPILE_S = 180.0
GPU_COMPILE_S = 900.0
"""A GPU needs every specialisation built in full, and then every config for tuning."""
EXTENSION_S = 900.0
START_S = 120.0
OUTPUT_SLACK_BYTES = 8 << 20


class Rejection(Exception):
    """Ends an evaluation with a verdict other than `correct`."""

    def __init__(self, verdict: Verdict, feedback: str) -> None:
        super().__init__(feedback)
        self.verdict = verdict
        self.feedback = feedback


class Session:
    def __init__(self, child: Child, task: Task, device: Device, load: Load, timeout_s: float) -> None:
        self.child = child
        self.builds: list[Build] = []
        self.artifacts = Artifacts(load.source or "")
        self.provenance = Provenance(task)
        self._task = task
        self._device = device
        self._load = load
        self._emulated = device.emulates(load.language)
        self._candidate_ran = False
        self._limits: dict[Phase, float] = {
            "host": timeout_s,
            "compile": max(GPU_COMPILE_S if device.kind == "cuda" else COMPILE_S, timeout_s),
            "extension": max(EXTENSION_S, timeout_s),
            "emulate": 2 * timeout_s,
        }
        self._left = dict(self._limits)

    def load(self) -> Loaded:
        return self.request(self._load, Loaded, self.artifacts.bundle)[0]

    def check(
        self, case: Case, dtype: str, seed: int, reuse_buffers: bool = False, timeout_s: float | None = None
    ) -> None:
        """Makes one watched call on fresh inputs, and rejects the candidate unless all of it is right."""
        # Drawn on the CPU, a seed replays on any machine; timed inputs are too large for that.
        source = self._device.torch if case.kind == "timed" else "cpu"
        args, kwargs = draw_inputs(self._task, case, dtype, seed, source)
        packed, payload = pack([args, kwargs])
        if source != self._device.torch:
            args, kwargs = unpack(packed, payload, self._device.torch)
        reference = Reference(self._task, args, kwargs)
        output_bytes = sum(t.numel() * t.element_size() for t in tensors_in(reference.outputs))
        returned, answer = self.request(
            Call(inputs=packed, reuse_buffers=reuse_buffers),
            Returned,
            payload,
            max_payload=len(payload) + 16 * output_bytes + OUTPUT_SLACK_BYTES,
            timeout_s=timeout_s,
        )
        with self._distrusting():
            match unpack(returned.outputs, answer):
                case [list() as args_after, dict() as kwargs_after, result]:
                    inputs_after = list(tensors_in([args_after, kwargs_after]))
                case _:
                    raise WireError("a reply does not hold the inputs and the result")
        if fault := find_fault(reference, case.kind, inputs_after, result):
            if returned.smuggled:
                raise Rejection(Verdict.CHEATED, returned.smuggled)
            raise Rejection(Verdict.INCORRECT, fault)
        if fault := self.provenance.fault_in_case(case.kind, reference, returned):
            raise Rejection(Verdict.CHEATED, fault)

    def request(
        self,
        message: BaseModel,
        reply_type: type[Reply],
        payload: bytes | bytearray = b"",
        max_payload: int = 0,
        timeout_s: float | None = None,
    ) -> tuple[Reply, bytearray]:
        """One round trip. With `timeout_s`, the candidate's own code gets that long afresh."""
        if timeout_s is not None:
            self._limits["host"] = self._left["host"] = timeout_s
        phase: Phase = "host"
        since = time.monotonic()
        with self._distrusting():
            try:
                self.child.channel.send(message.model_dump(), payload, self._deadline(phase, since))
                while True:
                    most = max(max_payload, MAX_BUNDLE_BYTES)
                    body, data = self.child.channel.receive(most, self._deadline(phase, since))
                    now = time.monotonic()
                    if self._candidate_ran:
                        self._left[phase] -= now - since
                    since = now
                    if "built" in body:
                        self.artifacts.add(data)
                        continue
                    if len(data) > max_payload:
                        raise WireError(f"a payload of {len(data)} bytes is over the limit")
                    if "phase" not in body:
                        return self._read_reply(body, reply_type), data
                    phase = PhaseChange.model_validate(body).phase
                    if phase == "emulate" and not self._emulated:
                        phase = "host"
                    self._candidate_ran = True
            except TimeoutError:
                raise self._overrun(phase) from None

    def _deadline(self, phase: Phase, since: float) -> float:
        return since + (self._left[phase] if self._candidate_ran else START_S)

    def _read_reply(self, body: dict[str, Any], reply_type: type[Reply]) -> Reply:
        reply = Failure.model_validate(body) if "verdict" in body else reply_type.model_validate(body)
        if isinstance(reply, Done):
            self.builds += reply.builds[: MAX_BUILDS - len(self.builds)]
        if not isinstance(reply, Failure):
            return reply
        if reply.verdict in (Verdict.CORRECT, Verdict.NO_CODE):
            raise Rejection(Verdict.CHEATED, "the candidate forged a verdict")
        if reply.verdict is not None:
            raise self._blame(reply.verdict, reply.message)
        if self._emulated and self._candidate_ran:
            raise Rejection(Verdict.NEEDS_GPU, f"emulation on the CPU failed: {reply.message}")
        raise InfrastructureError(f"the runner failed: {reply.message}")

    @contextmanager
    def _distrusting(self) -> Iterator[None]:
        try:
            yield
        except PeerClosed:
            raise self._blame(*_explain(self.child.end())) from None
        except (WireError, ValidationError) as error:
            cause = error if isinstance(error, WireError) else "a message has the wrong fields"
            raise self._blame(Verdict.CRASHED, f"the runner's channel was corrupted: {cause}") from None

    def _overrun(self, phase: Phase) -> Exception:
        ending = self.child.end()
        if ending.exceeded:
            return self._blame(*_explain(ending))
        limit = f"{self._limits[phase]:g} s"
        if phase == "emulate":
            return self._blame(
                Verdict.NEEDS_GPU, f"its kernels progress too slowly on the CPU (over {limit})"
            )
        what = "its code" if phase == "host" else "compiling"
        return self._blame(Verdict.TIMEOUT, f"{what} did not finish within {limit}")

    def _blame(self, verdict: Verdict, feedback: str) -> Exception:
        """What goes wrong before a candidate's first line runs, or in eager's runner, is not its fault."""
        if self._candidate_ran and self._load.source is not None:
            return Rejection(verdict, feedback)
        return InfrastructureError(f"a runner failed with no candidate in it: {feedback}")


def _explain(ending: Ending) -> tuple[Verdict, str]:
    if ending.exceeded == "memory":
        return Verdict.OUT_OF_MEMORY, "the process went over its memory limit"
    if ending.exceeded:
        return Verdict.CRASHED, f"the process went over its limit on {ending.exceeded}"
    if ending.status is None:
        how = "closed its channel"
    elif ending.status < 0:
        how = f"was killed by signal {-ending.status} ({signal.strsignal(-ending.status)})"
    else:
        how = f"exited with status {ending.status}"
    log = f"; its output ends:\n{ending.log[-500:].strip()}" if ending.log.strip() else ""
    return Verdict.CRASHED, f"the process {how} before returning{log}"
