"""Puts a scorer together from what a user asked for."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from kernelgym.dispatch.cluster import ray_cluster
from kernelgym.dispatch.fleet import this_machine
from kernelgym.dispatch.scorer import Scorer
from kernelgym.errors import UsageError
from kernelgym.schema.options import JudgeOptions


@dataclass(frozen=True)
class Dispatch:
    """How work is spread. None of it changes a verdict."""

    workers: int | None = None
    ray: str | None = None
    weights: Mapping[str, float] = field(default_factory=dict)
    precheck: bool = True
    dedupe: bool = True


def open_scorer(options: JudgeOptions, dispatch: Dispatch) -> Scorer:
    if dispatch.workers is not None and dispatch.workers < 1:
        raise UsageError(f"workers must be at least 1, not {dispatch.workers}")
    for client, weight in dispatch.weights.items():
        if not 0 < weight < math.inf:
            raise UsageError(f"the weight of client {client!r} must be above 0, not {weight}")
    if dispatch.ray:
        fleet = ray_cluster(dispatch.ray, options, dispatch.workers)
    else:
        fleet = this_machine(options, dispatch.workers)
    return Scorer(options, fleet, dispatch.weights, dispatch.precheck, dispatch.dedupe)
