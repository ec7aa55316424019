"""Estimates with 95% confidence intervals."""

import math
import statistics
from collections.abc import Iterable, Sequence

from kernelgym.schema.measurement import Estimate

TRIMMED_SHARE = 0.2
_Z = 1.959964
_T_FOR_FEW = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776}


def trimmed_mean(samples: Iterable[float]) -> Estimate:
    """Leaves out the fifth at each end, where interruptions land, with Tukey and McLaughlin's interval."""
    ordered = sorted(samples)
    cut = int(TRIMMED_SHARE * len(ordered))
    kept = ordered[cut : len(ordered) - cut]
    winsorised = [kept[0]] * cut + kept + [kept[-1]] * cut
    error = statistics.stdev(winsorised) * math.sqrt(len(ordered)) / len(kept)
    mean, margin = statistics.fmean(kept), _student_t(len(kept) - 1) * error
    return Estimate(value=mean, low=mean - margin, high=mean + margin)


def trimmed_geometric_mean(samples: Iterable[float]) -> Estimate:
    logs = trimmed_mean(map(math.log, samples))
    return Estimate(value=math.exp(logs.value), low=math.exp(logs.low), high=math.exp(logs.high))


def geometric_mean(estimates: Sequence[Estimate]) -> Estimate:
    """Of independent estimates, whose relative margins add in quadrature."""
    value = statistics.geometric_mean(estimate.value for estimate in estimates)
    below = math.hypot(*(math.log(estimate.value / estimate.low) for estimate in estimates))
    above = math.hypot(*(math.log(estimate.high / estimate.value) for estimate in estimates))
    return Estimate(
        value=value,
        low=value / math.exp(below / len(estimates)),
        high=value * math.exp(above / len(estimates)),
    )


def is_within(estimate: Estimate, share: float) -> bool:
    return max(estimate.high / estimate.value, estimate.value / estimate.low) <= 1 + share


def _student_t(freedom: int) -> float:
    """The 97.5th percentile; beyond the table, by the first terms of Fisher's expansion."""
    first, second = (_Z**3 + _Z) / 4, (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96
    third = (3 * _Z**7 + 19 * _Z**5 + 17 * _Z**3 - 15 * _Z) / 384
    return _T_FOR_FEW.get(freedom, _Z + first / freedom + second / freedom**2 + third / freedom**3)
