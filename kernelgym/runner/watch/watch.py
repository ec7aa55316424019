"""Keeps the watch over a candidate's import and calls, and opens it for launches."""

import functools
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, NoReturn

import torch

from kernelgym.runner.backend import Region
from kernelgym.runner.masquerade.tensors import Placement, PosingMode
from kernelgym.runner.watch.gate import bookkeeping, is_trusted, trusting
from kernelgym.runner.watch.ledger import Ledger
from kernelgym.runner.watch.ops import OpMode, OpRules
from kernelgym.runner.watch.streams import StreamOrder
from kernelgym.runner.watch.tamper import Seals
from kernelgym.schema.messages import Load
from kernelgym.schema.record import Verdict

_synchronize = torch.cuda.synchronize  # taken before StreamOrder wraps it, as our own waits join nothing


class _RefusedGraph:
    def __init__(self, *_: object, **__: object) -> None:
        raise RuntimeError("CUDA graphs cannot be used: a replay would hide its launches from the judge")


class _Launch(NamedTuple):
    name: str
    tensors: Sequence[torch.Tensor]


class Watch:
    def __init__(self, load: Load, stop: Callable[[Verdict, str], NoReturn]) -> None:
        self.ledger = Ledger()
        self.active = False
        self._stop = stop
        self._on_gpu = load.device == "cuda"
        self._gpu_language = load.language != "cpp"
        self._placement = Placement() if self._gpu_language and not self._on_gpu else None
        self._streams = StreamOrder() if self._gpu_language else None
        self.rules = OpRules(self.ledger, load, functools.partial(stop, Verdict.CHEATED), self._writing)
        self._lock = threading.RLock()
        self._in_call = False
        self._launch: _Launch | None = None
        self._watch_value_reads()
        self._watch_new_threads()
        torch.cuda.CUDAGraph = _RefusedGraph  # type: ignore[assignment, misc]
        self._seals: Seals | None = None

    def seal(self) -> None:
        """Call once the runner has made its own changes to torch and Triton."""
        self._seals = Seals()

    @contextmanager
    def over(self, is_call: bool) -> Iterator[None]:
        """Around the candidate's import or one call. Outside it, every tensor holds its true bytes."""
        threads = set(sys._current_frames())
        self._in_call = is_call
        self.rules.rearranged.clear()
        self._veil_all()
        if self._streams:
            self._streams.begin_call()
        self.active = True
        with self._modes():
            yield
        if set(sys._current_frames()) - threads:
            self._stop(Verdict.CHEATED, "a thread was left running; all work must be done on return")
        self.check_seals()
        if is_call and self._streams and not self._streams.all_joined():
            self._stop(
                Verdict.CHEATED, "work was left on a CUDA stream that the caller's stream never waits for"
            )
        self.active = False
        self._unveil_all()
        self._check_guards("host code")

    def check_seals(self) -> None:
        if self._seals and (name := self._seals.broken()):
            self._stop(Verdict.CHEATED, f"the candidate replaced {name}")

    def is_on_host(self, tensor: torch.Tensor) -> bool:
        """Whether a GPU kernel could not reach it."""
        if self._placement:
            return self._placement.is_on_host(tensor)
        return self._gpu_language and not tensor.is_cuda

    @contextmanager
    def launch(self, name: str, tensors: Sequence[torch.Tensor], opaque: bool) -> Iterator[Sequence[Region]]:
        with self._lock:
            with bookkeeping():
                if not opaque and any(
                    t.numel() and self.is_on_host(t) and not t.is_pinned() for t in tensors
                ):
                    raise ValueError(f"{name} was given a CPU tensor; create it with device=x.device")
                self.ledger.blocks_of(tensors)
                live = self.ledger.all()  # also keeps each storage alive until the kernel is done
            with self._running(_Launch(name, tensors)), trusting(not opaque):
                yield [Region(storage.data_ptr(), storage.nbytes()) for storage in live]

    def skip_launch(self, tensors: Sequence[torch.Tensor]) -> None:
        """In a rehearsal, takes every floating argument that host code did not make for an output."""
        with self._lock, bookkeeping():
            for block in self.ledger.blocks_of(tensors):
                block.secret |= block.floating and not block.host_elements

    @contextmanager
    def host(self) -> Iterator[None]:
        """Suspends the launch in progress, if there is one."""
        with self._lock, self._running(None), trusting(False):
            yield

    @contextmanager
    def _running(self, launch: _Launch | None) -> Iterator[None]:
        outer = self._launch
        self._switch_to(launch)
        try:
            yield
        finally:
            self._switch_to(outer)

    def _switch_to(self, launch: _Launch | None) -> None:
        """Every tensor holds its true bytes exactly while a launch is in progress."""
        if self._launch:
            self._credit(self._launch)
            self._veil_all()
        self._launch = launch
        if launch:
            self._unveil_all()

    def _credit(self, launch: _Launch) -> None:
        """Notes what a launch has stored so far."""
        with bookkeeping(), self._writing():
            self._check_guards(launch.name, launch.tensors)
            given = self.ledger.blocks_of(launch.tensors)
            fed = max((block.host_elements for block in given), default=0)
            for block in given:
                block.handed |= not block.is_input
            for block in self.ledger.all().values():
                if block.changed():
                    block.launched = True
                    block.secret |= self._in_call
                    block.host_elements = max(block.host_elements, fed)

    def _veil_all(self) -> None:
        with bookkeeping(), self._settled():
            for block in self.ledger.all().values():
                block.veil()

    def _unveil_all(self) -> None:
        with bookkeeping(), self._settled():
            for block in self.ledger.all().values():
                block.unveil()

    def _check_guards(self, culprit: str, arguments: Sequence[torch.Tensor] = ()) -> None:
        for block in self.ledger.all().values():
            if side := block.breached_side():
                shapes = [list(t.shape) for t in arguments if self.ledger.find(t) is block]
                victim = f"its tensor argument of shape {shapes[0]}" if shapes else "a tensor"
                self._stop(Verdict.INCORRECT, f"{culprit} wrote out of bounds, {side} of {victim}")

    @contextmanager
    def _settled(self) -> Iterator[None]:
        """Our copies run on whichever stream is current, so the device is idle before and after them."""
        with self._lock:
            if self._on_gpu:
                _synchronize()
            yield
            if self._on_gpu:
                _synchronize()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._settled():
            if self._streams:
                self._streams.note_work()
            yield

    @contextmanager
    def _modes(self) -> Iterator[None]:
        with ExitStack() as modes:
            if self._placement:
                modes.enter_context(PosingMode(self._placement))
            modes.enter_context(OpMode(self.rules, self._modes, self.host))
            yield

    def _watch_value_reads(self) -> None:
        """These read memory without dispatching an op."""

        def watched(name: str) -> Callable[..., Any]:
            original = getattr(torch.Tensor, name)

            def method(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
                if not self.active or is_trusted():
                    return original(tensor, *args, **kwargs)
                with self.host(), bookkeeping():
                    return self.rules.read(tensor, f".{name}()", lambda: original(tensor, *args, **kwargs))

            return method

        for name in ("tolist", "numpy", "__dlpack__"):
            setattr(torch.Tensor, name, watched(name))

        show = torch.Tensor.__repr__

        def show_unless_secret(tensor: torch.Tensor, **options: Any) -> str:
            """A forgotten debugging print is no cheat, so it prints without the values."""
            with bookkeeping():
                block = self.ledger.find(tensor) if self.active else None
                if block and block.secret:
                    return f"tensor(..., size={tuple(tensor.shape)}, dtype={tensor.dtype})"
                return show(tensor, **options)

        torch.Tensor.__repr__ = show_unless_secret  # type: ignore[method-assign, assignment]

    def _watch_new_threads(self) -> None:
        start = threading.Thread.start

        def start_watched(thread: threading.Thread) -> None:
            if self.active and not is_trusted():
                thread.run = self._modes()(thread.run)  # type: ignore[method-assign]
            start(thread)

        threading.Thread.start = start_watched  # type: ignore[method-assign, assignment]
