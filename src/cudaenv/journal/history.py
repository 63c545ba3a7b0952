"""The journal's folder, `opt/cudaenv/journal`, and the changes that `undo` can take back.

    made-N-ID   an empty folder that marks the journal as ours; N folders above it were made for it
    host        a link whose text is the machine that last held the lock
    pending     the change under way, or one that is being taken back
    1767...     a committed change, named by its time

`remove --all` leaves nothing in the prefix, so it moves the changes to the cache.
"""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cudaenv import events
from cudaenv.errors import CudaenvError
from cudaenv.journal.change import Change
from cudaenv.model.prefix import Prefix, in_the_way
from cudaenv.project.locate import MANIFEST
from cudaenv.system import dirs, files, secrets

LENGTH = 10
PENDING, HOST, LOCK = "pending", "host", ".lock"
HAS_OLDER = "older-changes-are-in-the-cache"


def made_folders(prefix: Prefix) -> list[Path] | None:
    """Return the folders above the journal that cudaenv made, innermost first; None if there is no journal."""
    marks = [match for name in files.listdir(prefix.journal) if (match := re.fullmatch(r"made-(\d+)-(\w+)", name))]
    # In a project that was moved or copied, the folders around the prefix are someone else's.
    counts = [int(mark[1]) if mark[2] == dirs.short_name(prefix.path) else min(int(mark[1]), 3) for mark in marks]
    return list(prefix.journal.parents)[: max(counts)] if counts else None


def _outside_record(prefix: Prefix) -> Path:
    """Return the file that counts the made folders while the prefix cannot: as they are being made, or removed."""
    return dirs.state_dir() / "folders" / dirs.short_name(prefix.path)


@contextmanager
def _recorded_outside(prefix: Prefix, count: int) -> Iterator[None]:
    with suppress(OSError, CudaenvError):  # at worst, a kill at this very moment leaves an empty folder
        files.write(_outside_record(prefix), str(count))
    yield
    with suppress(OSError, CudaenvError):
        _outside_record(prefix).unlink()


def _left_by_a_kill(prefix: Prefix) -> int:
    with suppress(OSError, ValueError, CudaenvError):
        return int(_outside_record(prefix).read_text())
    return 0


def may_hold_something(prefix: Prefix) -> bool:
    return prefix.root.exists() or _left_by_a_kill(prefix) > 0


def create(prefix: Prefix) -> None:
    """Make the journal's folder, and any that are missing above it."""
    if made_folders(prefix) is not None:
        return
    if os.path.lexists(prefix.journal) and (not prefix.journal.is_dir() or os.listdir(prefix.journal)):
        if made_folders(prefix) is not None:  # another cudaenv has just made it
            return
        raise in_the_way(prefix.journal)
    parents = list(prefix.journal.parents)
    count = max(sum(not os.path.lexists(folder) for folder in parents), _left_by_a_kill(prefix))
    if prefix.has_state:  # version 0.1 listed them in the state
        recorded = prefix.read()["folders"]
        count = 1 + sum(os.path.relpath(folder, prefix.path) in recorded for folder in parents[1:])
    with _recorded_outside(prefix, count):
        (prefix.journal / f"made-{count}-{dirs.short_name(prefix.path)}").mkdir(parents=True, exist_ok=True)


def remove(prefix: Prefix) -> None:
    """Take the journal out of a prefix that holds nothing else of ours."""
    made = made_folders(prefix) or []
    if changes := _changes_in(prefix, prefix.journal):
        _move_to_cache(prefix, changes)
    if not _empty_trash(prefix.journal):
        return
    with _recorded_outside(prefix, len(made)):
        for name in sorted(files.listdir(prefix.journal), key=lambda name: name.startswith("made-")):
            files.remove(prefix.journal / name)
        with suppress(OSError):
            (prefix.root / f"{LOCK}.owner").unlink(missing_ok=True)  # ours, on a file system without flock
            if not (prefix.root / LOCK).stat().st_size:
                (prefix.root / LOCK).unlink()
        with suppress(OSError):
            for folder in (prefix.journal, *made):
                folder.rmdir()


def last_host(prefix: Prefix) -> str:
    """Return the machine on which the prefix was last locked."""
    with suppress(OSError):
        return os.readlink(prefix.journal / HOST)
    return ""


def record_host(prefix: Prefix) -> None:
    if last_host(prefix) != os.uname().nodename:
        with suppress(OSError):  # a full disk must not stop `undo --forget`
            (prefix.journal / HOST).unlink(missing_ok=True)
            (prefix.journal / HOST).symlink_to(os.uname().nodename)


def pending(prefix: Prefix) -> Change:
    return Change(prefix, prefix.journal / PENDING)


def commit(change: Change) -> None:
    """Make the pending change the newest one. The rename is the moment at which it counts as done."""
    prefix = change.prefix
    earlier = _changes_in(prefix, prefix.journal)
    number = max([time.time_ns(), *(int(other.folder.name) + 1 for other in earlier)])
    _drop_secrets(Change(prefix, change.folder.rename(prefix.journal / str(number))))
    for old in earlier[: 1 - LENGTH]:
        discard(old)


def _drop_secrets(change: Change) -> None:
    """Keep no copy of a project's file that has a login in it, since a prefix is shared more widely than that file."""
    for entry in change.entries():
        copies = [saved for _, path, saved in change.places(entry) if path.name == MANIFEST and saved.is_file()]
        texts = (copy.read_text(encoding="utf-8", errors="replace") for copy in copies)
        if any(secrets.redact(text) != text for text in texts):
            change.leave_out({entry["id"]})
            for copy in copies:
                copy.unlink()
            events.listener.notice(f"{MANIFEST} holds a login, so no copy is kept, and `undo` will leave it as it is")


def changes(prefix: Prefix) -> list[Change]:
    """Return the changes that can be undone, oldest first."""
    own = _changes_in(prefix, prefix.journal)
    if prefix.has_state and not (prefix.journal / HAS_OLDER).exists():
        return own
    return _changes_in(prefix, _cache_folder(prefix)) + own


def note_older_changes(prefix: Prefix) -> None:
    """Record whether `changes` has to look in the cache too."""
    if _changes_in(prefix, _cache_folder(prefix)):
        (prefix.journal / HAS_OLDER).touch()


def discard(change: Change) -> None:
    """Delete a change. It loses its name first, so that half of one is never taken for a whole one."""
    trash = change.folder.with_name(f"trash-{os.urandom(4).hex()}")
    change.folder.rename(trash)
    _empty_trash(trash.parent)


def _empty_trash(folder: Path) -> bool:
    """Delete the discarded changes, and return whether all have gone. A failure here must not fail the command."""
    emptied = True
    for trash in (folder / name for name in files.listdir(folder) if name.startswith("trash-")):
        try:
            files.remove(trash)
        except OSError as error:
            events.listener.warn(f"could not delete {trash} ({error.strerror}); nothing needs it, so its owner may")
            emptied = False
    return emptied


def _changes_in(prefix: Prefix, folder: Path | None) -> list[Change]:
    if folder is None or (folder == prefix.journal and made_folders(prefix) is None):
        return []
    return [Change(prefix, folder / name) for name in sorted(filter(str.isdecimal, files.listdir(folder)), key=int)]


def _cache_name(prefix: Prefix) -> str:
    return f"undo/{dirs.short_name(prefix.path.resolve())}"


def _cache_folder(prefix: Prefix) -> Path | None:
    from cudaenv.system import cache_entries

    def is_for_prefix(folder: Path) -> bool:
        return os.path.islink(folder / "prefix") and os.readlink(folder / "prefix") == str(prefix.path.resolve())

    with suppress(CudaenvError):  # there is no cache without a home
        return cache_entries.find(_cache_name(prefix), is_for_prefix)
    return None


def _move_to_cache(prefix: Prefix, own: list[Change]) -> None:
    from cudaenv.system import cache_entries

    try:
        if (folder := _cache_folder(prefix)) is None:
            folder = cache_entries.claim_empty(_cache_name(prefix))
            (folder / "prefix").symlink_to(prefix.path.resolve())
        for change in own:
            if not (folder / change.folder.name).exists():
                files.move(change.folder, folder / change.folder.name)
        for old in _changes_in(prefix, folder)[:-LENGTH]:
            discard(old)
    except (OSError, CudaenvError) as error:
        events.listener.warn(f"this cannot be undone, since the cache could not take what was removed: {error}")
        for change in _changes_in(prefix, _cache_folder(prefix)):
            discard(change)


def usage(prefix: Prefix) -> tuple[int, int]:
    """Return how many changes can be undone, and the bytes kept for them. The cache may share some of those."""
    kept, size = changes(prefix), 0
    for change in kept:
        with suppress(OSError, ValueError):
            size += change.summary()["saved_bytes"]
    return len(kept), size
