"""One line of a run's `revocations.jsonl`. The latest line about an attempt holds."""

from kernelgym.schema.base import Frozen


class Revocation(Frozen):
    task: str
    sample: int
    turn: int
    reason: str
    at: str
    """ISO 8601, UTC."""
    restores: bool = False
    """Takes an earlier revocation back."""
