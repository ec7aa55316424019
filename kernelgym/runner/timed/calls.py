"""Answers the judge's timing requests."""

import gc
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NoReturn, Protocol

import torch
from pydantic import BaseModel

from kernelgym.runner.timed.ceilings import measure_ceilings
from kernelgym.runner.timed.clocks import EventStopwatch, HostStopwatch, Stopwatch
from kernelgym.runner.timed.cpu import Cores, keep_freed_memory
from kernelgym.runner.timed.tripwire import Tripwire, computing_ops
from kernelgym.schema.messages import Done, Load
from kernelgym.schema.record import Verdict
from kernelgym.schema.timed import Batch, Calibrate, Ceilings, Inspect, Inspected, Prepare, Prepared, Timed
from kernelgym.tensors.codec import flatten
from kernelgym.tensors.pool import InputPool
from kernelgym.tensors.probes import Receipt, slice_positions, to_bytes


class Host(Protocol):
    load: Load
    entry: Callable[..., Any]
    launch_count: int

    def timing(self) -> AbstractContextManager[None]: ...

    def stop(self, verdict: Verdict | None, message: str) -> NoReturn: ...


def warm() -> None:
    for model in (Prepare, Prepared, Batch, Timed, Inspect, Inspected, Calibrate, Ceilings):
        model.model_rebuild()
    computing_ops()


class TimedCalls:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._case: _PreparedCase
        if host.load.device == "cpu":
            keep_freed_memory()

    def handle(self, message: dict[str, Any], _payload: bytearray) -> tuple[BaseModel, bytes]:
        device = self._host.load.device
        match message["do"]:
            case "batch":
                return self._case.run(Batch.model_validate(message))
            case "inspect":
                return self._case.inspect(Inspect.model_validate(message))
            case "calibrate":
                return measure_ceilings(device, Calibrate.model_validate(message).rotation_bytes), b""
            case "prepare":
                self._case = _PreparedCase(self._host, Prepare.model_validate(message))
                return Prepared(fingerprint=self._case.fingerprint), b""
            case "release":
                self._case.release()
                del self._case
                if device == "cuda":
                    torch.cuda.empty_cache()
        return Done(), b""


class _PreparedCase:
    def __init__(self, host: Host, plan: Prepare) -> None:
        self._host = host
        self._plan = plan
        self._device = host.load.device
        self._pool = InputPool(plan.task, plan.case, plan.dtype, plan.seed, plan.rotation_bytes, self._device)
        self.fingerprint = self._pool.fingerprint()
        self._entry = _compile(host.entry) if plan.compiled else host.entry
        self._held: dict[int, list[torch.Tensor]] = {}
        self._tripwire: Tripwire | None = None
        self._cores: Cores | None = None
        self.run(Batch(seed=plan.seed, calls=1))
        if self._device == "cpu":
            self._cores = Cores()
        if host.load.source is not None:
            self._tripwire = Tripwire(self._pool, partial(host.stop, Verdict.CHEATED))

    def run(self, batch: Batch) -> tuple[Timed, bytes]:
        launches = self._host.launch_count
        if self._cores:
            self._cores.take_places()
        gc.disable()
        with self._host.timing():
            seconds, receipts = self._make_calls(batch)
        gc.enable()
        suspect = self._tripwire.suspect if self._tripwire else None
        return Timed(seconds=seconds, launches=self._host.launch_count - launches, suspect=suspect), receipts

    def inspect(self, request: Inspect) -> tuple[Inspected, bytes]:
        parts = self._held[request.call]
        if any(map(self._pool.holds, parts)):
            self._host.stop(Verdict.INCORRECT, "the output of a timed call shares memory with an input")
        with self._host.timing(), self._tripwire.ignoring() if self._tripwire else nullcontext():
            chosen = [part.reshape(-1)[slice_positions(part.numel(), request.seed)] for part in parts]
            return Inspected(shapes=tuple(tuple(part.shape) for part in parts)), to_bytes(chosen)

    def release(self) -> None:
        if self._tripwire:
            self._tripwire.remove()

    def _make_calls(self, batch: Batch) -> tuple[float, bytes]:
        """Only the calls are inside the stopwatch. The rest is on the judge's clock, so it is kept small."""
        plan, entry = self._plan, self._entry
        tensors_of = self._pool.series(batch.seed, copied=plan.mutated)
        receipt = Receipt(batch.seed)
        receipts: list[list[torch.Tensor]] = [[] for _ in plan.parts]
        group = 1 if batch.pace == "alone" else min(plan.group, batch.calls)
        stopwatch: Stopwatch = HostStopwatch(self._device)
        if self._device == "cuda" and batch.pace != "alone":
            stopwatch = EventStopwatch(batch.pace != "flow", batch.head_start_s * group)
        numbers = range(batch.first, batch.first + batch.calls)
        for start in range(0, batch.calls, group):
            self._held.clear()
            inputs = [tensors_of(number) for number in numbers[start : start + group]]
            if batch.pace == "dry":
                continue
            calls = [self._pool.arguments(tensors) for tensors in inputs]
            stopwatch.start()
            results = [entry(*args, **kwargs) for args, kwargs in calls]
            stopwatch.stop()
            self._held.update(zip(numbers[start:], map(self._parts, results, inputs), strict=False))
            del results, calls, inputs
            for n, kept in enumerate(receipts):
                kept.append(torch.cat([receipt.of(parts[n]) for parts in self._held.values()]))
        payload = to_bytes(torch.cat(kept) for kept in receipts if kept)
        return stopwatch.seconds(), payload

    def _parts(self, result: Any, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
        answer = flatten(result) + [inputs[n] for n in self._plan.mutated]
        parts = [answer[n] if n < len(answer) else None for n in self._plan.parts]
        for part in parts:
            if type(part) not in (torch.Tensor, torch.nn.Parameter):
                self._host.stop(
                    Verdict.INCORRECT, f"a timed call gave {type(part).__name__}, not a plain tensor"
                )
        return parts  # type: ignore[return-value]


def _compile(op: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        return op(*args, **kwargs)

    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = (
        "1"  # a pool of workers needs /dev/shm, which a sandbox lacks
    )
    return torch.compile(call, dynamic=False, fullgraph=True)
