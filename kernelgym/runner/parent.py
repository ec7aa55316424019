"""The warm parent: `python -m kernelgym.runner.parent FOLDER [SOCKET]`.

It imports torch and a language's backend once, then forks a child for each candidate and watches it. It has
one thread, never starts CUDA and never reads a child's channel or log. Its control socket is SOCKET, or else
its standard input; when that closes, it ends its children, removes FOLDER and exits.
"""

import gc
import os
import selectors
import signal
import socket
import sys
import time
import traceback
from contextlib import suppress

from kernelgym.errors import KernelgymError
from kernelgym.runner.confine.birth import SHARED, Nursery
from kernelgym.runner.confine.kernel import guard_parent
from kernelgym.runner.confine.ward import Ward
from kernelgym.sandbox.control import Setup
from kernelgym.sandbox.scratch import remove_tree
from kernelgym.wire import Channel, PeerClosed

_INSPECT_EVERY_S = 0.05


def main(folder: str, address: str | None = None) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("it was told to terminate"))
    try:
        os.makedirs(os.path.join(folder, SHARED))
        os.chdir(folder)
        # The interpreter's folder holds tools that pip installed, such as ninja, activated or not.
        tools = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
        os.environ.update(HOME=folder, TMPDIR=folder, PATH=tools)
        control = _connect(address)
        with suppress(PeerClosed):
            nursery = _warm(control, folder)
            if nursery:
                _serve(control, nursery)
    finally:
        remove_tree(folder)


def _connect(address: str | None) -> socket.socket:
    if address:
        control = socket.socket(socket.AF_UNIX)
        control.connect(address)
    else:
        control = socket.socket(fileno=os.dup(0))
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    return control


def _warm(control: socket.socket, folder: str) -> Nursery | None:
    channel = Channel(control)
    setup = Setup.model_validate(channel.receive()[0])
    try:
        from kernelgym.runner import child

        child.warm(setup.language)
    except Exception as error:
        detail = traceback.format_exception_only(error)[-1].strip().splitlines()[0]
        problem = str(error) if isinstance(error, KernelgymError) else f"the runner does not start: {detail}"
        channel.send({"problem": problem})
        return None
    guard_parent()
    nursery = Nursery(setup, folder, control.fileno())
    # A child's collector would otherwise touch, and so copy, every page of the objects made so far.
    gc.freeze()
    channel.send({"problem": None})
    return nursery


def _serve(control: socket.socket, nursery: Nursery) -> None:
    wards: list[Ward] = []
    events = selectors.PollSelector()
    events.register(control, selectors.EVENT_READ)
    inspect_at = 0.0
    try:
        while True:
            for key, _ in events.select(max(inspect_at - time.monotonic(), 0)):
                if key.fileobj is control:
                    request, descriptors, _, _ = socket.recv_fds(control, 1, 3)
                    if not request:
                        return
                    wards.append(Ward(nursery, events, *descriptors))
                elif events.get_map().get(key.fd) is key:  # Unless an earlier event has ended its ward.
                    key.data()
            wards = [ward for ward in wards if not ward.ended]
            if time.monotonic() >= inspect_at:
                for ward in wards:
                    ward.inspect()
                inspect_at = time.monotonic() + _INSPECT_EVERY_S
    finally:
        for ward in wards:
            ward.end()


if __name__ == "__main__":
    main(*sys.argv[1:])
    # Unloading torch in good order takes a second and saves nothing.
    os._exit(0)
