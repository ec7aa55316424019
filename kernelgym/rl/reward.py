"""The reward: a pure function of a result, so that stored runs can be rescored."""

from kernelgym.schema.record import Result, Verdict

BASE = 0.5


def default_reward(result: Result) -> float | None:
    """0 when failing; from BASE towards 1 with speed when correct; BASE alone where speed is unmeasured."""
    if result.verdict == Verdict.NEEDS_GPU:
        return None
    if result.verdict != Verdict.CORRECT:
        return 0.0
    if result.measurement is None:
        return BASE
    # The interval's low end, so that a lucky timing earns little.
    speedup = result.measurement.speedup.low
    return BASE + (1 - BASE) * speedup / (1 + speedup)
