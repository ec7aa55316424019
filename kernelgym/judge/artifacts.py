"""Keeps the compiled code that a candidate's runners hand back, for later runners of that same file.

The judge names the entry, by the candidate's whole source, and never looks inside it. So a candidate can
spoil nobody's builds but its own, and what it loads from them is judged like anything else that it runs.
"""

import hashlib

from kernelgym.cache import MAX_BUNDLE_BYTES, FileCache


class Artifacts:
    def __init__(self, source: str) -> None:
        self._files = FileCache("candidates")
        self._key = hashlib.sha256(source.encode(errors="surrogatepass")).hexdigest()
        self.bundle = bytearray(self._files.read(self._key))
        self._grew = False

    def add(self, entry: bytes | bytearray) -> None:
        if len(self.bundle) + len(entry) > MAX_BUNDLE_BYTES:
            self.bundle.clear()
        self.bundle += entry[:MAX_BUNDLE_BYTES]
        self._grew = True

    def save(self) -> None:
        if self._grew:
            self._files.write(self._key, bytes(self.bundle))
