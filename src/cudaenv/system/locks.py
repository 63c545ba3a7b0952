"""Locks between processes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cudaenv import events


@contextmanager
def held(path: Path, what: str) -> Iterator[None]:
    """Hold the lock file `path`, saying so if another process has it. The kernel frees a dead holder's lock."""
    import filelock

    lock = filelock.FileLock(path)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        events.listener.note(f"Waiting for another cudaenv that is using {what}")
        lock.acquire(poll_interval=0.02)
    try:
        yield
    finally:
        lock.release()
