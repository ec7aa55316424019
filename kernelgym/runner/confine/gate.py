"""The parent's side of the filter: a child's fork, or its signal to another process, waits here for leave.

This bounds a fork bomb before it starts, which no resource limit does for root.
"""

import ctypes
import errno
import fcntl
import os
import select
import struct
from contextlib import suppress
from dataclasses import dataclass

from kernelgym.runner.confine.syscalls import ARCHITECTURES

_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_NOTICE = struct.Struct("QIIiIQ6Q")
_RESPONSE = struct.Struct("QqiI")
_CONTINUE = 1


@dataclass(frozen=True)
class Petition:
    id: int
    signal_to: int | None
    """The process that it wants to signal; None if it wants to fork."""


def is_deserted(gate: int) -> bool:
    """Whether every process behind the gate is gone, so that there is nothing to receive."""
    poll = select.poll()
    poll.register(gate, select.POLLIN)
    return any(events & select.POLLHUP for _, events in poll.poll(0))


def receive(gate: int) -> Petition | None:
    """None if a signal or death has withdrawn it."""
    notice = bytearray(_NOTICE.size)
    try:
        fcntl.ioctl(gate, _RECEIVE, notice)
    except FileNotFoundError:
        return None
    petition_id, _, _, call, _, _, target, *_ = _NOTICE.unpack(notice)
    numbers = ARCHITECTURES[os.uname().machine].numbers
    is_signal = call in (numbers["kill"], numbers["tgkill"])
    return Petition(petition_id, ctypes.c_int32(target).value if is_signal else None)


def answer(gate: int, petition: Petition, granted: bool) -> None:
    error, flags = (0, _CONTINUE) if granted else (-errno.EPERM, 0)
    with suppress(FileNotFoundError):
        fcntl.ioctl(gate, _SEND, _RESPONSE.pack(petition.id, 0, error, flags))
