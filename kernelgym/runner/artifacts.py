"""Compiled code, kept by a digest of all that went into it.

In a runner the entries live in memory: the judge sends those of earlier runs of the same candidate file, and
takes the bundle back afterwards. Outside a runner they are files in the user's cache folder.
"""

import contextlib
import hashlib
import json
import struct
from collections.abc import Callable

from kernelgym.cache import MAX_BUNDLE_BYTES, FileCache

_ENTRY = struct.Struct("!32sI")

_entries: dict[bytes, bytes] | None = None
_grew = False


def adopt(bundle: bytes | bytearray = b"") -> None:
    """Starts from a bundle. An earlier run of this candidate made it, so it may be nonsense."""
    global _entries, _grew
    _entries, _grew = {}, False
    at = 0
    with contextlib.suppress(struct.error):
        while at < len(bundle):
            key, size = _ENTRY.unpack_from(bundle, at)
            at += _ENTRY.size + size
            if at <= len(bundle):
                _entries[key] = bytes(bundle[at - size : at])


def bundle() -> bytes:
    """All entries that fit a bundle, or nothing if none is new."""
    packed = bytearray()
    for key, data in (_entries or {}).items() if _grew else ():
        if len(packed) + _ENTRY.size + len(data) <= MAX_BUNDLE_BYTES:
            packed += _ENTRY.pack(key, len(data)) + data
    return bytes(packed)


def cached(inputs: object, build: Callable[[], bytes]) -> bytes:
    """The result of `build`. `inputs` is JSON that names its source, flags, target and toolchain."""
    global _grew
    key = hashlib.sha256(json.dumps(inputs).encode()).digest()
    if _entries is None:
        files = FileCache("builds")
        data = files.read(key.hex())
        if not data:
            files.write(key.hex(), data := build())
        return data
    if key not in _entries:
        _entries[key], _grew = build(), True
    return _entries[key]
