"""What a model said."""

from kernelgym.schema.base import Frozen
from kernelgym.schema.record import Generation


class Reply(Frozen):
    reply: str
    """The raw text."""
    reasoning: str | None = None
    """Reasoning that the provider sent apart from the text."""
    generation: Generation | None = None
    prompt: str | None = None
    """The message that it answers; None for a model that reads none."""


class SavedReply(Reply):
    """One line of `replies.jsonl`."""

    task: str
    sample: int
    turn: int
