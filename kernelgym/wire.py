"""The only thing that crosses a sandbox's wall: frames of size-capped JSON and raw bytes.

A frame is two big-endian lengths (JSON, payload), a JSON object and the payload. The reader states
its caps and its deadline, so a peer can make it neither allocate nor wait without bound.
"""

import json
import socket
import struct
import time
from collections.abc import Mapping
from typing import Any

MAX_JSON_BYTES = 4 << 20
_JOINED_BYTES = 128 << 10
_LENGTHS = struct.Struct("!IQ")


class WireError(Exception):
    """The peer sent something that is not a frame within the caps."""


class PeerClosed(Exception):
    """The peer closed its end, or died."""


class Channel:
    """One end of a stream socket. Missing a deadline, a `time.monotonic()` value, raises TimeoutError."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection

    def send(
        self, message: Mapping[str, Any], payload: bytes | bytearray = b"", deadline: float | None = None
    ) -> None:
        text = json.dumps(message).encode()
        head = _LENGTHS.pack(len(text), len(payload)) + text
        try:
            # Each write may wake the peer, which costs more than copying a small payload.
            for part in [head + payload] if len(payload) <= _JOINED_BYTES else [head, payload]:
                self._arm(deadline)
                self._socket.sendall(part)
        except ConnectionError as error:
            raise PeerClosed from error

    def receive(
        self, max_payload: int = 0, deadline: float | None = None
    ) -> tuple[dict[str, Any], bytearray]:
        text_size, payload_size = _LENGTHS.unpack(self._read(_LENGTHS.size, deadline))
        if text_size > MAX_JSON_BYTES or payload_size > max_payload:
            raise WireError(f"a message of {text_size + payload_size} bytes is over the limit")
        try:
            message = json.loads(self._read(text_size, deadline))
        except (ValueError, RecursionError) as error:
            raise WireError("a message is not JSON") from error
        if not isinstance(message, dict):
            raise WireError("a message is not a JSON object")
        return message, self._read(payload_size, deadline)

    def close(self) -> None:
        self._socket.close()

    def _arm(self, deadline: float | None) -> None:
        remaining = None if deadline is None else deadline - time.monotonic()
        if remaining is not None and remaining <= 0:
            raise TimeoutError
        self._socket.settimeout(remaining)

    def _read(self, size: int, deadline: float | None) -> bytearray:
        data = bytearray(size)
        rest = memoryview(data)
        while rest:
            self._arm(deadline)
            try:
                count = self._socket.recv_into(rest)
            except ConnectionError as error:
                raise PeerClosed from error
            if not count:
                raise PeerClosed
            rest = rest[count:]
        return data
