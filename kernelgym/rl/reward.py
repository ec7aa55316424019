"""The reward: a pure function of a result, so that stored runs can be rescored."""

from dataclasses import dataclass
from typing import Literal

from kernelgym.errors import UsageError
from kernelgym.schema.measurement import Estimate
from kernelgym.schema.record import Result, Verdict

Basis = Literal["failure", "needs_gpu", "correctness", "speed", "speed_and_energy"]


@dataclass(frozen=True, kw_only=True)
class Reward:
    """0 for a failing verdict. For a correct kernel, `base` plus up to `1 - base` as it gets faster."""

    base: float = 0.5
    energy_weight: float = 0.0
    """The share of the bonus that goes to saving energy rather than time."""
    needs_gpu: float | None = None

    def __post_init__(self) -> None:
        if not 0 < self.base <= 1:
            raise UsageError(f"a reward's base must be above 0 and at most 1, not {self.base}")
        if not 0 <= self.energy_weight <= 1:
            raise UsageError(f"a reward's energy weight must be from 0 to 1, not {self.energy_weight}")

    def __call__(self, result: Result) -> float | None:
        if result.verdict == Verdict.NEEDS_GPU:
            return self.needs_gpu
        if result.verdict != Verdict.CORRECT:
            return 0.0
        if (measured := result.measurement) is None:
            return self.base
        bonus = _bounded(measured.speedup)
        if measured.energy_ratio:
            bonus += self.energy_weight * (_bounded(measured.energy_ratio) - bonus)
        return self.base + (1 - self.base) * bonus

    def basis(self, result: Result) -> Basis:
        """What the reward for this result rests on."""
        if result.verdict != Verdict.CORRECT:
            return "needs_gpu" if result.verdict == Verdict.NEEDS_GPU else "failure"
        if result.measurement is None:
            return "correctness"
        return "speed_and_energy" if self.energy_weight and result.measurement.energy_ratio else "speed"


def _bounded(ratio: Estimate) -> float:
    """Half at parity with eager. It takes the interval's low end, so that a lucky timing earns little."""
    low = max(ratio.low, 0.0)
    return low / (1 + low)
