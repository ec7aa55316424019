"""The contract between the runner and a language.

A language is a package `kernelgym.runner.<language>_backend` with two functions: `warm()`, run once in the
warm parent, and `install(runtime)`, run in a child before the candidate is imported.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NoReturn, Protocol

import torch

from kernelgym.schema.messages import Load, Phase
from kernelgym.schema.record import Build, Verdict

CANDIDATE_FILE = "candidate.py"


class CompileFailure(Exception):
    """A kernel does not compile. A candidate may catch this; if it does not, it is a `compile_error`."""


def make_build(kernel: str, arch: str, error: str | None = None, **figures: int) -> Build:
    """Cut to what a record holds."""
    return Build(kernel=kernel[:1000], arch=arch, error=error and error[:2000], **figures)


@dataclass(frozen=True)
class Region:
    """Memory that a kernel may touch: one live storage."""

    address: int
    size: int


class Runtime(Protocol):
    load: Load

    @property
    def watching(self) -> bool:
        """False during timed calls."""

    def launch(
        self, name: str, tensors: Sequence[torch.Tensor], opaque: bool = False
    ) -> AbstractContextManager[Sequence[Region]]:
        """Wraps one launch, given its tensor arguments.

        Tensors hold their true values only inside this block. It yields every live storage, or none
        during timed calls, when nothing is watched. It raises ValueError for a host tensor given to a
        GPU kernel. Launches may nest. An `opaque` launch runs host code of the candidate's as well, as
        a torch extension does, so PyTorch calls inside it stay watched.
        """

    def skips_launch(self, tensors: Sequence[torch.Tensor]) -> bool:
        """To ask before emulating a launch. True in a rehearsal, where only host code is of interest."""

    def host(self) -> AbstractContextManager[None]:
        """Suspends a launch around a callback of the candidate's, such as a grid function."""

    def phase(self, phase: Phase) -> AbstractContextManager[None]:
        """Charges the block's time to that phase's deadline."""

    def report_build(self, build: Build) -> None: ...

    def stop(self, verdict: Verdict | None, message: str) -> NoReturn:
        """Ends the evaluation, whatever the candidate catches. None means that our own machinery failed."""
