"""Reads from /proc what a child's process group is using."""

import os
from contextlib import suppress
from typing import Literal

from kernelgym.sandbox.base import Limits
from kernelgym.sandbox.scratch import tree_exceeds

_PF_EXITING = 0x4


def members(group: int) -> list[int]:
    found = []
    for name in os.listdir("/proc"):
        if name.isdigit():
            try:
                if os.getpgid(int(name)) == group:
                    found.append(int(name))
            except OSError:
                continue
    return found


def excess(leader: int, scratch: str, limits: Limits) -> Literal["memory", "processes", "scratch"] | None:
    pids = members(leader)
    if len(pids) > limits.processes:
        return "processes"
    if sum(_fields(f"/proc/{pid}/status").get("RssAnon", 0) for pid in pids) << 10 > limits.memory_bytes:
        return "memory"
    return "scratch" if tree_exceeds(scratch, limits.scratch_bytes) else None


def is_exiting(pid: int) -> bool:
    """True from the start of its exit, which is before its sockets close and before it can be waited for."""
    with open(f"/proc/{pid}/stat", "rb") as file:
        state, *rest = file.read().rpartition(b")")[2].split()
    return state == b"Z" or bool(int(rest[5]) & _PF_EXITING)


def oom_kills() -> int:
    return _fields("/proc/vmstat").get("oom_kill", 0)


def _fields(path: str) -> dict[str, int]:
    """The numeric lines of a `name: value` file; none if its process is gone."""
    with suppress(OSError), open(path, "rb") as file:
        rows = [line.split() for line in file]
        return {
            row[0].rstrip(b":").decode(): int(row[1]) for row in rows if len(row) > 1 and row[1].isdigit()
        }
    return {}
