"""Refuses, without a sandbox, a program that is too large or does not parse. Nothing is executed."""

import threading
import warnings

from kernelgym.schema.options import MAX_SOURCE_BYTES

# Python's warning filters are not safe across threads.
_parsing = threading.Lock()


def source_fault(source: str) -> str | None:
    if len(source.encode(errors="replace")) > MAX_SOURCE_BYTES:
        return f"the program is over the limit of {MAX_SOURCE_BYTES >> 10} KiB"
    try:
        with _parsing, warnings.catch_warnings(action="ignore"):
            # Not ast.parse, which in Python 3.11 can fail when another thread is parsing too.
            compile(source, "<candidate>", "exec", dont_inherit=True)
    except SyntaxError as error:
        lines = source.splitlines()
        text = error.text or "".join(lines[(error.lineno or 1) - 1 :][:1])
        place = f"line {error.lineno}: {text.strip()[:200]}\n" if error.lineno else ""
        return f"{place}SyntaxError: {error.msg}"
    except (ValueError, RecursionError, MemoryError) as error:
        return f"the program does not parse: {error or type(error).__name__}"
    return None
