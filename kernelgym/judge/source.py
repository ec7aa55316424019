"""Refuses, without a sandbox, a program that is too large or does not parse. Nothing is executed."""

import ast
import threading
import warnings

from kernelgym.schema.options import MAX_SOURCE_BYTES

# Neither Python's AST builder nor its warning filters are safe across threads.
_parsing = threading.Lock()


def source_fault(source: str) -> str | None:
    if len(source.encode(errors="replace")) > MAX_SOURCE_BYTES:
        return f"the program is over the limit of {MAX_SOURCE_BYTES >> 10} KiB"
    try:
        with _parsing, warnings.catch_warnings(action="ignore"):
            ast.parse(source)
    except SyntaxError as error:
        place = f"line {error.lineno}: {(error.text or '').strip()[:200]}\n" if error.lineno else ""
        return f"{place}SyntaxError: {error.msg}"
    except (ValueError, RecursionError, MemoryError) as error:
        return f"the program does not parse: {error or type(error).__name__}"
    return None
