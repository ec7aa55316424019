"""What a child does between the fork and its first request."""

import json
import os
import signal
import socket
import sys
import tempfile
import traceback
from dataclasses import dataclass

from kernelgym.runner.confine import kernel
from kernelgym.sandbox.control import Mechanism, Setup, Start
from kernelgym.wire import Channel

_OPEN_FILES = 1024
_FAILED = 70
_SCRATCH_VARIABLES = {
    "HOME": "",
    "TMPDIR": "",
    "TRITON_HOME": "",
    "TRITON_CACHE_DIR": ".triton/cache",
    "XDG_CACHE_HOME": ".cache",
    "TORCH_EXTENSIONS_DIR": ".cache/torch_extensions",
    "TORCHINDUCTOR_CACHE_DIR": ".cache/inductor",
    "CUDA_CACHE_PATH": ".cache/cuda",
}


@dataclass(frozen=True)
class Ends:
    """A child's descriptors. It writes to `report` until it is ready, and closes it before any candidate runs."""

    channel: int
    log: int
    report: int


class Nursery:
    def __init__(self, setup: Setup, folder: str, control: int) -> None:
        self.setup = setup
        self.folder = folder
        self._libraries_descriptors = _open_descriptors() - {control}

    def fork(self, start: Start, scratch: str, ends: Ends) -> int:
        pid = os.fork()
        if pid:
            return pid
        # The child never leaves this frame: the parent's objects above it own descriptors that are closed here.
        status = _FAILED
        try:
            self._detach(scratch, ends)
            self._confine(start, scratch, ends.report)
            arguments = [
                self.setup.model_dump_json(),
                start.model_dump_json(),
                str(ends.channel),
                str(ends.report),
            ]
            if start.fresh:
                os.set_inheritable(ends.channel, True)
                os.set_inheritable(ends.report, True)
                os.execv(sys.executable, [sys.executable, "-P", "-m", __name__, *arguments])
            _live(*arguments)
            status = 0
        except SystemExit as error:
            status = error.code if isinstance(error.code, int) else int(error.code is not None)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status & 0xFF)

    def _detach(self, scratch: str, ends: Ends) -> None:
        os.dup2(ends.log, 1)
        os.dup2(ends.log, 2)
        os.setsid()
        kernel.open_to_parent()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        for descriptor in _open_descriptors() - self._libraries_descriptors - {ends.channel, ends.report}:
            os.close(descriptor)
        os.chdir(scratch)
        for name, place in _SCRATCH_VARIABLES.items():
            os.environ[name] = os.path.normpath(os.path.join(scratch, place))
        tempfile.tempdir = None
        sys.dont_write_bytecode = True

    def _confine(self, start: Start, scratch: str, report: int) -> None:
        missing: list[Mechanism] = ["landlock", "seccomp"]
        with socket.socket(fileno=os.dup(report)) as parent:
            socket.send_fds(parent, [json.dumps(missing).encode()], [])


def _open_descriptors() -> set[int]:
    listed = [int(name) for name in os.listdir("/proc/self/fd")]
    # The listing's own descriptor is among them, and is closed by now.
    return {descriptor for descriptor in listed if os.path.lexists(f"/proc/self/fd/{descriptor}")}


def _live(setup_json: str, start_json: str, channel: str, report: str) -> None:
    from kernelgym.runner import child

    setup, start = Setup.model_validate_json(setup_json), Start.model_validate_json(start_json)
    if start.fresh:
        child.warm(setup.language)
    if start.probe and setup.gpu:
        import torch

        (torch.ones(1, device="cuda") + 1).item()
    os.write(int(report), READY)
    os.close(int(report))
    if not start.probe:
        child.serve(Channel(socket.socket(fileno=int(channel))))


READY = b"ready"

if __name__ == "__main__":
    _live(*sys.argv[1:])
    os._exit(0)
