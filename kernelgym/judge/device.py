"""The device that candidates run on, and the lock that keeps measurements undisturbed."""

import fcntl
import os
import platform
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import torch

from kernelgym.errors import InfrastructureError, UsageError, unknown_name
from kernelgym.schema.base import DeviceKind, Language
from kernelgym.schema.options import JudgeOptions
from kernelgym.schema.targets import DEFAULT_ARCH, archs_for


@dataclass(frozen=True)
class Device:
    kind: DeviceKind
    name: str
    arch: tuple[str, ...]
    """Compile targets; the first decides the verdict."""
    index: int = 0
    uuid: str | None = None

    @property
    def torch(self) -> str:
        return f"cuda:{self.index}" if self.kind == "cuda" else "cpu"

    @property
    def threads(self) -> int:
        """For eager and for C++ kernels alike."""
        return len(os.sched_getaffinity(0))

    def emulates(self, language: Language) -> bool:
        """Whether kernels are only checked here, so that their time means nothing."""
        return self.kind == "cpu" and language != "cpp"

    def shared(self) -> AbstractContextManager[None]:
        """Held while checking. Not to be nested with `exclusive`."""
        return self._locked(fcntl.LOCK_SH)

    def exclusive(self) -> AbstractContextManager[None]:
        """Held while measuring, against every thread and process of this machine."""
        return self._locked(fcntl.LOCK_EX)

    @contextmanager
    def _locked(self, mode: int) -> Iterator[None]:
        stem = f"kernelgym-{self.uuid or 'cpu'}"
        with ExitStack() as held:
            # All pass one gate, so a stream of checks cannot starve a measurement that is waiting.
            with _file_lock(f"{stem}.gate", fcntl.LOCK_EX):
                held.enter_context(_file_lock(f"{stem}.lock", mode))
            yield


@contextmanager
def _file_lock(name: str, mode: int) -> Iterator[None]:
    path = Path(tempfile.gettempdir(), name)
    # Linux refuses O_CREAT on another user's file in a sticky folder.
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | (0 if path.exists() else os.O_CREAT), 0o644)
    try:
        with suppress(PermissionError):
            os.fchmod(descriptor, 0o644)  # whatever the umask, the machine's other users must open it too
        fcntl.flock(descriptor, mode)
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing alone would leave it to any fork of this process
        os.close(descriptor)


def find_devices(options: JudgeOptions) -> list[Device]:
    """Every GPU that is visible, or the CPU."""
    if options.language == "cpp":
        if options.device == "cuda" or options.arch:
            raise UsageError("C++ kernels run on the CPU, so they take neither the cuda device nor an arch")
        return [Device("cpu", _cpu_name(), ())]
    known = archs_for(options.language)
    for arch in options.arch:
        if arch not in known:
            raise unknown_name(f"{options.language} arch (one of {', '.join(known)})", arch, known)
    if options.device != "cpu" and torch.cuda.is_available():
        return [_gpu(index, options.arch) for index in range(torch.cuda.device_count())]
    if options.device == "cuda":
        raise InfrastructureError(
            "the cuda device was asked for, but torch sees no GPU; see `kernelgym doctor`"
        )
    return [Device("cpu", _cpu_name(), options.arch or (DEFAULT_ARCH,))]


def _gpu(index: int, other_archs: tuple[str, ...]) -> Device:
    gpu = torch.cuda.get_device_properties(index)
    own = gpu.gcnArchName.partition(":")[0] if torch.version.hip else f"sm_{gpu.major}{gpu.minor}"
    return Device("cuda", gpu.name, tuple(dict.fromkeys((own, *other_archs))), index, f"GPU-{gpu.uuid}")


def _cpu_name() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())
