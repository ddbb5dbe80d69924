"""Locks on files and directories. One lasts until every process that inherited it has closed it."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def acquire_lock(path: Path, *, shared: bool = False, wait: bool = True) -> int:
    """Return a descriptor, which holds the lock until it is closed."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        operation = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        fcntl.flock(descriptor, operation if wait else operation | fcntl.LOCK_NB)
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


@contextmanager
def hold_lock(path: Path) -> Iterator[None]:
    descriptor = acquire_lock(path)
    try:
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # A child forked meanwhile must not keep it.
        os.close(descriptor)


@contextmanager
def try_lock(path: Path) -> Iterator[int | None]:
    """Yield a locked descriptor that a child may inherit, or None if the lock is in use."""
    try:
        descriptor = acquire_lock(path, wait=False)
    except BlockingIOError:
        descriptor = None
    try:
        yield descriptor
    finally:
        if descriptor is not None:
            os.close(descriptor)


def is_free(path: Path) -> bool:
    with try_lock(path) as descriptor:
        return descriptor is not None
