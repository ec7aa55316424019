"""Reads the one-line files of sysfs."""

import os
from pathlib import Path

from kernelgym.power.sensor import SensorError


def sysfs_root() -> Path:
    """Containers mask parts of /sys, so the host's may be mounted elsewhere."""
    return Path(os.environ.get("KERNELGYM_SYSFS", "/sys"))


def read_text(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError as error:
        raise SensorError(f"cannot read {path}: {error.strerror}") from error


def read_number(path: Path) -> int:
    """The file's first word. Cray's files may go on with a unit and a timestamp."""
    text = read_text(path)
    try:
        return int(text.split()[0])
    except (IndexError, ValueError):
        raise SensorError(f"{path} holds {text[:40]!r}, not a number") from None
