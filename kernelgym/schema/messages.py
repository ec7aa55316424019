"""What the judge and a runner say to each other.

The judge sends a request, named by its `do` field. The runner answers with any number of `PhaseChange`
notices and then one reply or one `Failure`. All that a runner sends is a claim.
"""

from typing import Any, Literal

from pydantic import Field

from kernelgym.schema.base import DeviceKind, Frozen, Language
from kernelgym.schema.record import Build, Verdict

MAX_BUILDS = 256
"""In one reply, and in one result."""

Phase = Literal["host", "compile", "extension", "emulate"]
"""Which deadline is running: the candidate's own code, a compiler, a torch extension's, or emulation."""


class Load(Frozen):
    do: Literal["load"] = "load"
    task: str
    source: str | None
    """None loads eager itself, as the baseline to time against."""
    entry: str = "kernel"
    language: Language
    device: DeviceKind
    arch: tuple[str, ...]
    threads: int
    moves_data: bool = False
    sized_by_data: bool = False
    seed: int = 0
    """For the order of emulated threads. It says nothing of the inputs."""


class Packed(Frozen):
    """A nest of values whose tensors view storages that lie end to end in the frame's payload."""

    value: Any
    storage_bytes: tuple[int, ...] = ()


class Call(Frozen):
    """One watched call. `inputs` packs `[args, kwargs]`."""

    do: Literal["call"] = "call"
    inputs: Packed
    reuse_buffers: bool = False
    """Put the new values into the previous call's tensors."""


class Rehearse(Frozen):
    """A watched call on blank inputs of a timed shape, in which launches are skipped. It comes last."""

    do: Literal["rehearse"] = "rehearse"
    inputs: Packed
    """With no payload."""


class PhaseChange(Frozen):
    phase: Phase


class Built(Frozen):
    """A notice whose payload is compiled code, which returns as the payload of this source's next `Load`."""

    built: Literal[True] = True


class Done(Frozen):
    builds: tuple[Build, ...] = Field(default=(), max_length=MAX_BUILDS)


class Loaded(Done):
    lacks_op: bool = False
    """Eager was asked for, but the op is a user's own and is not registered in the sandbox."""


class Failure(Done):
    verdict: Verdict | None
    """None when the runner's own machinery failed."""
    message: str = Field(max_length=20_000)


class Returned(Done):
    outputs: Packed
    """Packs `[args, kwargs, result]` as they stand after the call, so changes and aliases show."""
    launched: bool
    """Whether a launch of the candidate's stored any of the result."""
    staged: bool = False
    """Whether PyTorch's copies had assembled the result before any launch stored it."""
    smuggled: str | None = Field(default=None, max_length=1000)
    """Describes data that reached the result by a route that the watch did not see."""
