"""Finds the data folders, which sit beside the package in a checkout and inside it in a wheel."""

from pathlib import Path
from typing import Literal

PACKAGE_DIR = Path(__file__).resolve().parent


def asset_dir(name: Literal["prompts", "tasks", "sandboxes"]) -> Path:
    packaged = PACKAGE_DIR / "data" / name
    return packaged if packaged.is_dir() else PACKAGE_DIR.parent / name
