"""One child as its parent sees it: obeys the judge's leash and enforces the limits."""

import fcntl
import json
import os
import selectors
import signal
import socket
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from kernelgym.runner.confine import census
from kernelgym.runner.confine.birth import READY, Ends, Nursery
from kernelgym.sandbox.control import Start
from kernelgym.sandbox.scratch import remove_tree, tree_exceeds
from kernelgym.wire import Channel, PeerClosed

_STOP_S = 5.0


class Ward:
    """The child leads a process group that nothing can leave. It is reaped last, so the group's id stays its own."""

    def __init__(
        self, nursery: Nursery, events: selectors.BaseSelector, channel: int, log: int, leash: int
    ) -> None:
        self.ended = False
        self._limits = nursery.setup.limits
        self._events = events
        self._watched: set[int] = set()
        self._leash = Channel(socket.socket(fileno=os.dup(leash)))
        self._missing: list[str] | None = None
        self._exceeded: str | None = None
        self._dead = False
        self._paused = False
        self._gate: int | None = None
        self._oom_kills = census.oom_kills()
        self._scratch = tempfile.mkdtemp(prefix="", dir=nursery.folder)
        start = Start.model_validate(self._leash.receive()[0])
        report, far_report = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with far_report:
            self._pid = nursery.fork(start, self._scratch, Ends(channel, log, far_report.fileno()))
        os.close(channel)
        os.close(log)
        self._report = report
        self._switch: tuple[int, ...] = ()
        self._watch(os.dup(report.fileno()), self._hear_child)
        self._watch(leash, self._hear_judge)

    @property
    def needs_inspection(self) -> bool:
        return not (self._dead or self._paused)

    def inspect(self) -> None:
        if self._dead:
            return
        if os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            # What it started may hold the channel open, and the judge would wait in vain.
            self._kill()
        elif exceeded := census.excess(self._pid, self._scratch, self._limits):
            self._kill(exceeded)

    def end(self) -> dict[str, Any]:
        if self.ended:
            return {}
        self.ended = True
        was_running = not census.is_exiting(self._pid)
        self._kill()
        status: int | None = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        with suppress(ChildProcessError):
            while True:
                os.waitpid(-self._pid, 0)
        if status == -signal.SIGKILL and not self._exceeded:
            if was_running:
                status = None
            elif census.oom_kills() > self._oom_kills:
                self._exceeded = "memory"
        if not self._exceeded and tree_exceeds(self._scratch, self._limits.scratch_bytes):
            self._exceeded = "scratch"
        remove_tree(self._scratch)
        for descriptor in list(self._watched):
            self._unwatch(descriptor)
        for descriptor in self._switch:
            os.close(descriptor)
        self._report.close()
        return {"status": status, "exceeded": self._exceeded}

    def _hear_child(self, watched: int) -> None:
        message, descriptors, _, _ = socket.recv_fds(self._report, 1024, 1)
        if message and message != READY:
            self._missing = json.loads(message)
            self._switch = _dead_mans_switch(self._pid)
            return
        self._unwatch(watched)
        self._answer({"missing": self._missing if message else None})

    def _hear_judge(self, _watched: int) -> None:
        try:
            order = self._leash.receive()[0]["do"]
        except PeerClosed:
            order = "end"
        if order == "end":
            self._answer(self.end())
            self._leash.close()
            return
        self._paused = order == "pause"
        if self._paused:
            self._stop()
        else:
            self._signal(signal.SIGCONT)
        self._answer({})

    def _stop(self) -> None:
        """Returns once the child has stopped, and not merely been told to."""
        self._signal(signal.SIGSTOP)
        deadline = time.monotonic() + _STOP_S
        flags = os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT
        while not os.waitid(os.P_PID, self._pid, flags) and time.monotonic() < deadline:
            time.sleep(1e-4)

    def _kill(self, exceeded: str | None = None) -> None:
        self._exceeded = self._exceeded or exceeded
        self._dead = True
        self._signal(signal.SIGKILL)

    def _signal(self, number: int) -> None:
        try:
            os.killpg(self._pid, number)
        except ProcessLookupError:  # It is too young to have its own group.
            os.kill(self._pid, number)

    def _answer(self, message: dict[str, Any]) -> None:
        with suppress(PeerClosed):
            self._leash.send(message)

    def _watch(self, descriptor: int, handler: Callable[[int], None]) -> None:
        self._watched.add(descriptor)
        self._events.register(descriptor, selectors.EVENT_READ, lambda: handler(descriptor))

    def _unwatch(self, descriptor: int) -> None:
        self._watched.remove(descriptor)
        self._events.unregister(descriptor)
        os.close(descriptor)


def _dead_mans_switch(group: int) -> tuple[int, int]:
    """A pipe whose closing makes the kernel kill the group, so that even `kill -9` of the parent leaves nothing."""
    ends = os.pipe()
    with suppress(OSError):
        for end in ends:
            fcntl.fcntl(end, fcntl.F_SETOWN, -group)
            fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)
    return ends
