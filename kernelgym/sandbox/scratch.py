"""Measures and removes folders that a candidate has filled, however it nested or locked them."""

import os
import stat
from contextlib import suppress

_ENTRY_BYTES = 64 << 10
"""The least that an entry counts for, which bounds their number and so the time that a walk takes."""


def tree_exceeds(root: str, limit_bytes: int) -> bool:
    """A folder that cannot be looked into counts as too large."""
    pending = [root]
    while pending and limit_bytes >= 0:
        try:
            with os.scandir(pending.pop()) as entries:
                for entry in entries:
                    with suppress(FileNotFoundError):
                        found = entry.stat(follow_symlinks=False)
                        limit_bytes -= max(found.st_blocks * 512, _ENTRY_BYTES)
                        if stat.S_ISDIR(found.st_mode):
                            pending.append(entry.path)
                    if limit_bytes < 0:
                        break
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            return True
    return limit_bytes < 0


def remove_tree(root: str) -> None:
    """Unlike `shutil.rmtree`, copes with any depth and mode, by moving each subfolder up to `root`."""
    pending = [root]
    with suppress(OSError):
        while pending:
            folder = pending.pop()
            with os.scandir(folder) as listing:
                entries = list(listing)
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    os.chmod(entry.path, 0o700)
                    pending.append(os.path.join(root, os.urandom(8).hex()))
                    os.rename(entry.path, pending[-1])
                else:
                    os.unlink(entry.path)
            if folder != root:
                os.rmdir(folder)
        os.rmdir(root)
