"""Speed and energy as measured. A figure that was not measured is None, and a reason says why."""

from typing import Literal

from kernelgym.schema.base import Frozen

Effort = Literal["quick", "thorough"]


class Estimate(Frozen):
    """A value with its 95% confidence interval."""

    value: float
    low: float
    high: float


class Energy(Frozen):
    """Joules per call."""

    sensor: str
    gross_j: Estimate
    above_idle_j: Estimate | None = None
    eager_gross_j: Estimate
    ratio: Estimate
    """Eager's energy over the candidate's: above 1 is better, as for a speedup."""
    edp_js: float
    """Energy-delay product, in joule-seconds."""
    busy_share: float | None = None
    flags: tuple[str, ...] = ()
    """Throttling, other processes on the device, temperature drift."""
    trace_csv: str | None = None
    """The windows' readings."""


class TimedCase(Frozen):
    case: str
    """The call, as feedback prints it."""
    time_s: float
    """Device time of one call."""
    eager_time_s: float
    end_to_end_s: float
    eager_end_to_end_s: float
    speedup: Estimate
    samples: int
    roofline_share: float | None = None
    energy: Energy | None = None


class Measurement(Frozen):
    effort: Effort
    method: int
    """Version of the measuring method; figures compare only within one."""
    speedup: Estimate
    """Geometric mean over `cases`."""
    energy_j: Estimate | None = None
    """Geometric mean over `cases` of gross joules per call."""
    energy_ratio: Estimate | None = None
    edp_js: float | None = None
    no_energy_reason: str | None = None
    cases: tuple[TimedCase, ...]
