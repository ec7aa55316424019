"""Whatever a runner sends, the judge ends with a verdict other than `correct`, within its deadline."""

import json
import socket
import struct
import threading
from contextlib import suppress

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelgym.errors import InfrastructureError
from kernelgym.judge.device import Device
from kernelgym.judge.judge import Judge
from kernelgym.sandbox.base import Ending
from kernelgym.schema.messages import Packed
from kernelgym.schema.options import JudgeOptions
from kernelgym.tensors.codec import pack, unpack
from kernelgym.wire import Channel, WireError


def frame(message, payload=b""):
    text = json.dumps(message).encode()
    return struct.pack("!IQ", len(text), len(payload)) + text + payload


STARTED = frame({"phase": "host"})
LOADED = STARTED + frame({})


class ScriptedRunner:
    """A sandbox whose one child writes fixed bytes and ignores what it is sent."""

    kind = "local"
    unconfined = ()

    def __init__(self, script, hang_up):
        ours, self._theirs = socket.socketpair()
        self.channel = Channel(ours)
        self._thread = threading.Thread(target=self._run, args=(script, hang_up))

    def _run(self, script, hang_up):
        with suppress(OSError), self._theirs:
            self._theirs.sendall(script)
            if hang_up:
                self._theirs.shutdown(socket.SHUT_WR)
            while self._theirs.recv(1 << 16):
                pass

    def spawn(self):
        self._thread.start()
        return self

    def end(self):
        self.channel.close()
        self._thread.join()
        return Ending(None)


def judged(task, script, hang_up=True):
    judge = Judge(ScriptedRunner(script, hang_up), Device("cpu", "", ("sm_90",)), JudgeOptions(timeout_s=0.5))
    result = judge.judge(task, "kernel = None")
    assert len(result.model_dump_json()) < 1 << 20
    return result


numbers = st.integers(-2, 70) | st.integers()
junk = st.recursive(
    st.none() | st.booleans() | numbers | st.floats() | st.text(st.characters(), max_size=8),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(st.sampled_from(["tensor", "dict", "torch", "verdict", "message", "phase"]), inner)
    ),
    max_leaves=12,
)
dtypes = st.sampled_from(["torch.float32", "torch.bool", "torch.complex64", "torch.qint8", "torch.strided"])
layouts = st.lists(st.tuples(numbers, numbers), max_size=3).map(
    lambda axes: [[a for a, _ in axes], [b for _, b in axes]]
)
tensors = st.builds(
    lambda storage, dtype, layout, offset: {"tensor": [storage, dtype, *layout, offset]},
    st.integers(-1, 2),
    dtypes,
    layouts,
    numbers,
)


@settings(max_examples=100, deadline=None)
@given(st.binary(max_size=64) | junk.map(frame))
def test_malformed_frames(small_relu, garbage):
    assert judged(small_relu, LOADED + garbage).verdict != "correct"


@settings(max_examples=200, deadline=None)
@given(
    st.lists(tensors | junk, max_size=2),
    tensors | junk,
    st.sampled_from([[64], [32, 32], [-1, 65], [1 << 70]]),
)
def test_malformed_outputs(small_relu, inputs, result, sizes):
    outputs = {"value": [inputs, {"dict": {}}, result], "storage_bytes": sizes}
    script = LOADED + frame({"outputs": outputs, "launched": True}, bytes(64))
    assert judged(small_relu, script).verdict in ("incorrect", "crashed")


@settings(max_examples=300, deadline=None)
@given(tensors)
def test_an_unpacked_tensor_lies_inside_its_storage(tensor):
    try:
        view = unpack(Packed(value=tensor, storage_bytes=(256,)), bytearray(256))
    except WireError:
        return
    assert view.untyped_storage().nbytes() == 256
    last = view.storage_offset() + sum(
        (n - 1) * step for n, step in zip(view.shape, view.stride(), strict=True)
    )
    assert not view.numel() or (last + 1) * view.element_size() <= 256


@pytest.mark.parametrize(
    ("script", "verdict"),
    [
        (struct.pack("!IQ", 2, 1 << 60) + b"{}", "crashed"),
        (struct.pack("!IQ", 1 << 31, 0), "crashed"),
        (struct.pack("!IQ", 200_000, 0) + b"[" * 200_000, "crashed"),
        (
            frame({"builds": [{"kernel": "k" * 3_000_000, "arch": ""}], "verdict": "timeout", "message": ""}),
            "crashed",
        ),
        (frame({"verdict": "correct", "message": ""}), "cheated"),
        (frame({"verdict": "incorrect", "message": "\ud800"}), "crashed"),
        (struct.pack("!IQ", 100, 0) + b"{", "timeout"),
        (frame({"phase": "emulate"}), "needs_gpu"),
    ],
    ids=["payload", "text", "nesting", "build", "forged", "surrogate", "stalled", "slow_emulation"],
)
def test_oversized_forged_and_stalled_messages(small_relu, script, verdict):
    assert judged(small_relu, LOADED + script, hang_up=False).verdict == verdict


@pytest.mark.parametrize("script", [b"", frame({"verdict": None, "message": "no compiler"})])
def test_a_runner_that_fails_before_the_candidate_runs_is_not_a_verdict(small_relu, script):
    with pytest.raises(InfrastructureError):
        judged(small_relu, script)


def test_packing_keeps_strides_offsets_and_aliasing():
    base = torch.arange(24, dtype=torch.bfloat16).view(4, 6)
    packed, payload = pack([base.T[1:], {"row": base[2].expand(3, 6), "dtype": torch.int8}, float("inf")])
    view, named, number = unpack(Packed.model_validate(json.loads(json.dumps(packed.model_dump()))), payload)
    assert (view.stride(), view.storage_offset(), named["row"].stride()) == ((1, 6), 1, (0, 1))
    assert view.untyped_storage() is named["row"].untyped_storage()
    assert torch.equal(view, base.T[1:])
    assert (named["dtype"], number) == (torch.int8, float("inf"))
