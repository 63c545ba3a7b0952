"""A step swaps what one path holds, and saves what was there. Its inverse swaps it back.

A step is logged before it is taken, with a fingerprint of both sides. So `revert` can tell from the disk alone how far
the step got, and whether someone else has changed the path since.
"""

import os
import stat
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cudaenv.system import files

EMPTY_FOLDER = "empty"  # the fingerprint in steps that only make or remove a folder


class Step(NamedTuple):
    path: str  # relative to the prefix
    before: str
    after: str

    @property
    def is_about_content(self) -> bool:
        return EMPTY_FOLDER not in (self.before, self.after)


def fingerprint(path: Path) -> str:
    """Return "KIND:BYTES:DETAIL", which changes when what is at `path` does; empty if nothing is there."""
    try:
        status = path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return ""
    if stat.S_ISLNK(status.st_mode):
        return f"link:0:{os.readlink(path)}"
    if stat.S_ISREG(status.st_mode):
        return f"file:{files.checksum_of(path)}:{stat.S_IMODE(status.st_mode):o}"
    if not stat.S_ISDIR(status.st_mode):
        return "other:0:"
    lines, size = [], 0
    for name, entry in files.walk(path):  # a toolkit is gigabytes, so sizes and times stand for the content
        if entry.is_symlink():
            lines.append(f"{name} {os.readlink(entry.path)}")
        else:
            status = entry.stat()
            size += status.st_size
            lines.append(f"{name} {status.st_size} {status.st_mtime_ns}")
    return f"folder:{size}:{zlib.crc32(os.fsencode('/'.join(sorted(lines)))):08x}"


def saved_bytes(step: Step) -> int:
    return int(step.before.split(":")[1]) if ":" in step.before else 0


def take(step: Step, path: Path, staged: Path | None, saved: Path) -> None:
    """Put `staged` at `path`, and what was there at `saved`."""
    if step.after == EMPTY_FOLDER:
        path.mkdir(exist_ok=True)
        return
    if step.before == EMPTY_FOLDER:
        if files.is_folder(path) and not os.listdir(path) and not os.path.ismount(path):
            with suppress(PermissionError):
                files.move(path, saved)
        return
    if step.before and not (staged and _saved_in_place(step, path, saved)):
        files.move(path, saved)
    if staged:
        files.move(staged, path)
    _drop_bytecode(path)


def _saved_in_place(step: Step, path: Path, saved: Path) -> bool:
    """Save a file or link without taking it away, so that a running program never finds it missing."""
    if step.before.startswith("folder") or step.after.startswith("folder"):
        return False
    try:
        os.link(path, saved, follow_symlinks=False)
    except OSError:
        return False
    return True


def was_changed_by_others(step: Step, path: Path) -> bool:
    return step.is_about_content and fingerprint(path) not in (step.before, step.after, "")


def revert(step: Step, path: Path, saved: Path) -> bool:
    """Take a step back, however far it got. Return False, and do nothing, if someone else has changed the path."""
    if step.after == EMPTY_FOLDER:
        with suppress(OSError):
            path.rmdir()
        return True
    if step.before == EMPTY_FOLDER:
        if saved.exists() and not os.path.lexists(path):
            files.move(saved, path)
        return True
    if step.path.startswith(".."):  # it may be on another file system, where a move is a copy
        files.remove_temporaries(path)
    now = fingerprint(path)
    if now == step.before:
        return True
    if now not in (step.after, ""):
        return False
    has_saved = os.path.lexists(saved)
    if now and not (has_saved and not files.is_folder(saved) and not files.is_folder(path)):
        files.move(path, saved.with_name(f"taken-back-{os.urandom(6).hex()}"))
    if has_saved:
        path.parent.mkdir(parents=True, exist_ok=True)
        files.move(saved, path)
    _drop_bytecode(path)
    return True


def _drop_bytecode(path: Path) -> None:
    """Delete what Python compiled from a file that has been swapped, as pip does."""
    if path.suffix == ".py":
        folder = path.with_name("__pycache__")
        with suppress(OSError):
            for name in os.listdir(folder):
                if name.startswith(f"{path.stem}.") and name.endswith(".pyc"):
                    os.unlink(folder / name)
            folder.rmdir()
