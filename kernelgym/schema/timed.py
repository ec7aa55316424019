"""What the judge and a runner say to each other while timing. All that a runner sends is a claim."""

from typing import Literal

from pydantic import Field

from kernelgym.schema.base import Frozen
from kernelgym.schema.task import Case, Task

Pace = Literal["stream", "flow", "alone", "queued", "dry"]
"""How a batch's calls are made.

stream: back to back in groups, timed on the device, which is idle between groups.
flow: the same without waiting between groups, to keep the device as busy as the calls can.
alone: each from an idle device until it is done, timed on the host.
queued: enqueued while the device is held up, so that its time has no gaps between launches.
dry: not at all; only their inputs are made.
"""


class Prepare(Frozen):
    """Draws the pool that a case's inputs are cut from, and makes one call, to compile and autotune."""

    do: Literal["prepare"] = "prepare"
    task: Task
    case: Case
    dtype: str
    seed: int
    rotation_bytes: int
    """Calls walk through at least this much memory before they meet the same bytes again."""
    mutated: tuple[int, ...]
    """The input tensors that the op changes; each call gets copies of these."""
    parts: tuple[int, ...]
    """What is checked, numbered among the outputs followed by the mutated inputs."""
    group: int
    """How many calls' outputs are held at once, so that outputs rotate too."""
    compiled: bool = False
    """Puts eager through torch.compile."""


class Prepared(Frozen):
    fingerprint: str = Field(max_length=64)
    """Of the pool. Eager's shows whether the sandbox draws the same values as the judge."""


class Batch(Frozen):
    """Calls `first` to `first + calls - 1` of the series whose inputs `seed` picks from the pool."""

    do: Literal["batch"] = "batch"
    seed: int
    first: int = 0
    calls: int
    pace: Pace = "stream"
    head_start_s: float = 0.0
    """For a queued batch, how long the device is held up for each call."""


class Timed(Frozen):
    """The payload holds the receipts: for each part in turn, a few elements from every call."""

    seconds: float = Field(ge=0, le=1e6)
    launches: int
    suspect: str | None = Field(default=None, max_length=200)
    """A PyTorch op that computed on something as large as the data."""


class Inspect(Frozen):
    """Asks for elements, chosen by `seed`, from one call of the last batch's last group."""

    do: Literal["inspect"] = "inspect"
    call: int
    seed: int


class Inspected(Frozen):
    """The payload holds the elements of each part in turn."""

    shapes: tuple[tuple[int, ...], ...] = Field(max_length=1024)


class Release(Frozen):
    """Frees what `Prepare` made."""

    do: Literal["release"] = "release"


class Calibrate(Frozen):
    """Only eager's runner is asked."""

    do: Literal["calibrate"] = "calibrate"
    rotation_bytes: int


class Ceilings(Frozen):
    """The best rates that eager reached on this device."""

    bytes_per_s: float
    float32_flops: float
    peak_flops: float
    """In float32 or half precision, whichever is faster."""
