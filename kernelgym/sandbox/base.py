"""What the judge needs of a sandbox."""

from dataclasses import dataclass
from typing import Literal, Protocol

from kernelgym.schema.base import SandboxKind
from kernelgym.wire import Channel

Excess = Literal["memory", "processes", "scratch"]


@dataclass(frozen=True)
class Limits:
    """For one child and all that it starts."""

    memory_bytes: int = 8 << 30
    processes: int = 64
    threads: int = 2048
    scratch_bytes: int = 1 << 30


@dataclass(frozen=True)
class Ending:
    """How a child ended."""

    status: int | None
    """Its exit status, or minus the signal; None if it was still running when it was ended."""
    exceeded: Excess | None = None
    log: str = ""
    """The tail of its stdout and stderr."""


class Child(Protocol):
    """A single-use, confined process that serves `channel`."""

    channel: Channel

    def pause(self) -> None:
        """Stops it and all that it started, so that it can neither work nor disturb another's timing."""

    def resume(self) -> None: ...

    def end(self) -> Ending:
        """Kills it and all that it started, and removes its files. May be called again."""


class Sandbox(Protocol):
    """A warm parent. Its own failures are InfrastructureError; `spawn` restarts a parent that died."""

    kind: SandboxKind
    unconfined: tuple[str, ...]
    """The guarantees that it cannot give on this machine."""

    def spawn(self) -> Child: ...

    def close(self) -> None: ...
