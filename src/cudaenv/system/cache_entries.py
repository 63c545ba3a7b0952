"""Folders in the cache that cudaenv may delete.

CUDAENV_CACHE_DIR can name a folder that holds the user's own `tools` or `builds`. So cudaenv marks each folder that it
makes, deletes only marked ones, and takes another name where an unmarked one is in the way.
"""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from cudaenv.system import dirs, files, locks

MARKER = ".made-by-cudaenv"


def is_marked(folder: Path) -> bool:
    return not folder.is_symlink() and os.path.isfile(folder / MARKER)


def _candidates(name: str) -> Iterator[Path]:
    """Yield the folders that the entry `name` may have, in order."""
    yield dirs.cache_dir() / name
    yield from (dirs.cache_dir() / f"{name}.{number}" for number in itertools.count(2))


def find(name: str, is_complete: Callable[[Path], bool]) -> Path | None:
    """Return the entry if it is complete. An unmarked one, as version 0.1 made them, can be used but not deleted."""
    existing = list(itertools.takewhile(os.path.lexists, _candidates(name)))
    return next(filter(is_complete, reversed(existing)), None)


def claim(name: str) -> Path:
    """Return the entry's marked folder, making it if need be."""
    for folder in _candidates(name):
        with suppress(FileExistsError):
            folder.mkdir(parents=True)
            (folder / MARKER).touch()
        if is_marked(folder):
            return folder
        if not folder.parent.is_dir():
            raise NotADirectoryError(20, "Not a folder", str(folder.parent))
    raise AssertionError("there is always another name")


def claim_empty(name: str) -> Path:
    folder = claim(name)
    _empty(folder)
    return folder


def _empty(folder: Path) -> None:
    for name in files.listdir(folder):
        if name != MARKER:
            files.remove(folder / name)


def discard(folder: Path) -> None:
    """Delete a marked folder. The marker goes last, so that a later prune can finish the job."""
    if is_marked(folder):
        _empty(folder)
        (folder / MARKER).unlink()
        folder.rmdir()


@contextmanager
def scratch(purpose: str) -> Iterator[Path]:
    """Yield a new folder on the cache's file system, and delete it afterwards."""
    folder = claim(f"partial/{purpose}-{os.urandom(4).hex()}")
    try:
        yield folder
    finally:
        discard(folder)


def lock(name: str, what: str = "the package cache") -> AbstractContextManager[None]:
    """Keep other processes from making the same entry."""
    (dirs.cache_dir() / "locks").mkdir(parents=True, exist_ok=True)
    return locks.held(dirs.cache_dir() / "locks" / name, what)


def in_use() -> AbstractContextManager[None]:
    """Keep `exclusively` out. Any number of processes can hold this at once."""
    return locks.read_write(dirs.cache_dir() / "locks/cudaenv-users.db", "the package cache", write=False)


def exclusively() -> AbstractContextManager[None]:
    """Wait for the cache's users to finish, and keep new ones waiting."""
    return locks.read_write(dirs.cache_dir() / "locks/cudaenv-users.db", "the package cache", write=True)
