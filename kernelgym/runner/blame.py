"""Turns an exception out of a candidate's code into a verdict and a message that shows its own line."""

import traceback
from collections.abc import Iterable
from types import FrameType

import torch

from kernelgym.runner.backend import CANDIDATE_FILE, CompileFailure
from kernelgym.schema.record import Verdict

MAX_MESSAGE_CHARS = 1500


def blame(error: BaseException, importing: bool) -> tuple[Verdict, str]:
    if isinstance(error, CompileFailure):
        return Verdict.COMPILE_ERROR, str(error)
    text = f"{type(error).__name__}: {error}"[:MAX_MESSAGE_CHARS]
    message = candidate_line(traceback.walk_tb(error.__traceback__)) + text
    if _is_out_of_memory(error):
        return Verdict.OUT_OF_MEMORY, message
    if importing:
        return Verdict.COMPILE_ERROR, message
    return Verdict.CRASHED if isinstance(error, SystemExit) else Verdict.RUNTIME_ERROR, message


def candidate_line(frames: Iterable[tuple[FrameType, int]]) -> str:
    """The last of these frames that is in the candidate's file, as a line to put before a message."""
    own = [(frame, line) for frame, line in frames if frame.f_code.co_filename.endswith(f"/{CANDIDATE_FILE}")]
    if not own:
        return ""
    place = traceback.StackSummary.extract(iter(own[-1:]))[0]
    return f"line {place.lineno}: {(place.line or '')[:200]}\n"


def _is_out_of_memory(error: BaseException) -> bool:
    # torch's CPU allocator has no exception type of its own.
    refused = isinstance(error, RuntimeError) and "DefaultCPUAllocator" in str(error)
    return refused or isinstance(error, MemoryError | torch.OutOfMemoryError)
