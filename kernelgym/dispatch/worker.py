"""What a pool needs of a worker, wherever it runs."""

from typing import Protocol

from kernelgym.errors import InfrastructureError
from kernelgym.schema.record import Result
from kernelgym.schema.station import Station
from kernelgym.schema.task import Task


class WorkerLost(InfrastructureError):
    """The worker's process or node died. Its work is redone, and another worker is started."""


class DeviceLost(InfrastructureError):
    """The device failed its health probe, and is taken out of service."""


class Worker(Protocol):
    station: Station

    def judge(self, task: Task, source: str, seed: int | None) -> Result: ...

    def close(self) -> None:
        """May be called from any thread, and again."""
