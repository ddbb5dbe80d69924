"""Durability for files on the local disk."""

import os
from pathlib import Path


def sync_directory(path: str | Path) -> None:
    """Fsync a directory, so that entries created, renamed or deleted in it survive a crash."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
