"""The system calls that Python does not wrap."""

import ctypes
import os
import signal

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long

PR_SET_PDEATHSIG = 1
PR_SET_DUMPABLE = 4
_PR_SET_CHILD_SUBREAPER = 36
_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITY_VERSION_3 = 0x20080522


def _call(function: str, *arguments: int | bytes | None) -> int:
    # The variadic functions read whole registers, so integers must be passed at full width.
    widened = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    result = getattr(_libc, function)(*widened)
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def syscall(number: int, *arguments: int | bytes | None) -> int:
    return _call("syscall", number, *arguments)


def _prctl(option: int, value: int) -> None:
    _call("prctl", option, value, 0, 0, 0)


def guard_parent() -> None:
    """Makes this process adopt its orphaned descendants, and closes its memory to them."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    _prctl(PR_SET_DUMPABLE, 0)


def open_to_parent() -> None:
    """Lets the parent read this process's use of memory and files, and take it along when it dies."""
    _prctl(PR_SET_DUMPABLE, 1)
    _prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def drop_privileges() -> None:
    """Gives up every capability for good: with no_new_privs, not even root regains them by exec."""
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0)
    _call("capset", ctypes.addressof(header), bytes(24))
