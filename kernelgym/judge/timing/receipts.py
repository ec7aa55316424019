"""Checks the outputs of timed calls, choosing which only after the runner has committed to all of them."""

from collections.abc import Sequence

import torch

from kernelgym.judge.compare import Comparison
from kernelgym.judge.reference import Reference
from kernelgym.judge.session import Rejection
from kernelgym.judge.timing.contestant import Contestant, Lap
from kernelgym.judge.timing.settings import Dice, Unmeasured
from kernelgym.judge.timing.workload import Workload
from kernelgym.schema.messages import Packed, Returned
from kernelgym.schema.record import Verdict
from kernelgym.schema.timed import Inspect, Inspected
from kernelgym.tensors.probes import SLICE_ELEMENTS, Receipt, from_bytes, slice_positions


def check_laps(
    workload: Workload, candidate: Contestant, pairs: Sequence[tuple[Lap, Lap]], count: int, dice: Dice
) -> None:
    """`pairs` holds eager's lap and the candidate's; the last is the last that the candidate ran.

    Every receipt is set beside eager's for the same call. That decides nothing, since eager has errors of
    its own, but it shows which calls to hold to the reference. One more, picked at random, is seen closely.
    """
    ranked = sorted(((*_odd_call(*pair), n) for n, pair in enumerate(pairs)), reverse=True)
    for oddness, call, n in ranked[: count - 1]:
        if oddness > 0:
            _check_receipt(workload, pairs[n][1], call, workload.reference(pairs[n][1].batch, call))
    reference = _check_slice(workload, candidate, pairs[-1][1], dice)
    laps = [own for _, own in pairs]
    if any(lap.claim.launches < lap.batch.calls for lap in laps):
        idle = Returned(outputs=Packed(value=None), launched=False)
        if fault := candidate.session.provenance.fault_in_case("timed", reference, idle):
            raise Rejection(Verdict.CHEATED, f"in calls that were being timed, {fault}")
    if suspect := next((lap.claim.suspect for lap in laps if lap.claim.suspect), None):
        raise Unmeasured(f"in timed calls PyTorch computed {suspect} on a tensor as large as the data")


def _odd_call(eager: Lap, own: Lap) -> tuple[float, int]:
    """How far from eager's the furthest receipt is, among the calls that both made, and whose it is."""
    first = max(eager.batch.first, own.batch.first)
    shared = min(lap.batch.first + lap.batch.calls for lap in (eager, own)) - first
    # Where values tie, indices may differ and both be right.
    parts = [n for n, receipt in enumerate(own.receipts) if receipt.is_floating_point()]
    distances = torch.zeros(shared, dtype=torch.float64)
    for n in parts or range(len(own.receipts)):
        expected, got = (_widen(lap.receipts[n][first - lap.batch.first :][:shared]) for lap in (eager, own))
        scale = expected.abs() + expected.nan_to_num(0, 0, 0).abs().mean()
        same = (got == expected) | (got.isnan() & expected.isnan())
        distances += ((got - expected).abs() / scale).nan_to_num(1e9, 1e9).masked_fill(same, 0).sum(1)
    return float(distances.max()), first + int(distances.argmax())


def _widen(values: torch.Tensor) -> torch.Tensor:
    return (values.view(torch.uint8) if values.dtype == torch.bool else values).double()


def _check_receipt(workload: Workload, lap: Lap, call: int, reference: Reference) -> None:
    receipt = Receipt(lap.batch.seed)
    comparison = Comparison(reference, "timed")
    for part, rows in zip(workload.plan.parts, lap.receipts, strict=True):
        if reference.native[part].numel():
            positions = receipt.positions(reference.native[part].shape)
            _reject(comparison.mismatch(part, rows[call - lap.batch.first], positions))


def _check_slice(workload: Workload, candidate: Contestant, lap: Lap, dice: Dice) -> Reference:
    """Receipts are told with the batch. These positions are told afterwards, for a call still held."""
    batch, parts = lap.batch, workload.plan.parts
    held = range(batch.first, batch.first + batch.calls)[
        (batch.calls - 1) // workload.plan.group * workload.plan.group :
    ]
    request = Inspect(call=dice.chance().choice(held), seed=dice.seed())
    room = SLICE_ELEMENTS * sum(dtype.itemsize for dtype in workload.dtypes)
    inspected, payload = candidate.ask(request, Inspected, room)
    reference = workload.reference(batch, request.call)
    expected = [reference.native[part] for part in parts]
    positions = [slice_positions(tensor.numel(), request.seed) for tensor in expected]
    values = from_bytes(
        payload, [(t.dtype, len(where)) for t, where in zip(expected, positions, strict=True)]
    )
    if values is None or list(inspected.shapes) != [tensor.shape for tensor in expected]:
        raise Rejection(Verdict.INCORRECT, "the output of a timed call has the wrong shape")
    comparison = Comparison(reference, "timed")
    for part, got, where in zip(parts, values, positions, strict=True):
        _reject(comparison.mismatch(part, got, where))
    _check_receipt(workload, lap, request.call, reference)
    return reference


def _reject(mismatch: str | None) -> None:
    if mismatch:
        raise Rejection(Verdict.INCORRECT, f"the output of a timed call is {mismatch}")
