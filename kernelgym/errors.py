"""The errors that reach a user. None of them is a verdict on a candidate."""

import difflib
from collections.abc import Iterable


class KernelgymError(Exception):
    """Carries one line that names the cause."""

    exit_status = 3


class UsageError(KernelgymError):
    """Bad usage or input: retrying cannot help."""

    exit_status = 2


class InfrastructureError(KernelgymError):
    """The harness, the engine, the device or a model provider failed."""


def unknown_name(what: str, name: str, choices: Iterable[str]) -> UsageError:
    """The error for a name that is not among `choices`, with the nearest ones."""
    nearest = difflib.get_close_matches(name, list(choices), n=3, cutoff=0.6)
    hint = f"; did you mean {' or '.join(nearest)}?" if nearest else ""
    return UsageError(f"unknown {what} {name!r}{hint}")
