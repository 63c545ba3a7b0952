"""Locks between processes. The kernel frees a dead holder's lock; without flock, filelock's marker files stand in."""

from __future__ import annotations

import errno
import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cudaenv import events

EMPTY_MARKER_LIFETIME = 5  # seconds


class Busy(Exception):
    """Another process holds the lock."""


def _try_flock(descriptor: int, kind: int) -> bool | None:
    """Return whether the lock was taken, or None if the file system has no flock."""
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    except OSError:
        return None
    return True


@contextmanager
def held(path: Path, what: str, wait: bool = True) -> Iterator[None]:
    """Hold the lock file `path`. If another process has it, say so and wait, or raise Busy.

    Raise FileNotFoundError if its folder is not there, or the holder that we waited for has removed the file.
    flock is called directly, since importing filelock takes longer than all of `cudaenv use`.
    """
    with path.open("ab") as file:
        taken = _try_flock(file.fileno(), fcntl.LOCK_EX)
        if taken is False:
            if not wait:
                raise Busy
            _announce(what)
            fcntl.flock(file, fcntl.LOCK_EX)
        if taken is not None:
            if not os.fstat(file.fileno()).st_nlink:
                raise FileNotFoundError(errno.ENOENT, "The lock file was removed", str(path))
            yield
            return
    with _held_by_marker(path.with_name(f"{path.name}.owner"), what, wait):
        yield


@contextmanager
def _held_by_marker(marker: Path, what: str, wait: bool) -> Iterator[None]:
    """Hold a lock without flock. filelock breaks the marker of a dead process on this machine."""
    import filelock

    lock = filelock.SoftFileLock(marker)
    while not lock.is_locked:
        try:
            lock.acquire(timeout=0.2)
        except filelock.Timeout:
            if not wait:
                raise Busy from None
            _announce(what, marker)
            with suppress(FileNotFoundError):  # filelock never breaks a marker whose holder died before writing to it
                if not marker.stat().st_size and time.time() - marker.stat().st_mtime > EMPTY_MARKER_LIFETIME:
                    marker.unlink()
    try:
        yield
    finally:
        lock.release()


def _announce(what: str, marker: Path | None = None) -> None:
    if marker is None:
        events.listener.note(f"Waiting for another cudaenv that is using {what}")
        return
    # A holder on another machine cannot be checked from here, so the user has to decide.
    lines = marker.read_text(errors="replace").split() if marker.is_file() else []
    holder = f"process {lines[0]} on {lines[1]}" if len(lines) > 1 else "another cudaenv"
    events.listener.notice(f"Waiting for {holder}, which is using {what}. If it is no longer running, delete {marker}")


@contextmanager
def read_write(path: Path, what: str, write: bool) -> Iterator[None]:
    """Hold `path` together with other readers, or alone to `write`."""
    import filelock

    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name(f"{path.name}.probe").open("a+b") as probe:
        has_flock = _try_flock(probe.fileno(), fcntl.LOCK_SH) is not None
    lock = (
        filelock.ReadWriteLock(path)
        if has_flock
        else filelock.SoftReadWriteLock(path, heartbeat_interval=2, stale_threshold=20)
    )
    acquire = lock.acquire_write if write else lock.acquire_read
    announced = False
    while True:
        try:
            acquire(timeout=0.5 if has_flock or not announced else -1)  # SQLite does not see Ctrl-C while it waits
            break
        except filelock.Timeout:
            if not announced:
                _announce(what, None if has_flock else Path(f"{path}.rw"))
            announced = True
    try:
        yield
    finally:
        lock.release()
