"""What the sandboxes tell the user."""

import logging
from functools import cache

logger = logging.getLogger("kernelgym")


@cache
def say_once(level: int, text: str) -> None:
    """Every worker opens a sandbox of its own, and they all have the same to say."""
    logger.log(level, text)
