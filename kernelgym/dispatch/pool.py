"""This machine's judges: one for each GPU, or for each core. Each is started when first needed."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from kernelgym.errors import InfrastructureError
from kernelgym.judge.device import Device, find_devices
from kernelgym.judge.judge import Judge
from kernelgym.sandbox.base import Limits
from kernelgym.sandbox.choose import open_sandbox
from kernelgym.schema.options import JudgeOptions
from kernelgym.schema.record import Result
from kernelgym.schema.task import Task

ATTEMPTS = 3
MAX_CPU_WORKERS = 16
"""Each holds a warm parent of several hundred MB; ask for more by number."""


class JudgePool:
    def __init__(self, options: JudgeOptions, workers: int | None) -> None:
        self._options = options
        devices = find_devices(options)
        if workers is None:
            # A C++ kernel uses every core by itself.
            emulated = devices[0].emulates(options.language)
            workers = min(devices[0].threads, MAX_CPU_WORKERS) if emulated else len(devices)
        self.size = workers
        self.device = devices[0]
        self._unstarted = [devices[n % len(devices)] for n in reversed(range(workers))]
        self._judges: list[Judge] = []
        self._idle: list[Judge] = []
        self._changed = threading.Condition()
        self._starting = threading.Lock()
        self._closed = False

    def first(self) -> Judge:
        """A started judge, to describe the sandbox. It may be busy."""
        if not self._judges:
            with self._borrowed():
                pass
        return self._judges[0]

    def judge(self, task: Task, source: str, seed: int | None) -> Result:
        """Retries failures of the infrastructure, and then raises them."""
        attempts_left = ATTEMPTS
        while True:
            with self._borrowed() as judge:
                try:
                    result = judge.judge(task, source, seed)
                except InfrastructureError:
                    attempts_left -= 1
                    if not attempts_left:
                        raise
                    continue
            self._require_open()  # closing kills children, which must not pass for a crash
            return result

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for judge in list(self._judges):
            judge.sandbox.close()

    def _require_open(self) -> None:
        if self._closed:
            raise InfrastructureError("the gym is closed")

    @contextmanager
    def _borrowed(self) -> Iterator[Judge]:
        with self._changed:
            self._changed.wait_for(lambda: self._closed or self._idle or self._unstarted)
            self._require_open()
            slot = self._idle.pop() if self._idle else self._unstarted.pop()
        try:
            if isinstance(slot, Device):
                slot = self._start(slot)
            yield slot
        finally:
            with self._changed:
                if isinstance(slot, Device):
                    self._unstarted.append(slot)
                else:
                    self._idle.append(slot)
                self._changed.notify()

    def _start(self, device: Device) -> Judge:
        with self._starting:
            if not self._judges:
                return self._open(device)
        return self._open(device)

    def _open(self, device: Device) -> Judge:
        # `auto` is settled by the first sandbox, so that one run's records all name the same.
        kind = self._judges[0].sandbox.kind if self._judges else self._options.sandbox
        limits = Limits(memory_bytes=int(self._options.memory_gb * (1 << 30)))
        judge = Judge(open_sandbox(kind, self._options.language, device.uuid, limits), device, self._options)
        with self._changed:
            self._judges.append(judge)
            if self._closed:
                judge.sandbox.close()
        self._require_open()
        return judge
