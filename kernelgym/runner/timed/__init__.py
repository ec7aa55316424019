"""Makes calls at full speed, for the judge to time. Eager goes through the same code, in its own child."""

from kernelgym.runner.timed.calls import TimedCalls, warm

__all__ = ["TimedCalls", "warm"]
