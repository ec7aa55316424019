"""Compiled code, kept by a digest of all that went into it.

In a runner the entries live in memory: the judge sends those from earlier runs of the same candidate file,
and is handed each new one. Outside a runner they are files in the user's cache folder.
"""

import hashlib
import json
import struct
from collections.abc import Callable

from kernelgym.cache import MAX_BUNDLE_BYTES, FileCache

_HEADER = struct.Struct("!32sI")

_entries: dict[bytes, bytes] = {}
_hand_back: Callable[[bytes], None] | None = None


def adopt(bundle: bytes | bytearray, hand_back: Callable[[bytes], None]) -> None:
    """Starts from entries laid end to end. A candidate made them, so they may be nonsense."""
    global _hand_back
    _hand_back = hand_back
    _entries.clear()
    end = 0
    while end + _HEADER.size <= len(bundle):
        key, size = _HEADER.unpack_from(bundle, end)
        end += _HEADER.size + size
        if end <= len(bundle):
            _entries[key] = bytes(bundle[end - size : end])


def cached(inputs: object, build: Callable[[], bytes]) -> bytes:
    """The result of `build`. `inputs` is JSON that names its source, flags, target and toolchain."""
    key = hashlib.sha256(json.dumps(inputs).encode()).digest()
    if _hand_back is None:
        files = FileCache("builds")
        if not (data := files.read(key.hex())):
            files.write(key.hex(), data := build())
        return data
    if key not in _entries:
        data = _entries[key] = build()
        if _HEADER.size + len(data) <= MAX_BUNDLE_BYTES:
            _hand_back(_HEADER.pack(key, len(data)) + data)
    return _entries[key]
