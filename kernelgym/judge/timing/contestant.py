"""A child that takes turns: it runs only while the judge is waiting for its answer."""

import time
from dataclasses import dataclass

import torch
from pydantic import BaseModel

from kernelgym.errors import InfrastructureError
from kernelgym.judge.session import Rejection, Reply, Session
from kernelgym.judge.timing.workload import Workload
from kernelgym.schema.record import Verdict
from kernelgym.schema.task import Case
from kernelgym.schema.timed import Batch, Timed
from kernelgym.tensors.probes import RECEIPT_ELEMENTS, from_bytes

_WIDEST_ELEMENT_BYTES = 16
_HARNESS_S = 15.0
"""Added to each deadline, for the time that the judge asks for: drawing a pool, filling an energy window."""


@dataclass(frozen=True)
class Lap:
    """One batch, as one contestant ran it."""

    batch: Batch
    wall_s: float
    """By the judge's clock, from revealing the inputs to holding the receipts."""
    claim: Timed
    receipts: list[torch.Tensor]
    """For each part, a row for each call."""

    @property
    def wall_per_call_s(self) -> float:
        return self.wall_s / self.batch.calls

    @property
    def claimed_per_call_s(self) -> float:
        return max(self.claim.seconds, 1e-9) / self.batch.calls

    @property
    def unclaimed_s(self) -> float:
        return self.wall_s - self.claim.seconds


class Contestant:
    def __init__(self, session: Session, timeout_s: float, is_eager: bool) -> None:
        self.session = session
        self._is_eager = is_eager
        self._timeout_s = timeout_s + _HARNESS_S
        session.child.pause()

    def ask(
        self, message: BaseModel, reply_type: type[Reply], max_payload: int = 0
    ) -> tuple[Reply, bytearray]:
        return self._turn(message, reply_type, max_payload)[:2]

    def check(self, case: Case, dtype: str, seed: int) -> None:
        """One watched call, checked in full."""
        self.session.child.resume()
        self.session.check(case, dtype, seed, timeout_s=self._timeout_s)
        self.session.child.pause()

    def run(self, workload: Workload, batch: Batch) -> Lap:
        elements = 0 if batch.pace == "dry" else batch.calls * RECEIPT_ELEMENTS
        dtypes = workload.eager_dtypes if self._is_eager else workload.dtypes
        room = elements * len(dtypes) * _WIDEST_ELEMENT_BYTES
        claim, payload, wall_s = self._turn(batch, Timed, room)
        receipts = from_bytes(payload, [(dtype, elements) for dtype in dtypes])
        if receipts is None:
            if self._is_eager:
                raise InfrastructureError("eager in the sandbox gives other dtypes than eager in the judge")
            raise Rejection(Verdict.INCORRECT, "the outputs of timed calls have the wrong dtype")
        return Lap(batch, wall_s, claim, [receipt.view(-1, RECEIPT_ELEMENTS) for receipt in receipts])

    def _turn(
        self, message: BaseModel, reply_type: type[Reply], max_payload: int
    ) -> tuple[Reply, bytearray, float]:
        self.session.child.resume()
        started = time.perf_counter()
        reply, payload = self.session.request(message, reply_type, b"", max_payload, self._timeout_s)
        wall_s = time.perf_counter() - started
        self.session.child.pause()
        return reply, payload, wall_s
