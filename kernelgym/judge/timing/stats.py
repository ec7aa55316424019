"""Estimates with 95% confidence intervals."""

import math
import statistics
from collections.abc import Iterable, Sequence
from itertools import pairwise

from kernelgym.schema.measurement import Estimate

TRIMMED_SHARE = 0.2
_STRETCHES = 6
_SHORTEST_STRETCH = 3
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


def drifting_geometric_mean(samples: Iterable[float]) -> Estimate:
    """For samples in the order taken. If the machine drifted, neighbours are alike and tell less than they
    seem to, so the interval is at least as wide as the one that the means of consecutive stretches give."""
    taken = list(samples)
    whole = trimmed_geometric_mean(taken)
    if len(taken) < _STRETCHES * _SHORTEST_STRETCH:
        return whole
    cuts = [n * len(taken) // _STRETCHES for n in range(_STRETCHES + 1)]
    logs = [math.log(trimmed_geometric_mean(taken[start:end]).value) for start, end in pairwise(cuts)]
    factor = math.exp(_student_t(_STRETCHES - 1) * statistics.stdev(logs) / math.sqrt(_STRETCHES))
    low, high = min(whole.low, whole.value / factor), max(whole.high, whole.value * factor)
    return Estimate(value=whole.value, low=low, high=high)


def geometric_mean(estimates: Sequence[Estimate], weights: Sequence[int]) -> Estimate:
    """Of independent estimates, whose relative margins add in quadrature."""
    shares = [(estimate, weight / sum(weights)) for estimate, weight in zip(estimates, weights, strict=True)]
    value = math.prod(estimate.value**share for estimate, share in shares)
    below = math.hypot(*(share * math.log(estimate.value / estimate.low) for estimate, share in shares))
    above = math.hypot(*(share * math.log(estimate.high / estimate.value) for estimate, share in shares))
    return Estimate(value=value, low=value / math.exp(below), high=value * math.exp(above))


def is_within(estimate: Estimate, share: float) -> bool:
    return max(estimate.high / estimate.value, estimate.value / estimate.low) <= 1 + share


def _student_t(freedom: int) -> float:
    """The 97.5th percentile; beyond the table, by the first terms of Fisher's expansion."""
    first, second = (_Z**3 + _Z) / 4, (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96
    third = (3 * _Z**7 + 19 * _Z**5 + 17 * _Z**3 - 15 * _Z) / 384
    return _T_FOR_FEW.get(freedom, _Z + first / freedom + second / freedom**2 + third / freedom**3)
