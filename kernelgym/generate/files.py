"""Reads a saved kernel or reply, whichever editor or shell wrote it."""

import codecs
from pathlib import Path

from kernelgym.errors import UsageError
from kernelgym.schema.options import MAX_REPLY_BYTES


def read_reply(path: Path) -> str:
    try:
        with path.open("rb") as file:
            # In any encoding, enough for the judge to see that it is over the limit.
            raw = file.read(2 * MAX_REPLY_BYTES + 4)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return raw.decode("utf-16", "replace")
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        return raw.decode("cp1252", "replace")
