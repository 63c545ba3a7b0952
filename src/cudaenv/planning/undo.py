"""Planning `undo`: the newest change, backwards, unless the user has since changed the same thing."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from cudaenv.activation import in_use
from cudaenv.errors import CudaenvError
from cudaenv.journal import dependents, history, steps
from cudaenv.journal.change import Change, Entry
from cudaenv.probe.snapshot import Snapshot
from cudaenv.project.locate import MANIFEST
from cudaenv.system import files

HINT = "take back your own change first; or keep it, and use `cudaenv add`, `use`, `torch`, `optimizer` or `remove`"


class UndoPlan(NamedTuple):
    change: Change
    command: str
    actions: list[str]
    left_out: set[str]  # entries of the change whose result stays
    notes: list[str]


def plan(snapshot: Snapshot) -> UndoPlan:
    changes = history.changes(snapshot.prefix)
    if not changes:
        hint = f"cudaenv keeps the last {history.LENGTH} changes; `cudaenv remove --all` takes out all that it made"
        raise CudaenvError("nothing-to-undo", f"there is no change to undo in {snapshot.prefix}", hint)
    change = changes[-1]
    try:
        summary, entries = change.summary(), change.entries()
    except (FileNotFoundError, ValueError) as error:
        hint = "run `cudaenv undo --forget`"
        raise CudaenvError("cannot-undo", f"the record in {change.folder} is damaged", hint, str(error)) from None
    message = f"`cudaenv {summary['command']}` cannot be undone"
    staying = _wheels_that_stay(snapshot, entries, message)
    returned = [entry["wheel"]["name"] for entry in entries if entry["wheel"] and _was_reinstalled(change, entry)]
    going = [entry for entry in entries if not (entry["wheel"] and entry["wheel"]["name"] in (*staying, *returned))]
    at_start = {step.path: step.before for entry in reversed(entries) for step in entry["steps"]}
    for entry in reversed(going):
        for step, path, saved in change.places(entry):
            if not step.is_about_content:
                continue
            if step.before and not os.path.lexists(saved):
                hint = "run `cudaenv undo --forget`"
                raise CudaenvError("cannot-undo", message, hint, f"what it kept of {path} is gone")
            if not os.access(folder := files.nearest_existing(path.parent), os.W_OK | os.X_OK):
                cause = f"{os.path.normpath(folder)} is read-only"
                raise CudaenvError("read-only", message, "make that folder writable, or run as its owner", cause)
            # Another tool may have taken this part back already, as `uv sync` and `git checkout` do.
            if steps.fingerprint(path) not in (summary["fingerprints"][step.path], at_start[step.path]):
                raise CudaenvError("changed-since", message, HINT, f"{_newest_in(path)} has changed since")
    for name in at_start:
        if (path := snapshot.prefix.path / name).parent == snapshot.prefix.root / "toolkits" and path.exists():
            in_use.check_unused(snapshot.prefix, path.name)
    notes = [f"{name} stays, since it is needed by {', '.join(users)}" for name, users in staying.items()]
    notes += [
        f"the earlier {name} was installed again, so the wheels stay; `cudaenv doctor` checks them" for name in returned
    ]
    manifest = snapshot.folder / MANIFEST
    is_newer = manifest.exists() and manifest.stat().st_mtime_ns > int(change.folder.name)
    if is_newer and snapshot.prefix.relative(manifest.resolve()) not in summary["fingerprints"]:
        notes.append(f"{MANIFEST} was written after this change and stays as it is, so `sync` may redo the change")
    return UndoPlan(
        change,
        summary["command"],
        list(dict.fromkeys(entry["undo"] for entry in reversed(going))),
        {entry["id"] for entry in entries if entry not in going},
        notes,
    )


def _was_reinstalled(change: Change, entry: Entry) -> bool:
    changed = (steps.was_changed_by_others(step, path) for step, path, _ in change.places(entry))
    return dependents.is_back(change.prefix, entry) and any(changed)


def _wheels_that_stay(snapshot: Snapshot, entries: list[Entry], message: str) -> dict[str, list[str]]:
    """Return the wheels that the change added and others now need. Raise if they need a version that it replaced."""
    needed = dependents.needed_wheels(snapshot.prefix, entries)
    for name, (users, instead) in needed.items():
        if instead:
            hint = f"uninstall {users[0]} first, or keep this {name}"
            raise CudaenvError("changed-since", message, hint, f"{users[0]} cannot work {instead}")
    return {name: found.by for name, found in needed.items()}


def _newest_in(path: Path) -> str:
    """Return the path to name: for a folder, with its newest file, which is most likely the user's."""
    entries = [entry for _, entry in files.walk(path)] if files.is_folder(path) else []
    if not entries:
        return os.path.normpath(path)
    newest = max(entries, key=lambda entry: entry.stat(follow_symlinks=False).st_mtime_ns)
    return f"{path} (its newest file is {os.path.relpath(newest.path, path)})"
